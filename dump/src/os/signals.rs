//! Keeps signals, cancellation and a small stack from harming our work, and our work from raising signals.

/// Runs file operations. They cannot be cancelled half way, and a file-size limit or a closed pipe
/// gives them an error instead of giving the program a signal.
pub fn uninterrupted<R>(work: impl FnOnce() -> R) -> R {
    let _guard = SavedState::begin();
    work()
}

/// Runs parsers and the like on a stack of their own: the program's thread may have very little.
pub fn on_large_stack<R>(work: impl FnOnce() -> R) -> R {
    uninterrupted(|| stacker::grow(16 << 20, work))
}

const SIGNALS: [i32; 2] = [libc::SIGXFSZ, libc::SIGPIPE];
const CANCEL_DISABLE: i32 = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: i32, old: *mut i32) -> i32;
}

struct SavedState {
    mask: libc::sigset_t,
    pending: libc::sigset_t,
    cancel: i32,
}

fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: an empty set is all zeros, and the signals are valid.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

impl SavedState {
    fn begin() -> Self {
        let mut old = Self {
            mask: set_of(&[]),
            pending: set_of(&[]),
            cancel: 0,
        };
        // SAFETY: all pointers are to locals.
        unsafe {
            pthread_setcancelstate(CANCEL_DISABLE, &mut old.cancel);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set_of(&SIGNALS), &mut old.mask);
            libc::sigpending(&mut old.pending);
        }
        old
    }
}

impl Drop for SavedState {
    fn drop(&mut self) {
        let mut pending = set_of(&[]);
        let at_once = libc::timespec::default();
        // SAFETY: all pointers are to locals or null where that is allowed.
        unsafe {
            libc::sigpending(&mut pending);
            for signal in SIGNALS {
                if libc::sigismember(&pending, signal) > libc::sigismember(&self.pending, signal) {
                    libc::sigtimedwait(&set_of(&[signal]), std::ptr::null_mut(), &at_once);
                }
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, std::ptr::null_mut());
            pthread_setcancelstate(self.cancel, &mut 0);
        }
    }
}

/// Blocks all signals while it lasts. Threads that start meanwhile inherit that, so none of the
/// program's handlers runs on one of ours.
pub struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    pub fn all() -> Self {
        // SAFETY: all pointers are to locals, for which zeros are valid.
        unsafe {
            let (mut all, mut old) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut old);
            Self(old)
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the mask is one that the system gave.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}
