//! `libcutape_libraries.so`: gets the calls of the libraries above the driver, and hands them to the recorder.
//!
//! The auditor loads it at a process's first such call. It keeps the recorder's rules, and follows
//! the tables' roles, so it knows no library by name.

mod groups;
mod recorder;
mod scalars;

use cuda_api::library::{FAMILIES, Function, Request};
use cuda_api::{Argument, Status};
use cuda_audit::protocol::{Enter, Export};
use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

/// The address of a stub.
struct Stub(*const ());

// SAFETY: it is the address of code, which never changes.
unsafe impl Sync for Stub {}

macro_rules! stubs {
    ($($family:literal $module:ident $folder:literal $annotations:literal;)*) => {
        $(
            #[allow(clippy::too_many_arguments)]
            mod $module {
                use super::{Stub, forward};
                #[allow(unused_imports, reason = "few libraries pass structs by value")]
                use cuda_libraries::$module::types::*;

                cuda_base::library_stubs!($folder);
            }
        )*

        static STUBS: [&[Stub]; FAMILIES.len()] = [$($module::STUBS),*];
    };
}

cuda_libraries::each_library!(stubs);

struct Thread {
    /// The function whose stub is about to run, and its own address.
    next: Cell<Option<(&'static Function, usize)>>,
    /// The prefix of the library that the thread is in, or nothing.
    inside: Cell<&'static str>,
}

thread_local! {
    static THREAD: Thread = const { Thread { next: Cell::new(None), inside: Cell::new("") } };
}

/// In `Export::known`, which otherwise holds the function's index plus this plus 1.
const UNDECLARED: usize = 1;

const _: Enter = cutape_enter_library;

/// # Safety
/// The function must be about to be called, at the address that this gives.
#[unsafe(no_mangle)]
unsafe extern "C" fn cutape_enter_library(export: &'static Export) -> usize {
    // SAFETY: the name is in a library that is being called.
    let name = || unsafe { CStr::from_ptr(export.name) };
    let functions = cuda_libraries::FUNCTIONS
        .get(export.family)
        .copied()
        .unwrap_or_default();
    let mut known = export.known.load(Relaxed);
    if known == 0 {
        let name = name().to_bytes();
        let index = functions
            .iter()
            .position(|one| one.signature.name.as_bytes() == name);
        known = index.map_or(UNDECLARED, |index| index + UNDECLARED + 1);
        export.known.store(known, Relaxed);
    }
    THREAD.with(|thread| {
        let Some(index) = known.checked_sub(UNDECLARED + 1) else {
            // Libraries export much for each other's use alone.
            if thread.inside.get().is_empty() {
                recorder::name_only(name());
            }
            return export.real;
        };
        thread.next.set(Some((&functions[index], export.real)));
        STUBS[export.family][index].0 as usize
    })
}

/// Puts back what the thread was in, also if the library throws.
struct Inside<'a>(&'a Thread, &'static str);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.inside.set(self.1);
    }
}

/// # Safety
/// `words` must be the program's arguments, and `invoke` must pass them to the address that it is given.
#[inline(never)]
unsafe fn forward(words: &mut [u64], invoke: &dyn Fn(usize) -> u64) -> u64 {
    THREAD.with(|thread| {
        let (function, real) = thread.next.get().expect("a stub follows its entrance");
        for (index, word) in words.iter_mut().enumerate() {
            if function.narrow >> index & 1 == 1 {
                *word &= u64::from(u32::MAX);
            }
        }
        let prefix = function.family().prefix;
        let outer = Inside(thread, thread.inside.replace(prefix));
        let arguments = Arguments { function, words };
        let is_internal = outer.1 == prefix;
        // SAFETY: the caller's obligation.
        unsafe {
            let entry = (!is_internal).then(|| groups::before(arguments)).flatten();
            let result = recorder::call(&Request {
                function,
                words,
                inputs: function.signature.inputs & !scalars::unreadable(arguments),
                is_internal,
                membership: entry,
                invoke: &|| invoke(real),
            });
            if !function.is_failure(Status(result as u32)) {
                scalars::after(arguments);
                if !is_internal {
                    groups::after(arguments, entry);
                }
            } else if !is_internal {
                groups::after_failure(arguments);
            }
            result
        }
    })
}

/// Those of a call that is under way.
#[derive(Clone, Copy)]
struct Arguments<'a> {
    function: &'static Function,
    words: &'a [u64],
}

impl Arguments<'_> {
    fn word(self, argument: Argument) -> u64 {
        self.words[argument.0]
    }

    /// An item of the array that an argument points to, unless that is null.
    ///
    /// # Safety
    /// The library must read or write that item in a call that succeeds.
    unsafe fn item<T>(self, argument: Argument, index: usize) -> Option<T> {
        let array = self.word(argument) as *const T;
        // SAFETY: the caller's obligation.
        (!array.is_null()).then(|| unsafe { array.add(index).read_unaligned() })
    }
}
