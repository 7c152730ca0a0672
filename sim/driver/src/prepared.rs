//! A launch that has been accepted, and no longer points to the caller's memory.

use crate::entry_point::Status;
use crate::errors::ILLEGAL_ADDRESS;
use crate::handles::Handle;
use crate::kernel_arguments::KernelArguments;
use crate::stalls::Outcome;
use std::sync::Arc;

/// What a kernel does with its arguments and the threads of its block.
pub type Effect = fn(&KernelArguments, usize) -> Status;

#[derive(Clone)]
pub struct Prepared {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub arguments: Arc<KernelArguments>,
    pub effect: Option<Effect>,
    pub outcome: Outcome,
}

impl Prepared {
    pub fn run(&self) -> Outcome {
        match (self.effect).map(|effect| effect(&self.arguments, self.block[0] as usize)) {
            Some(Err(_)) => Outcome::Fault(ILLEGAL_ADDRESS),
            _ => self.outcome,
        }
    }
}
