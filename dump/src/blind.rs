//! Forwards functions whose signatures are unknown.
//!
//! A thunk saves the argument registers, records the call's name, restores them and jumps to the
//! real function. The stack is as the caller left it, so any number of arguments arrive intact.
//! The return goes straight to the caller, and is not seen.

use crate::process::Process;
use crate::shelter::{self, Racy};
use crate::{driver, thread};
use std::arch::naked_asm;
use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering};

const THUNKS: usize = 4096;
const THUNK_BYTES: usize = 11;

struct Target {
    name: String,
    real: usize,
    wanted: bool,
}

static TARGETS: [Racy<Target>; THUNKS] = [const { Racy::new() }; THUNKS];
static USED: AtomicUsize = AtomicUsize::new(EXPORTS.len());

/// Exports what the driver does but no header declares. These take the first thunks.
macro_rules! exports {
    ($($index:literal $name:ident)*) => {
        const EXPORTS: &[&str] = &[$(stringify!($name)),*];
        $(
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            unsafe extern "C" fn $name() {
                naked_asm!("jmp {thunks} + {offset}", thunks = sym thunks, offset = const $index * THUNK_BYTES)
            }
        )*
    };
}

exports! {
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

/// The thunks, each of which loads its index, and after them the code that they share.
#[unsafe(naked)]
unsafe extern "C" fn thunks() {
    naked_asm!(
        ".set thunk_index, 0",
        ".rept {count}",
        // `mov r11d, index` and `jmp 2f`, spelled out so that every thunk has the same length.
        ".byte 0x41, 0xbb",
        ".long thunk_index",
        ".byte 0xe9",
        ".long 2f - . - 4",
        ".set thunk_index, thunk_index + 1",
        ".endr",
        "2:",
        "push rbp",
        "mov rbp, rsp",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9, r10, rax",
        "push \\register",
        ".endr",
        "sub rsp, 128",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups [rsp + 16 * \\n], xmm\\n",
        ".endr",
        "mov edi, r11d",
        "call {record}",
        "mov r11, rax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups xmm\\n, [rsp + 16 * \\n]",
        ".endr",
        "add rsp, 128",
        ".irp register, rax, r10, r9, r8, rcx, rdx, rsi, rdi",
        "pop \\register",
        ".endr",
        "pop rbp",
        "jmp r11",
        count = const THUNKS,
        record = sym record,
    )
}

fn thunk(index: usize) -> usize {
    thunks as *const () as usize + index * THUNK_BYTES
}

pub fn is_thunk(address: usize) -> bool {
    (thunk(0)..thunk(THUNKS)).contains(&address)
}

fn target(process: &Process, name: &str, real: usize) -> Target {
    Target {
        name: name.to_owned(),
        real,
        wanted: shelter::deep(|| process.settings.functions.passes(&[name])),
    }
}

/// An address that records a call under `name`, and goes on to `real`.
pub fn stand_in(process: &Process, name: &str, real: usize) -> usize {
    let is_same = |known: &Racy<Target>| {
        known
            .get()
            .is_some_and(|known| known.real == real && known.name == name)
    };
    if let Some(index) = TARGETS
        .iter()
        .take(USED.load(Ordering::Relaxed))
        .position(is_same)
    {
        return thunk(index);
    }
    let index = USED.fetch_add(1, Ordering::Relaxed);
    let Some(free) = TARGETS.get(index) else {
        process.warn(format!(
            "more than {THUNKS} functions are unknown; calls of the rest are not recorded"
        ));
        return real;
    };
    free.get_or_make(|| target(process, name, real));
    thunk(index)
}

/// Records the call that came through a thunk, and returns where it goes on.
extern "C" fn record(index: usize) -> usize {
    let missing = driver::missing as *const () as usize;
    let exported = || {
        let driver = driver::loaded()?;
        driver.symbol(&CString::new(EXPORTS[index]).ok()?)
    };
    thread::with(|thread| {
        let process = thread.process;
        let target = TARGETS[index]
            .get_or_make(|| target(process, EXPORTS[index], exported().unwrap_or(missing)));
        if target.wanted {
            thread
                .writer
                .begin(trace_format::record::BLIND, target.name.as_bytes());
        }
        if target.wanted && process.log.is_some() {
            process.write_log(
                format!("{}(...) -> unknown\n", cuda_api::text::escape(&target.name)).as_bytes(),
            );
        }
    });
    TARGETS[index]
        .get()
        .map(|target| target.real)
        .or_else(exported)
        .unwrap_or(missing)
}
