//! Remembers a thread's recent launches, so that one with the same arguments is not encoded again.
//!
//! Only the bytes behind its pointers can differ. They are compared where they lie with the earlier
//! record's. That record left the caches a training step ago, so it is fetched one launch ahead.

use crate::fast::launch_parts::{self, Part, compare_bytes};
use crate::os::cpu::{self, LINE, rare};
use crate::os::memory;
use crate::os::order::{Order, Turn};
use crate::record::encode;
use crate::store::words::{WordMap, mix, same};
use crate::store::writer::Writer;
use crate::track::kernels::{self, Layout};
use std::collections::TryReserveError;
use std::ops::Range;
use trace_format::delta::{Base, Changes};

/// A training step launches from a hundred or two places. With more than this, all are forgotten.
const PLACES: usize = 896;
/// The same for the parts of their parameters.
const PARTS: usize = 8192;
/// Beyond this, the processor sees by itself that a record is being read in order.
const FETCHED_LINES: usize = 10;

/// All that decides a launch's record, but for the bytes behind its pointers.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    /// The kernel, eight more, `kernelParams` and `extra`, as `cuLaunchKernel` has them.
    pub words: &'a [u64; 11],
    pub function: u16,
}

impl Arguments<'_> {
    #[inline(always)]
    pub fn kernel(&self) -> u64 {
        self.words[0]
    }

    #[inline(always)]
    pub fn array(&self) -> u64 {
        self.words[9]
    }

    #[inline(always)]
    pub fn extra(&self) -> u64 {
        self.words[10]
    }

    /// The pointers lie on the stack, so this tells apart the places that launch a kernel. Their
    /// parameters differ in all the unused bytes of structs.
    pub fn key(&self) -> u64 {
        self.words.iter().copied().fold(self.function.into(), mix)
    }
}

/// The configuration and attributes of `cuLaunchKernelEx`, or none. Their lengths follow from the
/// [`Arguments`].
pub type Structs<'a> = &'a [&'a [u8]];
/// Where in a body they start.
pub type StructStarts = [u16; 2];

#[derive(Default)]
#[repr(align(64))]
struct Launch {
    words: [u64; 11],
    function: u16,
    body: Base,
    struct_starts: StructStarts,
    /// Where in the body its parameter bytes start.
    start: u16,
    /// They come from a buffer that `extra` names. Otherwise they have these parts.
    is_packed: bool,
    parts: Range<u16>,
    /// How much of the body it is worth fetching ahead.
    lines: u8,
    turn: Turn,
}

impl Launch {
    #[inline(always)]
    fn arguments(&self) -> Arguments<'_> {
        let (words, function) = (&self.words, self.function);
        Arguments { words, function }
    }

    #[inline(always)]
    fn has(&self, arguments: Arguments) -> bool {
        self.function == arguments.function && same(&self.words, arguments.words)
    }

    #[inline(always)]
    fn parts(&self) -> Range<usize> {
        self.parts.start.into()..self.parts.end.into()
    }

    /// # Safety
    /// As for [`Launches::repeat`].
    #[inline(always)]
    unsafe fn compare_structs_and_buffer(
        &self,
        changes: &mut Changes,
        old: &[u8],
        structs: Structs,
    ) -> Option<()> {
        for (bytes, start) in structs.iter().zip(self.struct_starts) {
            compare_bytes(changes, old, start.into(), bytes)?;
        }
        if self.is_packed {
            let size = old.len() - usize::from(self.start);
            // SAFETY: the driver is about to read `extra`.
            let (buffer, _) = unsafe { encode::packed_buffer(self.arguments().extra(), |_| true) }
                .filter(|&(_, length)| length >= size)?;
            // SAFETY: the driver reads this much of the buffer.
            compare_bytes(changes, old, self.start.into(), unsafe {
                memory::view(buffer, size)
            }?)?;
        }
        Some(())
    }
}

/// Its tables get their room when the thread first launches something.
#[derive(Default)]
pub struct Launches {
    /// The [`era`] in which all that is remembered was recorded.
    era: u64,
    order: Order,
    known: Vec<Launch>,
    parts: Vec<Part>,
    /// By the key of their arguments.
    places: WordMap<u16>,
}

/// Changes whenever the thread's block or the meaning of a kernel's handle does.
#[inline(always)]
pub fn era(writer: &Writer) -> u64 {
    writer.blocks() + kernels::generation()
}

impl Launches {
    /// The place of a launch, if it is remembered.
    #[inline(always)]
    fn place_of(&self, arguments: Arguments) -> Option<usize> {
        let place = self.order.expected(0);
        if (self.known.get(place)).is_some_and(|known| known.has(arguments)) {
            return Some(place);
        }
        rare();
        self.find(arguments)
    }

    #[inline(never)]
    fn find(&self, arguments: Arguments) -> Option<usize> {
        let place = usize::from(*self.places.get(&arguments.key())?);
        self.known[place].has(arguments).then_some(place)
    }

    /// Records that a launch began, if it is remembered.
    ///
    /// # Safety
    /// The driver must be about to make that launch.
    #[inline(always)]
    pub unsafe fn repeat(
        &mut self,
        writer: &mut Writer,
        arguments: Arguments,
        structs: Structs,
    ) -> Option<()> {
        let place = self.place_of(arguments)?;
        let known = (self.known.get(place)).filter(|_| self.era == era(writer))?;
        let parts = self.parts.get(known.parts())?;
        // SAFETY: in the same era, the body is where `remember` was told, and the handle means the
        // same kernel. The driver is about to read the parameters.
        unsafe {
            writer.begin_like(
                &known.body,
                #[inline(always)]
                |changes, old| {
                    if known.is_packed || !structs.is_empty() {
                        rare();
                        known.compare_structs_and_buffer(changes, old, structs)?;
                    }
                    launch_parts::compare(changes, old, parts, known.arguments().array())
                },
            )?
        };
        writer.prefetch_room();
        if !self.order.stays_at(place) {
            self.prepare_next(writer, place);
        }
        Some(())
    }

    /// Starts to fetch what the next launches will read. The driver's own work hides the wait.
    #[inline(always)]
    fn prepare_next(&mut self, writer: &Writer, place: usize) {
        self.order.add(place, &mut self.known[place].turn);
        if let Some(next) = self.known.get(self.order.expected(0)) {
            let later = self.known.as_ptr().wrapping_add(self.order.expected(1));
            cpu::prefetch(later, size_of::<Launch>() / LINE);
            cpu::prefetch(self.parts.as_ptr().wrapping_add(next.parts().start), 2);
            writer.prefetch(next.body.range().start, next.lines.into());
        }
    }

    /// Remembers a launch that was just recorded with this body, which ends with all its parameter
    /// bytes. `old` is a whole body in the block.
    #[inline(never)]
    pub fn remember(
        &mut self,
        era: u64,
        (arguments, structs): (Arguments, Structs),
        layout: &Layout,
        (body, struct_starts): (&[u8], StructStarts),
        (base, old): (Base, &[u8]),
    ) {
        let start = body.len().saturating_sub(layout.size);
        // The structs are compared each time, so only what lies around them must agree.
        let mut between = (structs.iter().zip(struct_starts))
            .map(|(bytes, at)| (usize::from(at), bytes.len()))
            .chain([(start, 0)])
            .scan(0, |from, (at, length)| {
                Some(std::mem::replace(from, at + length)..at)
            });
        if old.len() != body.len() || between.any(|range| old[range.clone()] != body[range]) {
            return;
        }
        let is_packed = arguments.array() == 0 && layout.size != 0;
        let params = layout.params.as_deref().filter(|_| !is_packed);
        let parts = launch_parts::cut(params.unwrap_or_default(), old, start);
        let count = parts.clone().count();
        if count > PARTS / 8 || self.reserve().is_err() {
            return;
        }
        let place = self.place_for(era, arguments, count);
        let first = self.parts.len();
        self.parts.extend(parts);
        let reads_body =
            is_packed || !structs.is_empty() || self.parts[first..].iter().any(Part::is_long);
        let known = &mut self.known[place];
        *known = Launch {
            words: *arguments.words,
            function: arguments.function,
            body: base,
            struct_starts,
            start: start as u16,
            is_packed,
            parts: first as u16..(first + count) as u16,
            lines: (old.len() / LINE + 1).min(FETCHED_LINES) as u8 * u8::from(reads_body),
            turn: known.turn,
        };
        self.order.add(place, &mut known.turn);
    }

    /// A process that is short of memory goes without the tables.
    fn reserve(&mut self) -> Result<(), TryReserveError> {
        self.known.try_reserve_exact(PLACES - self.known.len())?;
        self.parts.try_reserve_exact(PARTS - self.parts.len())?;
        self.places.try_reserve(PLACES - self.places.len())
    }

    /// Also makes room for so many parts.
    fn place_for(&mut self, era: u64, arguments: Arguments, parts: usize) -> usize {
        if era != self.era || self.known.len() == PLACES || self.parts.len() + parts > PARTS {
            self.era = era;
            self.known.clear();
            self.parts.clear();
            self.places.clear();
        }
        let place = self.places.entry(arguments.key()).or_insert_with(|| {
            self.known.push(Launch::default());
            self.known.len() as u16 - 1
        });
        usize::from(*place)
    }
}
