//! What each Driver API function takes and does, and how a recorded call reads.
//!
//! The tables come from `cuda_base`. One encoder, in `dump`, and one formatter, here, follow them.

#![forbid(unsafe_code)]

mod call;
mod demangle;
mod display;
pub mod element_types;
pub mod injection;
mod launch;
mod launched;
pub mod library;
mod library_kernels;
pub mod names;
mod obstacles;
pub mod parameter_types;
mod role;
pub mod schema;
mod stream;
pub mod text;
mod value;

pub use call::{Call, KernelArguments, Status};
pub use demangle::demangle;
pub use display::{CudaDisplay, Style};
pub use launch::Geometry;
pub use launched::{KnownLaunches, Launched};
pub use role::{Argument, HandleKind, MemoryKind, NodeKind, Place, Role};
pub use schema::Function;
pub use stream::{LEGACY_STREAM, PER_THREAD_STREAM, StreamOperand};
pub use tables::{FUNCTION_COUNT, FUNCTIONS, id};
pub use value::Value;

#[allow(non_upper_case_globals)]
mod tables {
    use crate::role::MemoryKind::{
        Async, Graphics, Managed, Mapped, Pinned, Plain, Pooled, Registered,
    };
    use crate::role::{Argument, HandleKind::*, NodeKind::*, Place::*, Role};
    use crate::schema::*;
    use cuda_types as types;

    cuda_base::api_tables!();
}
