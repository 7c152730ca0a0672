//! Follows a call's pointers as the tables say, and copies what they lead to into its record.
//!
//! The `unsafe` functions here read through the addresses that they are given. Each must come from a
//! call that is under way. Inputs are checked first, as the driver may refuse a call without reading
//! them. Outputs are not, once it has written them.

#![expect(unsafe_op_in_unsafe_fn, reason = "all have the one obligation above")]

use crate::os::known_pages::KnownPages;
use crate::os::memory::{self, MAX_TEXT_BYTES};
use crate::record::{open_call::OpenCall, stand_in, thread::Thread};
use crate::track::kernels::Layout;
use cuda_api::Role;
use cuda_api::schema::{Choice, Count, KernelUse, Pointer, Shape, Sibling};
use cuda_types::{CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT};
use std::hint::black_box;
use trace_format::limits::PARAMETER_BYTES;
use trace_format::record::{Body, PieceKind, Spot};

/// A longer array is taken for a wrong length, and is shown by its address.
const MAX_ARRAY_BYTES: u64 = 4 << 20;
/// How many pairs of `extra` are looked at.
const MAX_EXTRA_PAIRS: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// Before the call.
    Inputs,
    /// After success.
    Outputs,
    /// After success, with the inputs once more, for a kernel that was unknown before.
    Again,
    /// After failure.
    Failure,
}

/// The struct in which a value's siblings lie. It has been found or trusted to be readable.
#[derive(Clone, Copy)]
struct Scope {
    address: u64,
    index: u64,
    /// Whether the driver made the pointers in it. They may be stale, so they are checked.
    doubtful: bool,
}

struct Encoder<'a, 'w> {
    thread: &'a mut Thread,
    open: &'a mut OpenCall<'w>,
    pass: Pass,
}

/// Adds to the thread's record what the parameters in `mask` lead to.
#[inline(never)]
pub unsafe fn follow(thread: &mut Thread, open: &mut OpenCall, mut mask: u32, pass: Pass) {
    let scope = Scope {
        address: open.words.as_ptr() as u64,
        index: 0,
        doubtful: pass == Pass::Failure,
    };
    let parameters = open.function.parameters;
    let mut encoder = Encoder { thread, open, pass };
    while mask != 0 {
        let index = mask.trailing_zeros() as usize;
        mask &= mask - 1;
        let (shape, address) = (&parameters[index].shape, scope.address + 8 * index as u64);
        encoder.value(shape, address, Spot::argument(index), scope);
    }
}

impl Scope {
    unsafe fn sibling(self, sibling: &Sibling) -> Option<u64> {
        let at = self.address + sibling.offset as u64;
        match sibling.indirect {
            false => memory::number(at, sibling.size),
            true => {
                let array = memory::number(at, 8).filter(|&array| memory::plausible(array, 0))?;
                memory::checked_number(array + self.index * u64::from(sibling.size), sibling.size)
            }
        }
    }

    unsafe fn case(self, choice: &'static Choice) -> Option<&'static Shape> {
        Some(&choice.case(self.sibling(&choice.tag)?)?.shape)
    }
}

impl Encoder<'_, '_> {
    /// Goes on from a value that is already in the record.
    unsafe fn value(
        &mut self,
        shape: &'static Shape,
        address: u64,
        spot: Spot,
        scope: Scope,
    ) -> Option<()> {
        match shape {
            Shape::Pointer(pointer) => self.pointer(pointer, address, spot, scope),
            Shape::Kernel(kernel)
                if matches!(self.pass, Pass::Inputs | Pass::Again) && !scope.doubtful =>
            {
                self.kernel(kernel, address, spot, scope)
            }
            Shape::Choice(choice) => self.value(scope.case(choice)?, address, spot, scope),
            Shape::Struct(layout) => {
                let scope = Scope {
                    address,
                    index: 0,
                    ..scope
                };
                for field in layout.fields.iter().filter(|field| field.leads_on) {
                    let at = address + field.offset as u64;
                    self.value(&field.shape, at, spot.after(field.offset), scope);
                }
                Some(())
            }
            _ => None,
        }
    }

    fn fits(&self, length: usize) -> bool {
        const PIECE_OVERHEAD: usize = 64;
        let (whole, body) = (self.thread.body.bytes().len() + length, &self.thread.body);
        whole + PIECE_OVERHEAD <= self.thread.largest_body
            && (whole <= body.capacity() || memory::has_room_for_record(whole))
    }

    unsafe fn pointer(
        &mut self,
        pointer: &'static Pointer,
        at: u64,
        spot: Spot,
        scope: Scope,
    ) -> Option<()> {
        let address = memory::number(at, 8)?;
        if (self.pass == Pass::Inputs && !pointer.before) || !memory::plausible(address, 0) {
            return None;
        }
        let count = match &pointer.count {
            Count::One => None,
            Count::Fixed(count) => Some(*count),
            Count::By {
                sibling,
                minus,
                divisor,
            } => Some(scope.sibling(sibling)?.saturating_sub(*minus) / divisor),
            Count::JitLog { options } => Some(jit_log_size(options, at, scope)?),
        };
        let item = match (&pointer.item, count) {
            // Only the member that is in use: the program need not have room for the whole union.
            (Shape::Choice(choice), None) => scope.case(choice)?,
            (item, _) => item,
        };
        if let Shape::Text = item {
            let limit = count.map_or(MAX_TEXT_BYTES, |count| MAX_TEXT_BYTES.min(count as usize));
            let text = memory::text(address, limit).filter(|text| self.fits(text.len()))?;
            let (_, room) = self.thread.body.piece(PieceKind::Memory, spot, text.len());
            room.copy_from_slice(&text);
            return Some(());
        }
        let size = item.size();
        let length = count
            .unwrap_or(1)
            .checked_mul(size as u64)
            .filter(|&length| length <= MAX_ARRAY_BYTES)? as usize;
        let is_written = !scope.doubtful && count.is_none() && self.pass != Pass::Inputs;
        if !self.fits(length)
            || !(is_written || length == 0 || self.thread.pages.are_readable(address, length))
        {
            return None;
        }
        let (inner, bytes) = self.thread.body.piece(PieceKind::Memory, spot, length);
        // The range was found readable, or the driver has just read or written it.
        memory::copy(address, bytes);
        if pointer.leads_on {
            let scope = Scope {
                doubtful: scope.doubtful || !pointer.before,
                ..scope
            };
            for index in 0..count.unwrap_or(1) {
                let scope = count.map_or(scope, |_| Scope { index, ..scope });
                let offset = index as usize * size;
                self.value(item, address + offset as u64, inner.after(offset), scope);
            }
        }
        Some(())
    }

    unsafe fn kernel(
        &mut self,
        usage: &KernelUse,
        at: u64,
        spot: Spot,
        scope: Scope,
    ) -> Option<()> {
        let sibling = |offset: Option<usize>| {
            memory::number(scope.address + offset? as u64, 8).filter(|&word| word != 0)
        };
        let handle = memory::number(at, 8)
            .filter(|&handle| handle != 0)
            .or_else(|| sibling(usage.other_handle))?;
        if !self.fits(PARAMETER_BYTES) {
            return None;
        }
        let (tracker, thread) = (self.thread.tracker, &mut *self.thread);
        if self.pass == Pass::Inputs && !thread.kernels.has(handle) {
            let doing = "asking the driver about the kernel, which may load or compile it";
            stand_in::during(thread, self.open, doing, || {
                tracker.kernels.describe(handle, false)
            });
        }
        let (kernels, body) = (&mut thread.kernels, &mut thread.body);
        let Some(kernel) = kernels.get(&tracker.kernels, handle, self.pass == Pass::Again) else {
            self.open.unknown_kernel = true;
            return None;
        };
        if !kernel.wanted
            && self.open.function.does(Role::Launch)
            && (self.pass == Pass::Inputs
                || (self.open.tentative.take()).is_some_and(|call| thread.writer.withdraw(call)))
        {
            self.open.recorded = false;
            self.open.wanted = false;
        }
        self.open.kernel = handle;
        let layout = &kernel.layout;
        let bytes = if usage.params.is_some() {
            let [array, extra] = [usage.params, usage.extra].map(|at| sibling(at).unwrap_or(0));
            arguments(body, &mut thread.pages, spot, layout, [array, extra])
        } else {
            let mut staged = tracker.kernels.staged(handle);
            staged.resize(layout.known_size().unwrap_or(staged.len()), 0);
            let bytes = body.numbered_piece(PieceKind::Kernel, spot, layout.id, staged.len());
            bytes.copy_from_slice(&staged);
            bytes
        };
        if tracker.store.has_log {
            self.open.notes.add_launch(&kernel.entry, bytes);
        }
        Some(())
    }
}

/// Adds a kernel's piece, from the values of `kernelParams` and `extra`. Gives the parameter bytes.
#[inline(always)]
pub unsafe fn arguments<'b>(
    body: &'b mut Body,
    pages: &mut KnownPages,
    spot: Spot,
    layout: &Layout,
    [array, extra]: [u64; 2],
) -> &'b [u8] {
    let mut packed = 0;
    let mut params = [].as_slice();
    let source = |index| memory::number(array.wrapping_add(8 * index as u64), 8).unwrap_or(0);
    let length = match (array, extra, layout.params.as_deref()) {
        (1.., _, Some(all))
            if pages.were_readable(array, 8 * all.len())
                && (all.iter().enumerate())
                    .all(|(index, one)| pages.were_readable(source(index), one.size as usize)) =>
        {
            params = all;
            layout.size
        }
        (0, 1.., _) => {
            let (buffer, length) =
                packed_buffer(extra, |at| pages.were_readable(at, 8)).unwrap_or_default();
            let length = length.min(layout.known_size().unwrap_or(PARAMETER_BYTES));
            if pages.were_readable(buffer, length) {
                packed = buffer;
            }
            if packed == 0 { 0 } else { length }
        }
        _ => 0,
    };
    let bytes = body.numbered_piece(PieceKind::Kernel, spot, layout.id, length);
    for (index, param) in params.iter().enumerate() {
        // The driver reads just these bytes of each parameter.
        memory::copy(source(index), &mut bytes[param.range()]);
    }
    if packed != 0 {
        // The driver reads this much of the buffer.
        memory::copy(packed, bytes);
    }
    bytes
}

/// The address and length of the arguments that `extra` names. `may_read` is asked about each word.
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
pub unsafe fn packed_buffer(
    extra: u64,
    mut may_read: impl FnMut(u64) -> bool,
) -> Option<(u64, usize)> {
    let mut word = |at| may_read(at).then(|| memory::number(at, 8))?;
    let (mut buffer, mut length) = (None, None);
    // Unrolled, the loop would fill twenty cache lines.
    for pair in (0..black_box(MAX_EXTRA_PAIRS)).map(|index| extra.wrapping_add(16 * index)) {
        match u32::try_from(word(pair)?) {
            Ok(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) => buffer = word(pair + 8),
            Ok(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) => {
                let at = word(pair + 8)?;
                length = word(at);
            }
            _ => break,
        }
    }
    Some((buffer?, length? as usize))
        .filter(|&(buffer, length)| memory::plausible(buffer, 0) && length <= PARAMETER_BYTES)
}

/// The size of the log buffer whose pointer lies at `at`. The option that gives it has the number
/// after the buffer's own, and by now holds how much the driver wrote.
unsafe fn jit_log_size(options: &Sibling, at: u64, scope: Scope) -> Option<u64> {
    let size_option = scope.sibling(options)? + 1;
    let values = at - 8 * scope.index;
    let names = (0..u64::from(cuda_types::CUjit_option::CU_JIT_NUM_OPTIONS.0))
        .map_while(|index| Scope { index, ..scope }.sibling(options));
    let index = { names }.position(|name| name == size_option)?;
    memory::checked_number(values + 8 * index as u64, 4)
}
