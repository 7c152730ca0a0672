//! Finds which kernel a launch put in which stream, without decoding it again.

use crate::{Call, Function, KernelArguments, Role};
use trace_format::record;

/// What a successful launch of one kernel did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launched {
    /// The kernel's id in the catalog.
    pub kernel: u32,
    /// As [`crate::Call::stream`] gives it.
    pub stream: u64,
}

/// A training step launches from a hundred or two places.
const SLOTS: usize = 512;

/// A launch's body up to its parameter bytes, the length of the whole, and what it did.
#[derive(Clone)]
struct Known {
    head: Vec<u8>,
    length: usize,
    launched: Launched,
}

/// Remembers recent launches. Most differ from an earlier one only in their parameter bytes.
#[derive(Default)]
pub struct KnownLaunches(Vec<Option<Known>>);

impl KnownLaunches {
    /// Takes the body of a call that succeeded without outputs. Its function must have
    /// [`Role::Launch`]. Gives nothing unless it launches exactly one known kernel.
    #[inline(always)]
    pub fn get(&mut self, function: &'static Function, body: &[u8]) -> Option<Launched> {
        // These bytes hold the kernel's handle.
        let start = u128::from_le_bytes(*body.first_chunk()?);
        let hash = (start as u64 ^ (start >> 63) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (64 - SLOTS.ilog2())) as usize;
        match self.0.get(slot) {
            Some(Some(known)) if known.length == body.len() && body.starts_with(&known.head) => {
                Some(known.launched)
            }
            _ => self.learn(slot, function, body),
        }
    }

    #[inline(never)]
    fn learn(&mut self, slot: usize, function: &'static Function, body: &[u8]) -> Option<Launched> {
        debug_assert!(function.does(Role::Launch));
        let call = Call::of(function, body, Some(record::SUCCESS))?;
        let KernelArguments { kernel, bytes, .. } = call.kernels().next()?;
        // Then nothing but the parameter bytes follows the head.
        (bytes.as_ptr_range().end == body.as_ptr_range().end).then_some(())?;
        let stream = call.stream();
        let launched = Launched { kernel, stream };
        self.0.resize(SLOTS, None);
        self.0[slot] = Some(Known {
            head: body[..body.len() - bytes.len()].to_vec(),
            length: body.len(),
            launched,
        });
        Some(launched)
    }
}
