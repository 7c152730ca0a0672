//! Why a launch, or one of its objects, cannot go into a capsule.

use crate::hooks::shared::stream::Halt;
use crate::track::modules::ImageError;
use trace_format::size;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Halt(#[from] Halt),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error("it cannot be written: {0}")]
    Unwritable(#[from] std::io::Error),
    #[error("the kernel's module was not seen loading")]
    UnknownModule,
    #[error("the driver cannot load the kernel")]
    Unloadable,
    #[error("no context is current")]
    NoContext,
    #[error("the process is short of memory")]
    NoMemory,
    #[error(
        "its buffers hold {}, which is over the budget of {}. --capture-budget raises that. \
         A framework that takes one large pool needs it turned off: for JAX, set XLA_PYTHON_CLIENT_PREALLOCATE=false",
        size::format(*.bytes),
        size::format(*.budget)
    )]
    OverBudget { bytes: u64, budget: u64 },
    #[error("it is over the budget")]
    ObjectOverBudget,
    #[error("its memory comes from another API")]
    ForeignMemory,
    #[error("the driver does not describe its array")]
    UndescribedArray,
    #[error("its array has the packed or planar format {0:#x}")]
    ArrayFormat(u32),
}
