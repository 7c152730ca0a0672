//! Remembers a thread's recent launches, so that one with the same arguments is not encoded again.
//!
//! Only the bytes behind its pointers can differ. They are compared where they lie with the earlier
//! record's. That record left the caches a training step ago, so it is fetched one launch ahead.

use crate::kernels::{AddressHasher, Layout};
use crate::launch_order::{LaunchOrder, Turn};
use crate::memory;
use crate::thread::rare;
use crate::writer::Writer;
use std::collections::HashMap;
use std::hash::BuildHasherDefault;
use std::sync::Arc;
use trace_format::catalog::Param;
use trace_format::delta::Changes;

/// A training step launches from a hundred or two places. With more than this, all are forgotten.
const PLACES: usize = 896;
/// Beyond this, the processor sees by itself that a record is being read in order.
const FETCHED_BYTES: usize = 640;

/// All that decides a launch's record, but for the bytes behind its pointers.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub function: u16,
    /// The kernel, the grid's width, seven more and `kernelParams`, as `cuLaunchKernel` has them.
    pub words: &'a [u64; 10],
}

impl Arguments<'_> {
    #[inline(always)]
    pub fn kernel(self) -> u64 {
        self.words[0]
    }

    #[inline(always)]
    pub fn grid_width(self) -> u64 {
        self.words[1]
    }

    #[inline(always)]
    pub fn array(self) -> u64 {
        self.words[9]
    }

    fn key(self) -> u64 {
        (self.words.iter()).fold(self.function.into(), |key: u64, word| {
            (key.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        })
    }
}

/// The structs that `cuLaunchKernelEx` points to: its configuration, and its attributes.
pub type Structs<T> = [T; 2];

#[derive(Default)]
#[repr(align(64))]
struct Launch {
    words: [u64; 10],
    function: u16,
    /// See [`Launches::repeat`].
    era: u64,
    /// Where its body lies in the block.
    offset: u32,
    length: u16,
    /// Where in the body its structs and its parameter bytes start.
    struct_starts: Structs<u16>,
    start: u16,
    turn: Turn,
    params: Option<Arc<[Param]>>,
}

impl Launch {
    /// Compares in registers. The compiler would call `memcmp`.
    #[inline(always)]
    fn has(&self, arguments: Arguments) -> bool {
        let function = u64::from(self.function ^ arguments.function);
        let pairs = self.words.iter().zip(arguments.words);
        pairs.fold(function, |different, (a, b)| different | (a ^ b)) == 0
    }

    /// One copy for all lanes, so that it is more often in the cache.
    ///
    /// # Safety
    /// The driver must be about to read the array, and these bytes of each of its items.
    #[inline(never)]
    unsafe fn add_parameters(&self, changes: &mut Changes, array: u64) -> Option<()> {
        for (index, param) in (0..).zip(self.params.as_deref()?) {
            // SAFETY: the caller vouches for both.
            let bytes = unsafe {
                let source = memory::number(array.wrapping_add(8 * index), 8)?;
                memory::view(source, param.size as usize)?
            };
            changes.add(usize::from(self.start) + param.offset as usize, bytes)?;
        }
        Some(())
    }
}

/// Empty until the thread launches something.
#[derive(Default)]
pub struct Launches {
    order: LaunchOrder,
    known: Vec<Launch>,
    /// By the key of their arguments.
    places: HashMap<u64, u16, BuildHasherDefault<AddressHasher>>,
}

impl Launches {
    /// Records that a launch began, if it is remembered. `era` must change whenever the thread's
    /// block or the meaning of a kernel's handle does. The lengths of `structs` must follow from
    /// `arguments`.
    #[inline(always)]
    pub fn repeat(
        &mut self,
        writer: &mut Writer,
        era: u64,
        arguments: Arguments,
        structs: &[&[u8]],
    ) -> Option<()> {
        let mut place = self.order.expected(0);
        if !self.known.get(place)?.has(arguments) {
            rare();
            place = self.find(arguments)?;
        }
        let known = self.known.get(place).filter(|known| known.era == era)?;
        let body = known.offset as usize..known.offset as usize + usize::from(known.length);
        // SAFETY: in the same era, the body is where `remember` was told. The arguments are those
        // of a launch of this kernel that the driver is about to make.
        unsafe {
            match structs.is_empty() && known.start == known.length {
                true => writer.begin_as_before(body),
                false => writer.begin_like(body, |changes| {
                    for (bytes, start) in structs.iter().zip(known.struct_starts) {
                        changes.add(start.into(), bytes)?;
                    }
                    known.add_parameters(changes, arguments.array())
                }),
            }?
        };
        if !self.order.stays_at(place) {
            self.prepare_next(writer, place);
        }
        Some(())
    }

    #[inline(never)]
    fn find(&self, arguments: Arguments) -> Option<usize> {
        let place = usize::from(*self.places.get(&arguments.key())?);
        self.known[place].has(arguments).then_some(place)
    }

    /// Starts to fetch what the next launches will read. The driver's own work hides the wait.
    #[inline(never)]
    fn prepare_next(&mut self, writer: &Writer, place: usize) {
        self.order.add(place, &mut self.known[place].turn);
        if let Some(next) = self.known.get(self.order.expected(0)) {
            let later = self.known.as_ptr().wrapping_add(self.order.expected(1));
            memory::prefetch(later.cast(), size_of::<Launch>());
            let params = next.params.as_deref().unwrap_or_default();
            memory::prefetch(
                params.as_ptr().cast(),
                size_of_val(params).min(FETCHED_BYTES),
            );
            writer.prefetch(next.offset as usize, FETCHED_BYTES.min(next.length.into()));
        }
    }

    /// Remembers a launch that was just recorded with this body, which ends with its parameter
    /// bytes. `base` is a whole body in the block, with its offset.
    #[inline(never)]
    pub fn remember(
        &mut self,
        era: u64,
        arguments: Arguments,
        layout: &Layout,
        (body, struct_starts): (&[u8], Structs<u16>),
        (offset, base): (usize, &[u8]),
    ) {
        let start = body.len().saturating_sub(layout.size);
        if base.len() != body.len() || base[..start] != body[..start] {
            return;
        }
        let place = self.place_for(arguments);
        let known = &mut self.known[place];
        *known = Launch {
            words: *arguments.words,
            function: arguments.function,
            era,
            offset: offset as u32,
            length: base.len() as u16,
            struct_starts,
            start: start as u16,
            turn: known.turn,
            params: layout.params.clone(),
        };
        self.order.add(place, &mut known.turn);
    }

    fn place_for(&mut self, arguments: Arguments) -> usize {
        if self.known.capacity() == 0 {
            self.order = LaunchOrder::new();
            self.known.reserve_exact(PLACES);
            self.places.reserve(PLACES);
        }
        let key = arguments.key();
        if let Some(&place) = self.places.get(&key) {
            return place.into();
        }
        if self.known.len() == PLACES {
            self.known.clear();
            self.places.clear();
        }
        self.places.insert(key, self.known.len() as u16);
        self.known.push(Launch::default());
        self.known.len() - 1
    }
}
