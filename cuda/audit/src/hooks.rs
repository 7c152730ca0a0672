//! The functions that the loader calls, as `rtld-audit(7)` describes them.
//!
//! # Safety
//! Only the loader may call them. It passes what that page says, and calls one at a time.

#![allow(clippy::missing_safety_doc, reason = "all have the obligation above")]

use crate::elf::LinkMap;
use crate::environment::Start;
use crate::libraries::Libraries;
use crate::protocol::PROBE_VARIABLE;
use crate::redirect::Redirection;
use crate::static_tls::Reserve;
use crate::system;
use core::ffi::{CStr, c_char, c_int, c_long, c_uint};

/// In a library's cookie, which is otherwise the address of its `LinkMap`.
const COMPANION_BIT: usize = 1;

struct State {
    /// Until the libraries that start with the program are loaded.
    start: Option<Start>,
    reserve: Reserve,
    redirection: Redirection,
    libraries: Libraries,
}

/// # Safety
/// The result must not outlive the hook that asked for it.
unsafe fn state() -> &'static mut State {
    static mut STATE: State = State {
        start: None,
        reserve: Reserve::NONE,
        redirection: Redirection::NONE,
        libraries: Libraries::NONE,
    };
    let state = &raw mut STATE;
    // SAFETY: one hook runs at a time.
    unsafe { &mut *state }
}

type List = *mut *const c_char;

#[cfg(auditor)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, List, List) = construct;

/// Runs before the others.
pub unsafe extern "C" fn construct(_: c_int, arguments: List, variables: List) {
    // SAFETY: glibc passes a constructor the kernel's lists.
    let (state, start) = unsafe { (state(), Start::new(arguments, variables)) };
    state.reserve.take_over(&start);
    state.redirection.configure(&start);
    state.libraries.configure(&start);
    state.start = Some(start);
}

/// Agrees on a version of the interface. We need only the first, but a loader on Arm that knows the
/// second refuses that.
#[cfg_attr(auditor, unsafe(no_mangle))]
pub unsafe extern "C" fn la_version(newest: c_uint) -> c_uint {
    // SAFETY: the loader is calling.
    let start = unsafe { &state().start };
    if (start.as_ref()).is_some_and(|start| start.variable(PROBE_VARIABLE).is_some()) {
        // Before version 2, any auditor sends lazily bound calls through a slow trampoline for good.
        system::exit((newest < 2).into());
    }
    newest.min(2)
}

/// Is told each name that is asked for, and each path that is tried for it.
#[cfg_attr(auditor, unsafe(no_mangle))]
pub unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    requester: &usize,
    step: c_uint,
) -> *const c_char {
    const LA_SER_ORIG: c_uint = 1;
    // SAFETY: the loader is calling, with a C string.
    let (state, name) = unsafe { (state(), CStr::from_ptr(name)) };
    let is_companion = requester & COMPANION_BIT != 0;
    match step {
        LA_SER_ORIG => {
            let name = state.libraries.replacement(name).unwrap_or(name);
            state.redirection.request(name, is_companion)
        }
        _ => state.redirection.candidate(name),
    }
    .as_ptr()
}

/// Is told each library that has been mapped. It asks to see none of its symbols.
#[cfg_attr(auditor, unsafe(no_mangle))]
pub unsafe extern "C" fn la_objopen(
    library: &mut LinkMap,
    namespace: c_long,
    cookie: *mut usize,
) -> c_uint {
    // SAFETY: the loader is calling.
    let state = unsafe { state() };
    if state.redirection.opened(library) {
        // SAFETY: the cookie is ours.
        unsafe { *cookie |= COMPANION_BIT };
    }
    if namespace == 0 {
        // SAFETY: the loader is calling, and relocates the library afterwards.
        unsafe { state.libraries.opened(library) };
    }
    if let Some(start) = &state.start {
        state.reserve.make_room_for(library, start);
    }
    0
}

/// Is told each library that is about to be unloaded.
#[cfg_attr(auditor, unsafe(no_mangle))]
pub unsafe extern "C" fn la_objclose(cookie: &usize) -> c_uint {
    // SAFETY: the loader is calling, and has not freed the `LinkMap` yet.
    unsafe {
        if let Some(library) = ((cookie & !COMPANION_BIT) as *mut LinkMap).as_mut() {
            state().redirection.closed(library);
            state().libraries.closed(library);
        }
    }
    0
}

/// Is told when the loader begins and ends a change to the list of libraries.
#[cfg_attr(auditor, unsafe(no_mangle))]
pub unsafe extern "C" fn la_activity(_: *const usize, activity: c_uint) {
    const LA_ACT_CONSISTENT: c_uint = 0;
    if activity == LA_ACT_CONSISTENT {
        // SAFETY: the loader is calling.
        unsafe { state().start = None };
    }
}
