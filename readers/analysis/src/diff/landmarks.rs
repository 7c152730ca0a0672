//! Where the memory of one run lay, to tell its addresses from numbers that only look like them.

use cuda_api::schema::Shape;
use cuda_api::{Argument, Call};
use std::ops::Range;

/// Where Linux maps programs, libraries, stacks and the driver's ranges. On x86-64 it uses the lower half.
pub const WIDE_ADDRESSES: Range<u64> = 1 << 44..1 << 48;
/// Libraries and large blocks lie side by side here, so one address vouches for its surroundings.
const X86_MAPPINGS: Range<u64> = 0x7000 << 32..0x7ffc << 32;
const ARM_MAPPINGS: Range<u64> = 0xdf00 << 32..1 << 48;
const MAPPINGS_REACH: u64 = 16 << 30;
/// The upper halves of addresses that Linux chooses at random. The last on Arm is too common a number.
const UPPER_HALVES: Range<u32> = 0x5500..0xffff;
/// The heap of a program that is not position-independent, as Python often is.
const LOW_HEAP: Range<u64> = 1 << 22..1 << 32;
/// Memory is marked in regions of 256 MiB, and lower halves in steps of 16 MiB.
const REGION_BITS: u32 = 28;
const STEP_BITS: u32 = 24;

pub struct Landmarks {
    /// For each upper half, a bit for each of its 16 regions.
    regions: Vec<u16>,
    lower_halves: [bool; 256],
    low_heap: Option<Range<u64>>,
    /// Those of x86-64, until an address shows otherwise.
    mappings: Range<u64>,
}

impl Default for Landmarks {
    fn default() -> Self {
        Self {
            regions: vec![0; (WIDE_ADDRESSES.end >> 32) as usize],
            lower_halves: [false; 256],
            low_heap: None,
            mappings: X86_MAPPINGS,
        }
    }
}

impl Landmarks {
    /// Takes in the pointers and handles that a call takes and gives.
    pub fn note_call(&mut self, call: &Call) {
        let is_address = |shape: &Shape| {
            use Shape::*;
            matches!(
                shape,
                Address | Device(_) | Handle(_) | Pointer(_) | Kernel(_)
            )
        };
        for (index, (name, value)) in call.arguments().enumerate() {
            if is_address(value.shape) && !name.starts_with('_') {
                self.note(call.word(Argument(index)));
                let target = value.resolved().filter(|target| is_address(target.shape));
                self.note(target.and_then(|target| target.number()).unwrap_or(0));
            }
        }
    }

    /// Takes in an address, and the memory that can be assumed around it.
    pub fn note(&mut self, address: u64) {
        const REGION: u64 = 1 << REGION_BITS;
        if LOW_HEAP.contains(&address) {
            let known = self.low_heap.take().unwrap_or(address..address);
            let start = known.start.min(address.saturating_sub(REGION));
            self.low_heap = Some(start.max(LOW_HEAP.start)..known.end.max(address + REGION));
        } else if WIDE_ADDRESSES.contains(&address) {
            if ARM_MAPPINGS.contains(&address) {
                self.mappings = ARM_MAPPINGS;
            }
            let reach = match self.mappings.contains(&address) {
                true => MAPPINGS_REACH,
                false => REGION,
            };
            let end = (address + reach).min(WIDE_ADDRESSES.end - 1);
            for region in (address - reach) >> REGION_BITS..=end >> REGION_BITS {
                self.regions[region as usize / 16] |= 1 << (region % 16);
            }
            self.note_lower_half(address as u32);
        }
    }

    pub fn note_lower_half(&mut self, half: u32) {
        let step = (half >> STEP_BITS) as u8;
        for step in [step.wrapping_sub(1), step, step.wrapping_add(1)] {
            self.lower_halves[usize::from(step)] = true;
        }
    }

    #[inline]
    pub fn holds(&self, word: u64) -> bool {
        let regions = self.regions.get((word >> 32) as usize);
        regions.is_some_and(|regions| regions >> ((word >> REGION_BITS) % 16) & 1 == 1)
    }

    #[inline]
    pub fn has_upper_half(&self, half: u32) -> bool {
        UPPER_HALVES.contains(&half) && self.regions[half as usize] != 0
    }

    /// Like [`Self::has_upper_half`], for a half whose first byte was overwritten.
    pub fn has_upper_byte(&self, half: u32) -> bool {
        UPPER_HALVES.contains(&half)
            && (half & !0xff..=half | 0xff).any(|at| self.regions[at as usize] != 0)
    }

    /// This says little: in a large program, most 32-bit values pass.
    #[inline]
    pub fn may_have_lower_half(&self, half: u32) -> bool {
        let in_heap = |heap: &Range<u64>| heap.contains(&u64::from(half));
        self.lower_halves[(half >> STEP_BITS) as usize]
            || self.low_heap.as_ref().is_some_and(in_heap)
    }
}

/// Whether a word is an address in both runs.
#[inline]
pub fn are_addresses([of_a, of_b]: &[Landmarks; 2], [a, b]: [u64; 2]) -> bool {
    of_a.holds(a) && of_b.holds(b)
}

/// Whether two words look like one object of a mapping that the calls never mention: Linux moves
/// a mapping by whole pages.
#[inline]
pub fn share_page_offset([of_a, of_b]: &[Landmarks; 2], [a, b]: [u64; 2]) -> bool {
    let offset = a % 4096;
    offset == b % 4096
        && offset != 0
        && offset.is_multiple_of(8)
        && of_a.mappings.contains(&a)
        && of_b.mappings.contains(&b)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knowing(addresses: [u64; 2]) -> [Landmarks; 2] {
        addresses.map(|address| {
            let mut landmarks = Landmarks::default();
            landmarks.note(address);
            landmarks
        })
    }

    #[test]
    fn the_addresses_of_arm_count_only_in_its_runs() {
        let arm = knowing([0xffff_8f20_0000, 0xe3a1_7c00_0000]);
        let x86 = knowing([0x7f12_3000_0000, 0x7f6a_f000_0000]);
        let library = [0xfffe_1234_5678, 0xe3a0_9876_5678];
        assert!(are_addresses(&arm, library) && share_page_offset(&arm, library));
        assert!(!are_addresses(&x86, library) && !share_page_offset(&x86, library));
        assert!(arm[1].has_upper_half(0xe3a1) && !arm[0].has_upper_half(65535));
        let heap = [0xaaaa_d3c0_12a0, 0xbd17_0450_12a0];
        assert!(are_addresses(&knowing(heap), heap.map(|at| at + 4096)));
    }
}
