//! Keeps the counts: in the tally that `cutape offload` shares, or else in one that is printed at exit.

use crate::process;
use crate::settings::SETTINGS;
use blas_shared::tally::{FILE_NAME, Sheet, Tally, VARIABLE};
use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};

static WHOLE: AtomicPtr<Tally> = AtomicPtr::new(null_mut());
static IS_SHARED: AtomicBool = AtomicBool::new(false);

/// What a thread keeps between calls.
pub struct Thread {
    pub sheet: Cell<Option<&'static Sheet>>,
    /// Whether we are calling the program's BLAS ourselves.
    pub is_nested: Cell<bool>,
    /// The last CBLAS call that was passed on.
    pub wrapper: Cell<crate::entry::Wrapper>,
}

/// Gives the sheet back when its thread ends.
struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(sheet) = THREAD.with(|thread| thread.sheet.take()) {
            sheet.is_taken.store(false, Release);
        }
    }
}

thread_local! {
    pub static THREAD: Thread = const {
        Thread {
            sheet: Cell::new(None),
            is_nested: Cell::new(false),
            wrapper: Cell::new(crate::entry::Wrapper::NONE),
        }
    };
    static LEASE: Lease = const { Lease };
}

impl Thread {
    #[inline]
    pub fn sheet(&self) -> &'static Sheet {
        self.sheet.get().unwrap_or_else(|| self.claim())
    }

    #[cold]
    fn claim(&self) -> &'static Sheet {
        let _kept = process::Kept::now();
        // A thread that is already ending keeps its sheet for good.
        let _ = LEASE.try_with(|_| {});
        let sheet = whole().claim();
        self.sheet.set(Some(sheet));
        sheet
    }
}

fn map(flags: i32, file: i32) -> Option<*mut Tally> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: it makes a new mapping wherever there is room.
    let address = unsafe { libc::mmap(null_mut(), size_of::<Tally>(), access, flags, file, 0) };
    (address != libc::MAP_FAILED).then_some(address.cast())
}

fn shared() -> Option<*mut Tally> {
    let path = std::env::var_os(VARIABLE)?;
    // A process may outlive `cutape`, whose number then belongs to another.
    let target = std::fs::read_link(&path).ok()?;
    target.to_str().filter(|name| name.contains(FILE_NAME))?;
    let file = File::options().read(true).write(true).open(path).ok()?;
    let fits = file.metadata().ok()?.len() == size_of::<Tally>() as u64;
    fits.then(|| map(libc::MAP_SHARED, file.as_raw_fd()))?
}

pub fn whole() -> &'static Tally {
    if WHOLE.load(Acquire).is_null() {
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let fresh = (shared().inspect(|_| IS_SHARED.store(true, Relaxed)))
            .or_else(|| map(private, -1))
            .unwrap_or_else(|| process::give_up("no memory is left to count BLAS calls in"));
        let _ = WHOLE.compare_exchange(null_mut(), fresh, AcqRel, Acquire);
    }
    // SAFETY: the mapping is never removed, zeros are a valid tally, and all its fields are atomic.
    unsafe { &*WHOLE.load(Acquire) }
}

/// Makes a forked child count only its own calls.
pub fn leave_to_parent() {
    THREAD.with(|thread| thread.sheet.set(None));
    if !IS_SHARED.load(Relaxed) {
        WHOLE.store(null_mut(), Release);
    }
}

pub fn finish() {
    if !WHOLE.load(Acquire).is_null() && !IS_SHARED.load(Relaxed) && !SETTINGS.quiet {
        process::print(&whole().table(trace_format::size::format));
    }
}
