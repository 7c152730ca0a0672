//! Takes signals as data, from a descriptor, and waits for descriptors.

use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::time::Duration;

/// A signal that has arrived.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Signal {
    pub number: i32,
    /// The process that sent it, or 0.
    pub sender: u32,
    /// The kernel sent it, as for a key on the terminal.
    pub is_from_kernel: bool,
    /// What `sigqueue` sent with it.
    pub value: Option<u64>,
}

/// Sends a signal, with its value if it has one.
pub fn send(pid: u32, number: i32, value: Option<u64>) {
    // SAFETY: the value is only passed on, and nothing else is a pointer.
    unsafe {
        match value.map(|value| value as _) {
            Some(sival_ptr) => libc::sigqueue(pid as i32, number, libc::sigval { sival_ptr }),
            None => libc::kill(pid as i32, number),
        }
    };
}

fn all() -> libc::sigset_t {
    // SAFETY: the set is a local, for which zeros are valid.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        all
    }
}

/// Sets the calling thread's blocked signals, and returns those that were.
pub fn set_mask(mask: &libc::sigset_t) -> libc::sigset_t {
    let mut before = all();
    // SAFETY: both are valid sets.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &mut before) };
    before
}

/// Blocks every signal in the calling thread, and returns those that were blocked.
pub fn block_all() -> libc::sigset_t {
    set_mask(&all())
}

/// Lets a signal have its default effect on this process.
pub fn suffer(number: i32) {
    let mut others = all();
    // SAFETY: the set is valid, and the handler that is put back is the one that was there.
    unsafe {
        libc::sigdelset(&mut others, number);
        let handler = libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
        set_mask(&set_mask(&others));
        libc::signal(number, handler);
    }
}

/// The blocked signals that arrive for this process or thread.
pub struct Arrivals(File);

impl Arrivals {
    pub fn open() -> io::Result<Self> {
        // SAFETY: the set is valid, and the new descriptor has no other owner.
        match unsafe { libc::signalfd(-1, &all(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: as above.
            descriptor => Ok(Self(unsafe { File::from_raw_fd(descriptor) })),
        }
    }

    /// All that are pending.
    pub fn take(&self) -> Vec<Signal> {
        let next = || {
            let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
            (&self.0).read_exact(&mut bytes).ok()?;
            // SAFETY: any bytes are a valid value.
            let about: libc::signalfd_siginfo = unsafe { std::mem::transmute(bytes) };
            Some(Signal {
                number: about.ssi_signo as i32,
                sender: about.ssi_pid,
                is_from_kernel: about.ssi_code == libc::SI_KERNEL,
                value: (about.ssi_code == libc::SI_QUEUE).then_some(about.ssi_ptr),
            })
        };
        std::iter::from_fn(next).collect()
    }
}

impl AsFd for Arrivals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits until one of the descriptors can be read, or has ended. Tells of each whether it can.
pub fn wait_for(descriptors: &[BorrowedFd], limit: Duration) -> Vec<bool> {
    let entry = |descriptor: &BorrowedFd| libc::pollfd {
        fd: descriptor.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    let mut entries: Vec<_> = descriptors.iter().map(entry).collect();
    let limit = libc::timespec {
        tv_sec: limit.as_secs() as _,
        tv_nsec: limit.subsec_nanos().into(),
    };
    // SAFETY: the count is the vector's, and the mask may be null.
    unsafe {
        libc::ppoll(
            entries.as_mut_ptr(),
            entries.len() as _,
            &limit,
            std::ptr::null(),
        )
    };
    entries.iter().map(|entry| entry.revents != 0).collect()
}
