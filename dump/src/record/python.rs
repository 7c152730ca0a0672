//! Gives calls their Python stacks.

use crate::record::{open_call::OpenCall, thread::Thread};
use cuda_api::{Call, Role};
use cuda_types::CUresult;
use trace_format::python::StackId;

impl Thread {
    /// Where in a Python program the thread is. It leaves `errno` alone.
    #[inline(always)]
    pub fn python_stack(&self) -> StackId {
        (self.python).map_or_else(|| self.told.stack, |stacks| stacks.current(None))
    }

    /// Records the stack of the call that has just begun, if its function always gets one.
    #[inline(always)]
    pub fn place_call(&mut self, function: u16) {
        if self.python.is_some_and(|stacks| stacks.covers(function)) {
            self.place(None);
        }
    }

    /// The same, whatever its function.
    pub fn place_here(&mut self) {
        self.place(None);
    }

    /// The same for a launch.
    #[inline(always)]
    pub fn place_launch(&mut self, stream: u64) {
        self.place(Some(stream));
    }

    #[inline(always)]
    fn place(&mut self, launch: Option<u64>) {
        if let Some(stacks) = self.python {
            let id = stacks.current(launch.zip(Some(&mut self.is_worker)));
            if id.is_known() {
                self.writer.python_stack(id);
            }
        }
    }
}

/// Follows the record of a call's beginning, whose body the thread still has. So a call that hangs
/// or crashes has its stack too.
#[inline(always)]
pub fn began(thread: &mut Thread, open: &OpenCall) {
    // A record after a tentative one would keep that from being taken back.
    if thread.python.is_none() || !open.recorded || open.tentative.is_some() {
        return;
    }
    match open.function.does(Role::Launch) {
        true => {
            let stream = Call::decode(thread.body.bytes(), None).map(|call| call.stream());
            thread.place(stream);
        }
        false => thread.place_call(open.function.id),
    }
}

/// Comes before the record of a call's return, and places a call that [`began`] did not.
#[inline(always)]
pub fn returned(thread: &mut Thread, open: &OpenCall, status: u32) {
    let Some(stacks) = thread.python.filter(|_| open.recorded) else {
        return;
    };
    let has_failed = status != 0 && status != CUresult::CUDA_ERROR_NOT_READY.0;
    if open.tentative.is_some() || (has_failed && !stacks.covers(open.function.id)) {
        thread.place(None);
    }
}
