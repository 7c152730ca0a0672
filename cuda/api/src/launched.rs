//! Finds which kernel a launch put in which stream, without decoding it again.

use crate::{Call, Function, KernelArguments, Role, id};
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

/// Hashes the first words of a body. They should hold the kernel's handle, and no parameter bytes.
#[inline(always)]
fn hash<const WORDS: usize>(body: &[u8]) -> u64 {
    let words = body.as_chunks().0.first_chunk::<WORDS>();
    let mix = |hash: u64, word: &[u8; 8]| hash.rotate_left(19) ^ u64::from_le_bytes(*word);
    (words.map_or(0, |words| words.iter().fold(0, mix))).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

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
        let hash = match function.id {
            id::cuLaunchKernelEx | id::cuLaunchKernelEx_ptsz => hash::<6>(body),
            _ => hash::<2>(body),
        };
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
