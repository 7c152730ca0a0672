//! Makes the recorder an NVTX tool. Each copy of NVTX in the program asks it to fill its tables.
//!
//! The numbers and layouts in this folder are those of NVTX's headers, version 3.

mod arguments;
mod events;
mod regions;

use crate::os::{self, NoWaitOnce, memory};
use crate::record::ranges;
use trace_options::environment::{NVTX_ENTRY, NVTX_VARIABLE};

/// In drop-in mode, nothing has told NVTX of us. This is in time for the copies of NVTX that the
/// program has yet to use.
pub fn offer() {
    if std::env::var_os(NVTX_VARIABLE).is_none() {
        os::environment::add(NVTX_ENTRY);
    }
}

/// With an empty variable, NVTX looks in the libraries that are loaded. The user wants no tool then.
fn accept() -> bool {
    static HANDLER: NoWaitOnce<()> = NoWaitOnce::new();
    // SAFETY: the handler takes no lock and allocates nothing.
    HANDLER.get_or_make(|| unsafe {
        os::process::at_fork_in_child(ranges::abandon);
        os::process::at_fork_in_child(arguments::abandon);
        os::process::at_fork_in_child(regions::abandon);
    });
    std::env::var_os(NVTX_VARIABLE).is_some_and(|path| !path.is_empty())
}

#[repr(C)]
struct Callbacks {
    size: usize,
    /// Gives a module's array of pointers to slots, and its length.
    table: unsafe extern "C" fn(module: u32, *mut *const *mut usize, *mut u32) -> i32,
}

/// # Safety
/// Only NVTX may call it.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: unsafe extern "C" fn(id: u32) -> *const Callbacks,
) -> i32 {
    const CALLBACKS: u32 = 1;
    // SAFETY: NVTX gives null or a table of its own.
    let Some(callbacks) = unsafe { export_table(CALLBACKS).as_ref() }.filter(|_| accept()) else {
        return 0;
    };
    for (module, index, function) in events::functions() {
        let (mut slots, mut count) = (std::ptr::null(), 0);
        // SAFETY: NVTX writes the two locals. Each item of its array is null or one of its slots.
        unsafe {
            if (callbacks.table)(module, &mut slots, &mut count) != 0 && index < count as usize {
                memory::replace(*slots.add(index) as u64, function);
            }
        }
    }
    1
}

#[repr(C)]
struct Segment {
    id: usize,
    count: usize,
    slots: *mut usize,
}

#[repr(C)]
struct Extension {
    version: u16,
    size: u16,
    module: u16,
    compatibility: u16,
    count: usize,
    segments: *const Segment,
}

/// # Safety
/// Only NVTX may call it.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: &Extension) -> i32 {
    const MEMORY: (u16, u16) = (1, 0x0102);
    if (extension.module, extension.compatibility) != MEMORY || extension.count == 0 || !accept() {
        return 0;
    }
    // SAFETY: there is a segment, which has that many slots.
    unsafe {
        let segment = &*extension.segments;
        for (index, function) in regions::functions()
            .into_iter()
            .take(segment.count)
            .enumerate()
        {
            memory::replace(segment.slots.add(index) as u64, function);
        }
    }
    1
}
