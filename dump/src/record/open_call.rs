//! A call that is under way.

use crate::os::memory;
use crate::record::{lines::Notes, thread::Thread};
use crate::store::writer::{queries::OpenQuery, withdraw::Tentative};
use cuda_api::{Argument, FUNCTIONS, Function};
use std::any::Any;
use trace_format::record::REMARK;

pub struct OpenCall<'a> {
    pub function: &'static Function,
    /// The program's arguments.
    pub words: &'a [u64],
    /// For a pure query: the size behind each output, and 0 for each input.
    pub output_sizes: &'a [u8],
    /// Where the thread will remember it, if it is such a query.
    pub query: Option<OpenQuery>,
    /// The number of the module that it loads.
    pub module: Option<u32>,
    /// The handle of the kernel that it names, or 0.
    pub kernel: u64,
    /// It names a kernel that can be asked about only once the driver has accepted the handle.
    pub unknown_kernel: bool,
    /// Its beginning, if that kernel may yet turn out to be filtered out.
    pub tentative: Option<Tentative>,
    /// It passes the filters.
    pub wanted: bool,
    /// Its beginning is in the file.
    pub recorded: bool,
    /// It is recorded only after the driver has answered it.
    pub is_late: bool,
    /// A hook has chosen this status, so the driver is not called.
    pub injected: Option<u32>,
    /// What hooks and roles keep from one step to the next.
    kept: Vec<Box<dyn Any>>,
    /// What follows its line in the log.
    pub notes: Notes,
}

impl<'a> OpenCall<'a> {
    #[inline(always)]
    pub fn new(id: u16, words: &'a [u64], output_sizes: &'a [u8]) -> Self {
        Self::of(&FUNCTIONS[usize::from(id)], words, output_sizes)
    }

    #[inline(always)]
    pub fn of(function: &'static Function, words: &'a [u64], output_sizes: &'a [u8]) -> Self {
        Self {
            function,
            words,
            output_sizes,
            query: None,
            module: None,
            kernel: 0,
            unknown_kernel: false,
            tentative: None,
            wanted: false,
            recorded: false,
            is_late: false,
            injected: None,
            kept: Vec::new(),
            notes: Notes::default(),
        }
    }

    pub fn word(&self, argument: Argument) -> u64 {
        self.words[argument.0]
    }

    /// The 8 bytes that the driver wrote through an argument, or 0 if that is null.
    ///
    /// # Safety
    /// The call must have succeeded, and the argument must be such an output.
    pub unsafe fn output(&self, argument: Argument) -> u64 {
        // SAFETY: the driver has just written there, unless the pointer is null.
        unsafe { memory::number(self.word(argument), 8) }.unwrap_or(0)
    }

    /// Keeps a value for a later step of this call. Its type is its key.
    pub fn keep<T: 'static>(&mut self, value: T) {
        self.kept.push(Box::new(value));
    }

    /// Takes back what was [kept](Self::keep).
    pub fn take<T: 'static>(&mut self) -> Option<T> {
        let index = self.kept.iter().position(|one| one.is::<T>())?;
        Some(*self.kept.swap_remove(index).downcast().ok()?)
    }

    /// Says something about the call in the trace and the log. Only once it has begun.
    pub fn remark(&mut self, thread: &mut Thread, text: &str) {
        if self.recorded {
            let bytes = &text.as_bytes()[..text.len().min(thread.largest_body)];
            thread.writer.write(REMARK, 0, bytes);
        }
        if thread.store.has_log {
            self.notes.add(text);
        }
    }
}
