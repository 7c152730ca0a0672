//! Makes us give CUPTI up before the program's own profiler, such as `torch.profiler`, takes it.
//!
//! CUPTI has room for one client. So its functions with which a client begins lead here first.

use super::api::LIBRARY;
use crate::os::imports::Library;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// None takes more, and all take integers and pointers.
type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;

const GUARDED: [(&CStr, Function); 8] = [
    (c"cuptiSubscribe", guard::<0>),
    (c"cuptiSubscribe_v2", guard::<1>),
    (c"cuptiActivityRegisterCallbacks", guard::<2>),
    (c"cuptiActivityRegisterTimestampCallback", guard::<3>),
    (c"cuptiActivitySetAttribute", guard::<4>),
    (c"cuptiActivityEnable", guard::<5>),
    (c"cuptiProfilerInitialize", guard::<6>),
    (c"cuptiFinalize", guard::<7>),
];

static REAL: [AtomicUsize; GUARDED.len()] = [const { AtomicUsize::new(0) }; GUARDED.len()];
static GIVE_UP: OnceLock<fn()> = OnceLock::new();

unsafe extern "C" fn guard<const INDEX: usize>(a: usize, b: usize, c: usize, d: usize) -> u32 {
    GIVE_UP.get().inspect(|give_up| give_up());
    // SAFETY: it was stored before any call could come here, and these are its own arguments.
    unsafe {
        std::mem::transmute::<usize, Function>(REAL[INDEX].load(Ordering::Acquire))(a, b, c, d)
    }
}

/// Only the first call does anything. Gives nothing if the system forbids it.
pub fn place(cupti: &Library, give_up: fn()) -> Option<()> {
    GIVE_UP.set(give_up).ok()?;
    let users = Library::users_of(LIBRARY);
    for ((symbol, ours), real) in GUARDED.into_iter().zip(&REAL) {
        let Some(function) = cupti.function(symbol) else {
            continue;
        };
        real.store(function, Ordering::Release);
        let imports = users.iter().filter_map(|user| user.import(symbol));
        // SAFETY: a guard passes all arguments on, and only one thread gets here.
        unsafe {
            for import in imports.filter(|import| import.target == function) {
                import.redirect(ours as usize)?;
            }
            cupti.replace(function, ours as usize)?;
        }
    }
    Some(())
}
