//! The exported functions through which the Python package and `cutape replay` steer the recorder.
//!
//! They are private to one release, since both always come with their recorder.

use crate::entry::stubs::start;
use crate::fast;
use crate::hooks::{CapsuleRequests, windows};
use crate::os;
use crate::record::blocks;
use crate::record::process::{self, Process};
use crate::record::thread::{Thread, Told};
use crate::store::settings;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use trace_format::{allocator::BlockChange, note, python::StackId};
use trace_options::value::{LaunchChoice, Value};

/// Is given an answer's bytes and their number, which last only for the call.
type Reply = extern "C" fn(*const u8, usize);

const UNEXPECTED: &str = "CUDA was started before cutape was imported, so the recorder does not \
                          know the allocations; import cutape first";

/// Starts recording if need be, and does some work as a hook would.
fn serve<R>(work: impl FnOnce(&'static Process, &mut Thread) -> R) -> Option<R> {
    fast::attach(start);
    let process = process::started()?;
    process.with(|thread| os::uninterrupted(|| work(process, thread)))
}

/// Reads the options from the environment now. Gives false if they have been read before.
#[unsafe(no_mangle)]
extern "C" fn cutape_read_options() -> bool {
    let is_first = !settings::are_read();
    os::uninterrupted(settings::get);
    is_first
}

/// Replies with the process's folder, if it has one. This does not start recording.
#[unsafe(no_mangle)]
extern "C" fn cutape_folder(reply: Reply) {
    if let Some(folder) = process::started().and_then(|one| one.tracker.store.folder.as_ref()) {
        let path = folder.path.as_os_str().as_bytes();
        reply(path.as_ptr(), path.len());
    }
}

/// Begins or ends a window of recording.
#[unsafe(no_mangle)]
extern "C" fn cutape_window(begins: bool) {
    serve(|_, thread| windows::request(thread, begins));
}

/// Begins or ends a request for the capsules of a `KERNEL_REGEX[@N[-M]]`. Replies only to refuse.
///
/// # Safety
/// `choice` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn cutape_capture(choice: *const c_char, begins: bool, reply: Reply) {
    // SAFETY: the caller vouches for that.
    let text = OsStr::from_bytes(unsafe { CStr::from_ptr(choice) }.to_bytes());
    let refusal = serve(|process, _| {
        let Some(requests) = CapsuleRequests::of_process() else {
            return Some(UNEXPECTED.to_owned());
        };
        match LaunchChoice::parse(text) {
            Ok(choice) if begins => requests.begin(choice, || fast::close_for_hooks(process)),
            Ok(choice) => requests.end(&choice.text, || fast::open(process)),
            Err(invalid) => return Some(invalid.last_line()),
        }
        None
    });
    if let Some(refusal) = refusal.unwrap_or_else(|| Some("the recorder is out of memory".into())) {
        reply(refusal.as_ptr(), refusal.len());
    }
}

/// Says what the calling thread's next calls stand for.
#[unsafe(no_mangle)]
extern "C" fn cutape_replay_call(stack: u32, is_made: bool) {
    fast::attach(start);
    let stack = StackId(stack);
    process::started().and_then(|one| one.with(|thread| thread.told = Told { stack, is_made }));
}

/// Tells of what the original program's allocator did.
#[unsafe(no_mangle)]
extern "C" fn cutape_replay_block(kind: u8, words: &[u64; note::WORDS]) {
    if let Some((change, stack)) = BlockChange::of_words(note::Kind(kind), *words) {
        cutape_replay_call(stack, false);
        blocks::announce(change);
    }
}
