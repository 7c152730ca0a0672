//! A value for each kernel, found without hashing. A process counts its kernels from 1.

use foldhash::HashMap;

/// Higher ids are rare, or come from a damaged trace.
const LISTED: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct ByKernel<T> {
    listed: Vec<T>,
    others: HashMap<u32, T>,
}

impl<T: Copy + Default> ByKernel<T> {
    #[inline(always)]
    pub fn entry(&mut self, id: u32) -> &mut T {
        match (id as usize) < self.listed.len() {
            true => &mut self.listed[id as usize],
            false => self.unlisted(id),
        }
    }

    #[cold]
    fn unlisted(&mut self, id: u32) -> &mut T {
        if id as usize >= LISTED {
            return self.others.entry(id).or_default();
        }
        self.listed.resize(id as usize + 1, T::default());
        &mut self.listed[id as usize]
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.listed.iter().chain(self.others.values())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn low_and_high_ids_keep_their_values() {
        let mut counts = ByKernel::<u64>::default();
        for id in [7, 1, u32::MAX, 7, LISTED as u32, u32::MAX, 7] {
            *counts.entry(id) += 1;
        }
        assert_eq!(
            [0, 1, 7, u32::MAX].map(|id| *counts.entry(id)),
            [0, 1, 3, 2]
        );
        assert_eq!(counts.values().sum::<u64>(), 7);
    }
}
