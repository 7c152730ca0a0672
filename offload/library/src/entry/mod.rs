//! The exported routines: finds the program's own, and counts and passes on the calls that stay there.

mod binding;
mod frame;
mod library;

pub use binding::Binding;
pub use frame::Frame;
pub use library::Library;

use crate::choice::{self, Trial};
use crate::offload::{self, Outcome};
use crate::process::{self, Kept};
use crate::tally::{THREAD, Thread};
use blas_shared::naming::{NAMINGS, Naming};
use blas_shared::routines::Routine;
use frame::{Next, dispatch};
use std::sync::atomic::Ordering::Relaxed;

/// Reading the clock would cost a small call more than all else, so one in so many is timed.
const SAMPLE: u64 = 61;

/// One exported name.
pub struct Entry {
    pub routine: Routine,
    naming: u8,
    is_cblas: bool,
    /// Where in the frame the call's dimensions are, and how many there are.
    factors: [u16; 3],
    rank: u8,
    /// Whether the third is a side, which picks one of the other two.
    has_side: bool,
    words: u8,
}

impl Entry {
    const fn new(routine: u8, naming: u8, given: &[usize], has_side: bool, words: u8) -> Self {
        let (mut factors, mut rank) = ([0; 3], 0);
        while rank < given.len() {
            factors[rank] = Frame::offset(given[rank]) as u16;
            rank += 1;
        }
        Self {
            routine: Routine(routine),
            naming,
            is_cblas: NAMINGS[naming as usize].is_cblas,
            factors,
            rank: rank as u8,
            has_side,
            words,
        }
    }

    #[inline]
    pub fn naming(&self) -> &'static Naming {
        &NAMINGS[usize::from(self.naming)]
    }

    /// About how much work the call is. Low halves will do, whatever the width of the integers.
    #[inline(always)]
    fn size(&self, frame: Frame) -> u64 {
        let word = |nth: usize| frame.word_at(self.factors[nth].into());
        let number = |nth| match self.is_cblas {
            true => u64::from(word(nth) as u32),
            // SAFETY: Fortran passes the address of each integer.
            false => u64::from(unsafe { (word(nth) as *const u32).read_unaligned() }),
        };
        if self.rank < 3 {
            return match self.rank {
                0 => 0,
                1 => number(0),
                _ => number(0) * number(1),
            };
        }
        let (m, n) = (number(0), number(1));
        let third = match self.has_side {
            false => number(2),
            true if crate::call::letter(word(2), self.is_cblas) == b'L' => m,
            true => n,
        };
        (m * n).saturating_mul(third)
    }
}

macro_rules! stub {
    ($name:ident, $number:literal) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!("mov r11d, {}", "jmp {}", const $number, sym dispatch)
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/entries.rs"));

/// A CBLAS call that may still be running. Netlib's CBLAS calls the Fortran routine, which is us again.
#[derive(Clone, Copy)]
pub struct Wrapper {
    library: Option<&'static Library>,
    base: usize,
    caller: usize,
}

impl Wrapper {
    pub const NONE: Self = Self {
        library: None,
        base: 0,
        caller: 0,
    };

    #[inline]
    fn at(frame: Frame, binding: &Binding) -> Self {
        Self {
            library: Some(binding.library),
            base: frame.base(),
            caller: frame.caller(),
        }
    }

    /// Whether this call comes from the wrapper's library, while the wrapper's frame is still there.
    #[inline]
    fn made(&self, frame: Frame) -> bool {
        (self.library).is_some_and(|library| library.span.contains(&frame.caller()))
            && (1..2048).contains(&self.base.wrapping_sub(frame.base()))
            // SAFETY: the address is on this stack, a little above us.
            && unsafe { *(self.base as *const usize) } == self.caller
    }
}

/// What `depart` needs to know of a call that is timed.
pub struct Ticket {
    binding: &'static Binding,
    size: u64,
    start: u64,
    /// How many calls this one's time stands for.
    weight: u64,
    trial: Option<Trial>,
}

/// Passes on a small call that needs only counting, and leaves every other to `look_closer`.
extern "C" fn arrive(frame: Frame, number: usize) -> Next {
    // SAFETY: it has no destructor, so it is there for as long as this thread runs.
    let thread = unsafe { &*THREAD.with(std::ptr::from_ref::<Thread>) };
    let entry = &ENTRIES[number];
    if let Some(binding) = binding::known(number, frame.caller())
        && let Some(sheet) = thread.sheet.get()
        && entry.size(frame) < binding.floor.load(Relaxed)
        && !thread.is_nested.get()
        && (entry.is_cblas || thread.wrapper.get().library.is_none())
    {
        let calls = &sheet.routines[usize::from(entry.routine.0)].calls;
        let count = calls.load(Relaxed) + 1;
        if count > SAMPLE && !count.is_multiple_of(SAMPLE) {
            calls.store(count, Relaxed);
            if entry.is_cblas {
                thread.wrapper.set(Wrapper::at(frame, binding));
            }
            return Next::jump(binding.function);
        }
    }
    look_closer(frame, number, thread)
}

#[cold]
#[inline(never)]
extern "C" fn look_closer(frame: Frame, number: usize, thread: &Thread) -> Next {
    let (entry, caller) = (&ENTRIES[number], frame.caller());
    let binding = binding::known(number, caller).unwrap_or_else(|| binding::bind(number, caller));
    if thread.is_nested.get() {
        return Next::jump(binding.function);
    }
    if entry.is_cblas {
        thread.wrapper.set(Wrapper::at(frame, binding));
    } else if thread.wrapper.replace(Wrapper::NONE).made(frame) {
        return Next::jump(binding.function);
    }
    let size = entry.size(frame);
    let (mut weight, mut trial) = (1, None);
    let is_small = size < binding.floor.load(Relaxed);
    if !is_small {
        match offload::consider(binding, frame) {
            Outcome::Done => return Next::RETURN,
            Outcome::ForCpu(to_time) => trial = to_time,
        }
    }
    let calls = &thread.sheet().routines[usize::from(entry.routine.0)].calls;
    let count = calls.load(Relaxed) + 1;
    calls.store(count, Relaxed);
    if is_small && count > SAMPLE {
        if !count.is_multiple_of(SAMPLE) {
            return Next::jump(binding.function);
        }
        weight = SAMPLE;
    }
    if binding.is_borrowed {
        binding.adapt(frame);
    }
    frame.set_ticket(Ticket {
        binding,
        size,
        weight,
        trial,
        start: process::now(),
    });
    Next::call(binding.function, entry.words.into())
}

extern "C" fn depart(frame: Frame) {
    // SAFETY: the assembly comes here only after `arrive` set one.
    let ticket = unsafe { frame.ticket() };
    let elapsed = process::now() - ticket.start;
    let binding = ticket.binding;
    let sheet = THREAD.with(Thread::sheet);
    let total = &sheet.routines[usize::from(binding.entry.routine.0)].nanoseconds;
    total.store(total.load(Relaxed) + elapsed * ticket.weight, Relaxed);
    binding.move_floor(ticket.size, elapsed);
    if binding.is_borrowed && !binding.library.has_wide_integers(binding.naming) {
        frame.set_result(frame.result() as i32 as usize);
    }
    if let Some(trial) = ticket.trial {
        let _kept = Kept::now();
        choice::ran_on_cpu(&trial, elapsed as f64 * 1e-9);
    }
}
