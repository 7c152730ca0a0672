//! Says once, beside `cuInit`, that the process's Python is not one whose stacks we can read.

use crate::record::hook::{Hook, Interest, Visit};
use crate::track::python::interpreter::{self, Unknown};
use cuda_api::{Function, Role};
use std::sync::atomic::{AtomicBool, Ordering};

struct UnknownPython {
    cause: &'static Unknown,
    is_said: AtomicBool,
}

pub fn hook() -> Option<impl Hook> {
    Some(UnknownPython {
        cause: interpreter::found()?.as_ref().err()?,
        is_said: AtomicBool::new(false),
    })
}

impl Hook for UnknownPython {
    fn interest(&self, function: &Function) -> Option<Interest> {
        function.does(Role::Init).then_some(Interest::Returns)
    }

    fn returned(&self, visit: &mut Visit, _: u32) {
        if !self.is_said.swap(true, Ordering::Relaxed) {
            visit.remark(&self.cause.to_string());
        }
    }
}
