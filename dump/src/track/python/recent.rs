//! Finds the id of a recent fingerprint in one cache line, without a lock.

use std::sync::atomic::{AtomicU64, Ordering};
use trace_format::python::StackId;

const SETS: usize = 256;
const WAYS: usize = 8;
const ID_MASK: u64 = (1 << StackId::BITS) - 1;

/// Each word is 0, or the high bits of a fingerprint with its id below them.
#[derive(Default)]
#[repr(align(64))]
struct Set([AtomicU64; WAYS]);

/// Any thread may look. Only the holder of the tables' lock makes changes.
pub struct Recent([Set; SETS]);

impl Default for Recent {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Set::default()))
    }
}

#[inline(always)]
fn holds(word: u64, fingerprint: u64) -> bool {
    word ^ fingerprint <= ID_MASK
}

impl Recent {
    #[inline(always)]
    fn set(&self, fingerprint: u64) -> &[AtomicU64; WAYS] {
        &self.0[fingerprint as usize % SETS].0
    }

    /// It takes no branch for each word: the processor would not foresee it.
    #[inline(always)]
    pub fn get(&self, fingerprint: u64) -> Option<StackId> {
        let words = self.set(fingerprint).iter();
        let differences = words.map(|word| word.load(Ordering::Acquire) ^ (fingerprint & !ID_MASK));
        let least = differences.fold(u64::MAX, u64::min);
        (least <= ID_MASK).then_some(StackId(least as u32))
    }

    pub fn insert(&self, fingerprint: u64, id: StackId) {
        self.remove(fingerprint);
        let set = self.set(fingerprint);
        let free = set.iter().find(|word| word.load(Ordering::Relaxed) == 0);
        let word = free.unwrap_or(&set[fingerprint as usize / SETS % WAYS]);
        word.store(fingerprint & !ID_MASK | u64::from(id.0), Ordering::Release);
    }

    pub fn remove(&self, fingerprint: u64) {
        for word in self.set(fingerprint) {
            if holds(word.load(Ordering::Relaxed), fingerprint) {
                word.store(0, Ordering::Release);
            }
        }
    }

    pub fn clear(&self) {
        let words = self.0.iter().flat_map(|set| &set.0);
        words.for_each(|word| word.store(0, Ordering::Release));
    }
}
