//! Compares a launch's parameters, where they lie, with those of an earlier record.
//!
//! The processor has forgotten our branches by the next launch. So a kernel's parameters are cut
//! into parts beforehand, most of which are words that take the same steps whatever their size.

use crate::os::cpu::{self, rare};
use crate::os::memory;
use trace_format::catalog::Param;
use trace_format::delta::{Changes, LINE};
use trace_format::varint::little_endian;

/// Up to 8 bytes of a parameter, or the whole of a long one.
#[derive(Clone, Copy)]
pub struct Part {
    /// What the earlier record has. A long part is compared with the record itself.
    old: u64,
    /// The parameter's place in `kernelParams`, and this part's in the parameter.
    index: u16,
    from: u16,
    /// Where it lies in the record's body.
    offset: u16,
    size: u16,
}

impl Part {
    pub fn is_long(&self) -> bool {
        self.size > 8
    }
}

/// The parts of the parameters that lie in `body` from `start` on. The body has under 64 KiB.
pub fn cut(params: &[Param], body: &[u8], start: usize) -> impl Iterator<Item = Part> + Clone {
    params.iter().zip(0..).flat_map(move |(param, index)| {
        let whole = param.size as usize;
        let step = if whole < LINE { 8 } else { whole };
        (0..whole).step_by(step).map(move |from| {
            let (offset, size) = (start + param.offset as usize + from, step.min(whole - from));
            Part {
                old: little_endian(&body[offset..][..size]),
                index,
                from: from as u16,
                offset: offset as u16,
                size: size as u16,
            }
        })
    })
}

/// Adds what differs from the body `old` in the parameters that `array` points to.
///
/// # Safety
/// The driver must be about to read the array, and these parts of its items.
#[inline(always)]
pub unsafe fn compare(changes: &mut Changes, old: &[u8], parts: &[Part], array: u64) -> Option<()> {
    for part in parts {
        // SAFETY: the driver is about to read this item of the array.
        let source = unsafe { cpu::short_number(array + 8 * u64::from(part.index), 8) };
        memory::plausible(source, 0).then_some(())?;
        let (source, offset) = (source + u64::from(part.from), part.offset.into());
        if part.is_long() {
            rare();
            // SAFETY: the driver is about to read this part of the parameter.
            compare_bytes(changes, old, offset, unsafe {
                memory::view(source, part.size.into())
            }?)?;
        } else {
            // SAFETY: as above.
            let new = unsafe { cpu::short_number(source, part.size.into()) };
            changes.add_word(offset, part.size.into(), part.old, new)?;
        }
    }
    Some(())
}

/// One copy for all launch functions, so that it is more often in the cache.
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
pub fn compare_bytes(changes: &mut Changes, old: &[u8], offset: usize, new: &[u8]) -> Option<()> {
    changes.add(offset, old.get(offset..)?, new)
}
