//! Remembers a thread's recent launches, so that one with the same arguments is not encoded again.
//!
//! Only its parameter bytes can differ. They are compared where they lie with the earlier record's.

use crate::kernels::Layout;
use crate::memory;
use crate::writer::Writer;
use std::ops::Range;
use std::sync::Arc;
use trace_format::catalog::Param;

/// A training step launches from a hundred or two places.
const PLACES: usize = 512;

/// The arguments of `cuLaunchKernel`, with the function's id in place of an `extra` that is null.
pub type Arguments = [u64; 11];
const GRID_WIDTH: usize = 1;
const ARRAY: usize = 9;

#[derive(Clone, Default)]
#[repr(align(64))]
struct Launch {
    arguments: Arguments,
    /// See [`Launches::repeat`].
    era: u64,
    /// Where its body lies in the block.
    body: Range<u32>,
    /// Where the parameter bytes start in the body.
    start: u32,
    /// None marks an empty place.
    params: Option<Arc<[Param]>>,
}

/// Empty until the thread launches something.
#[derive(Default)]
pub struct Launches(Vec<Launch>);

/// A launch's words as its arguments, and its `extra`.
#[inline(always)]
pub fn split(id: u16, words: &[u64]) -> (Arguments, u64) {
    let mut arguments = [u64::from(id); 11];
    arguments[..=ARRAY].copy_from_slice(&words[..=ARRAY]);
    (arguments, words.get(ARRAY + 1).copied().unwrap_or(0))
}

#[inline(always)]
fn place(arguments: &Arguments) -> usize {
    let mixed = arguments[0] ^ arguments[ARRAY] << 12 ^ arguments[GRID_WIDTH] << 36;
    (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize % PLACES
}

impl Launches {
    /// Records that a launch began, if it is remembered. `era` must change whenever the thread's
    /// block or the meaning of a kernel's handle does.
    #[inline(always)]
    pub fn repeat(&self, writer: &mut Writer, era: u64, arguments: &Arguments) -> Option<()> {
        let known = self.0.get(place(arguments))?;
        let pairs = known.arguments.iter().zip(arguments);
        if pairs.fold(known.era ^ era, |different, (a, b)| different | (a ^ b)) != 0 {
            return None;
        }
        let params = known.params.as_deref()?;
        let body = known.body.start as usize..known.body.end as usize;
        // SAFETY: in the same era, the body is where `remember` was told. The driver is about to
        // read the array, and these bytes of each of its items.
        unsafe {
            writer.begin_like(body, |changes| {
                for (index, param) in (0..).zip(params) {
                    let source = memory::number(arguments[ARRAY].wrapping_add(8 * index), 8)?;
                    let bytes = memory::view(source, param.size as usize)?;
                    changes.add((known.start + param.offset) as usize, bytes)?;
                }
                Some(())
            })
        }
    }

    /// Remembers a launch that was just recorded with this body, which ends with its parameter
    /// bytes. `base` is a whole body in the block, with its offset.
    #[inline(never)]
    pub fn remember(
        &mut self,
        era: u64,
        arguments: &Arguments,
        layout: &Layout,
        body: &[u8],
        (offset, base): (usize, &[u8]),
    ) {
        let start = body.len().saturating_sub(layout.size);
        if base.len() != body.len() || base[..start] != body[..start] {
            return;
        }
        self.0.resize(PLACES, Launch::default());
        self.0[place(arguments)] = Launch {
            arguments: *arguments,
            era,
            body: offset as u32..(offset + base.len()) as u32,
            start: start as u32,
            params: layout.params.clone(),
        };
    }
}
