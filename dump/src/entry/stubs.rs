//! The exported functions: a stub for each that a header declares, and a thunk for the others.

#![allow(non_snake_case, clippy::too_many_arguments)]

use crate::entry::stand_ins::{StandIns, Stub};
use crate::entry::{look_up::LookUp, private_tables::PrivateTables, start};
use crate::fast;
use crate::os::thunks;
use crate::record::process::Process;
use core::ffi::c_void;
use cuda_types::*;

/// Lets `cuda_driver` tell any copy of this library from a real driver.
#[unsafe(no_mangle)]
static cutape_recorder: u32 = trace_format::VERSION;

/// The bits of a number or pointer, with zeros above them.
#[inline(always)]
fn word<T: Copy>(value: T) -> u64 {
    const { assert!(size_of::<T>() <= 8) };
    let mut word = 0u64;
    // SAFETY: the value fits, and the macro passes only types without padding.
    unsafe { (&raw mut word).cast::<T>().write(value) };
    word
}

cuda_base::forwarding_stubs!();

pub(super) fn start() -> &'static Process {
    start::process(|| {
        vec![
            Box::leak(Box::new(LookUp(&STAND_INS))),
            Box::leak(Box::new(PrivateTables::new(&STAND_INS))),
        ]
    })
}

static STAND_INS: StandIns = StandIns::new(&STUBS, thunks, EXPORTS);

extern "C" fn record(index: usize) -> usize {
    fast::attach(start);
    STAND_INS.record_thunk(index)
}

// What the driver exports but no header declares. These take the first thunks.
thunks::define! {
    handler: record;
    0 cudbgApiAttach
    1 cudbgApiDetach
    2 cudbgApiInit
    3 cudbgGetAPI
    4 cudbgGetAPIVersion
    5 cudbgMain
    6 cudbgReportDriverApiError
    7 cudbgReportDriverInternalError
    8 cuEGLApiInit
    9 cuMemGetAttribute
    10 cuMemGetAttribute_v2
}
