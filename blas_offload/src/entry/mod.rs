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
    /// The words that hold the call's dimensions; 0xff where there are fewer than three.
    factors: [u8; 3],
    /// Whether the third is a side, which picks one of the other two.
    has_side: bool,
    words: u8,
}

impl Entry {
    const fn new(routine: u8, naming: u8, given: &[u8], has_side: bool, words: u8) -> Self {
        let mut factors = [0xff; 3];
        factors.split_at_mut(given.len()).0.copy_from_slice(given);
        Self {
            routine: Routine(routine),
            naming,
            factors,
            has_side,
            words,
        }
    }

    #[inline]
    pub fn naming(&self) -> &'static Naming {
        &NAMINGS[usize::from(self.naming)]
    }

    /// About how much work the call is. Low halves will do, whatever the width of the integers.
    #[inline]
    fn size(&self, frame: Frame, is_cblas: bool) -> u64 {
        let number = |word: u8| match word {
            0xff => 1,
            _ if is_cblas => u64::from(frame.word(word.into()) as u32),
            // SAFETY: Fortran passes the address of each integer.
            _ => u64::from(unsafe { (frame.word(word.into()) as *const u32).read_unaligned() }),
        };
        let (m, n) = (number(self.factors[0]), number(self.factors[1]));
        let third = if self.has_side {
            let side = crate::call::letter(frame.word(self.factors[2].into()), is_cblas);
            if side == b'L' { m } else { n }
        } else {
            number(self.factors[2])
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

extern "C" fn arrive(frame: Frame, number: usize) -> Next {
    // SAFETY: it has no destructor, so it is there for as long as this thread runs.
    let thread = unsafe { &*THREAD.with(std::ptr::from_ref::<Thread>) };
    let entry = &ENTRIES[number];
    let binding = binding::find(number, frame.caller());
    let is_cblas = entry.naming().is_cblas;
    if thread.is_nested.get() {
        return Next::jump(binding.function);
    }
    if is_cblas {
        thread.wrapper.set(Wrapper {
            library: Some(binding.library),
            base: frame.base(),
            caller: frame.caller(),
        });
    } else if thread.wrapper.replace(Wrapper::NONE).made(frame) {
        return Next::jump(binding.function);
    }
    let size = entry.size(frame, is_cblas);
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
        if count % SAMPLE != 0 {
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
