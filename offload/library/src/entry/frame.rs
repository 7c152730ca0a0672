//! The stack frame in which the assembly saves a caller's arguments.

use crate::call::decode;
use crate::cost::{Estimate, Threshold};
use crate::host_blas::Binding;
use crate::os::{c_call::Words, process};
use blas_shared::naming::Place;
use blas_shared::routines::Argument;
use std::mem::MaybeUninit;

/// The first words come in registers, and the rest on the stack.
pub const REGISTERS: usize = 6;

/// It lies just below the saved frame pointer, the return address and the caller's stack arguments.
#[repr(C, align(16))]
pub struct Saved {
    words: [usize; REGISTERS],
    /// `xmm0` and `xmm1`: arguments on the way in, and results on the way out.
    pub floats: [u64; 2],
    pub result: MaybeUninit<usize>,
    pub timing: MaybeUninit<Timing>,
    /// Room for integers that had to be widened.
    integers: [MaybeUninit<i64>; 8],
}

/// What is kept across a call on the CPU that is timed.
pub struct Timing {
    pub binding: &'static Binding,
    pub threshold: &'static Threshold,
    pub size: u64,
    pub start: u64,
    /// How many calls this one's time stands for.
    pub weight: u64,
    pub estimate: Option<Estimate>,
}

/// A call in progress. Only the assembly makes one, and nothing keeps it beyond the call.
#[repr(transparent)]
pub struct Frame(*mut Saved);

impl Frame {
    pub fn saved(&mut self) -> &mut Saved {
        // SAFETY: the frame is alive, and the assembly has written all that is not `MaybeUninit`.
        unsafe { &mut *self.0 }
    }

    /// Where the return address lies.
    #[inline]
    pub fn base(&self) -> usize {
        self.0 as usize + size_of::<Saved>() + 8
    }

    #[inline]
    pub fn caller(&self) -> usize {
        // SAFETY: the caller's `call` wrote it.
        unsafe { *(self.base() as *const usize) }
    }

    /// How far into the frame a word lies.
    pub const fn offset(index: usize) -> usize {
        match index.checked_sub(REGISTERS) {
            None => 8 * index,
            Some(beyond) => size_of::<Saved>() + 16 + 8 * beyond,
        }
    }

    #[inline]
    pub fn word_at(&self, offset: usize) -> *mut usize {
        (self.0 as usize + offset) as *mut usize
    }

    /// # Safety
    /// The routine must take at least `count` words.
    pub unsafe fn arguments(&mut self, count: usize) -> Words {
        let mut given = Words::default();
        // SAFETY: each lies in the frame, or on the caller's stack just above it.
        (0..count).for_each(|index| given.push(unsafe { *self.word_at(Self::offset(index)) }));
        given.floats = self.saved().floats;
        given
    }

    /// Rewrites the integers of a call so that a substitute of either width reads them right.
    ///
    /// # Safety
    /// The call must be to the binding's routine, and integers passed by reference must be readable.
    pub unsafe fn widen_integers(&mut self, binding: &Binding) {
        use Argument::*;
        let is_cblas = binding.naming.is_cblas;
        let integers = (binding.naming.places(binding.routine))
            .filter(|(argument, _)| matches!(argument, M | N | K | Kl | Ku | Stride(_)));
        for (nth, (_, place)) in integers.enumerate() {
            let Place::Word(index) = place else { continue };
            let word = self.word_at(Self::offset(index));
            // SAFETY: by the table of routines, that word is an integer argument.
            let value = unsafe { decode::integer(*word, is_cblas, binding.is_wide()) };
            if i32::try_from(value).is_err() && !binding.library.has_wide_integers(binding.naming) {
                let name = binding.called_as.symbol(binding.routine);
                process::give_up(format_args!(
                    "{name} got {value}, but the program's BLAS has 32-bit integers"
                ));
            }
            let kept = std::ptr::from_mut(self.saved().integers[nth].write(value)) as usize;
            // SAFETY: a function owns its arguments, on the stack too.
            unsafe { *word = if is_cblas { value as usize } else { kept } };
        }
    }
}
