//! Watches each recorded process, and writes how it ended into its folder.
//!
//! Only a process's parent is told its exit status. Others can read a failure in `/proc` until the
//! parent has collected it, and from Linux 6.15 can ask a pidfd at any time.

use super::processes::State;
use super::signals;
use analysis::ending::{Ending, Endings, now_ns};
use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};
use trace_format::META_FILE;
use trace_format::meta::{Meta, ProcessId, host_name};

/// How long a new folder may take to get its `meta.json`.
const META_WAIT: Duration = Duration::from_secs(2);
/// How often we look at a process that no descriptor will tell us of.
const TICK: Duration = Duration::from_millis(20);
const IDLE: Duration = Duration::from_secs(3600);
/// Half of the usual limit on descriptors.
const MOST_PIDFDS: usize = 512;

/// A thread that watches the processes of one run.
pub struct Watch {
    run: Run,
    thread: Option<(PipeWriter, Receiver<HashMap<PathBuf, Endings>>)>,
}

#[derive(Clone)]
struct Run {
    out: PathBuf,
    id: String,
    host: String,
}

impl Watch {
    pub fn start(out: &Path, run_id: &str) -> Self {
        let run = Run {
            out: out.to_owned(),
            id: run_id.to_owned(),
            host: host_name(),
        };
        let start = |run: Run| {
            let (new_folders, (stop, stopper)) = (notifier(out)?, std::io::pipe().ok()?);
            let (sender, seen) = channel();
            // The kernel takes about 15 ms to close the notifier, so that comes after the answer.
            let answer = move || _ = sender.send(watch(&run, &new_folders, stop));
            std::thread::Builder::new().spawn(answer).ok()?;
            Some((stopper, seen))
        };
        // The thread inherits this, so it takes none of the program's signals.
        let mask = signals::block_all();
        let thread = start(run.clone());
        signals::set_mask(&mask);
        Self { run, thread }
    }

    /// Adds the end of the program, which had this process id, to each folder of the run.
    pub fn finish(self, program: Option<(u32, ExitStatus)>) {
        let seen = self.thread.and_then(|(stopper, seen)| {
            drop(stopper);
            seen.recv().ok()
        });
        let (seen, Some((pid, status))) = (seen.unwrap_or_default(), program) else {
            return;
        };
        for entry in self.run.out.read_dir().into_iter().flatten().flatten() {
            let folder = entry.path();
            let Some(meta) = read_meta(&folder).filter(|meta| meta.run_id == self.run.id) else {
                continue;
            };
            let mut endings = seen.get(&folder).copied().unwrap_or_default();
            endings.program = Some(status.into());
            if (meta.pid, meta.parent_pid, &meta.host) == (pid, std::process::id(), &self.run.host)
            {
                endings.own = endings.program;
                endings.ended_ns.get_or_insert_with(now_ns);
            }
            // The trace is whole without it, and the recorder has reported a full disk.
            _ = endings.write(&folder);
        }
    }
}

fn read_meta(folder: &Path) -> Option<Meta> {
    let path = Some(folder.join(META_FILE)).filter(|path| path.is_file())?;
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// Reports the names that this host makes in a folder.
fn notifier(folder: &Path) -> Option<File> {
    let folder = CString::new(folder.as_os_str().as_bytes()).ok()?;
    // SAFETY: the path is a C string, and the new descriptor has no other owner.
    unsafe {
        let descriptor = libc::inotify_init1(libc::IN_CLOEXEC | libc::IN_NONBLOCK);
        let file = (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?;
        (libc::inotify_add_watch(descriptor, folder.as_ptr(), libc::IN_CREATE) >= 0).then_some(file)
    }
}

fn new_folders(mut notifier: &File, out: &Path) -> Vec<PathBuf> {
    let (mut events, mut folders) = (Vec::new(), Vec::new());
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = notifier.read(&mut buffer) {
        events.extend(&buffer[..count]);
    }
    let mut rest = &events[..];
    while let Some((head, tail)) = rest.split_first_chunk::<16>() {
        let [_, kind, _, length] =
            [0, 1, 2, 3].map(|at| u32::from_ne_bytes(head.as_chunks().0[at]));
        let (name, tail) = tail.split_at(length as usize);
        if let (true, Ok(name)) = (kind & libc::IN_ISDIR != 0, CStr::from_bytes_until_nul(name)) {
            folders.push(out.join(OsStr::from_bytes(name.to_bytes())));
        }
        rest = tail;
    }
    folders
}

fn watch(run: &Run, notifier: &File, stop: PipeReader) -> HashMap<PathBuf, Endings> {
    let mut ended = HashMap::new();
    let mut workers: Vec<Worker> = Vec::new();
    let mut unread: Vec<(PathBuf, Instant)> = Vec::new();
    loop {
        let limit = match unread.last() {
            // A process may crash soon after it has made its folder.
            Some((_, made)) => (made.elapsed() / 4).min(TICK),
            None if workers.iter().any(|worker| worker.alarm().is_none()) => TICK,
            None => IDLE,
        };
        let alarms = workers.iter().filter_map(Worker::alarm).map(AsFd::as_fd);
        let all = [stop.as_fd(), notifier.as_fd()].into_iter().chain(alarms);
        let ready = signals::wait_for(&all.collect::<Vec<_>>(), limit);
        let (now, mut rang) = (now_ns(), ready[2..].iter());
        workers.retain_mut(|worker| {
            let is_quiet = worker.alarm().is_some() && rang.next() == Some(&false);
            let is_over = !is_quiet && worker.look(now);
            if is_over || (ready[0] && worker.endings.ended_ns.is_some()) {
                // Written now, for readers of a running job and in case we are killed.
                _ = worker.endings.write(&worker.folder);
                ended.insert(worker.folder.clone(), worker.endings);
            }
            !is_over
        });
        if ready[0] {
            return ended;
        }
        let made = new_folders(notifier, &run.out).into_iter();
        unread.extend(made.map(|folder| (folder, Instant::now())));
        unread.retain(|(folder, made)| {
            let Some(meta) = read_meta(folder) else {
                return made.elapsed() < META_WAIT;
            };
            if let (true, Some(&id)) = (meta.run_id == run.id, meta.lineage.first()) {
                workers.extend(Worker::new(folder, id, workers.len() < MOST_PIDFDS));
            }
            false
        });
    }
}

struct Worker {
    folder: PathBuf,
    id: ProcessId,
    pidfd: Option<OwnedFd>,
    endings: Endings,
}

impl Worker {
    /// Gives nothing if the process is gone already, or has that id only in another namespace.
    fn new(folder: &Path, id: ProcessId, with_pidfd: bool) -> Option<Self> {
        // SAFETY: it takes only numbers, and the new descriptor has no other owner.
        let open = || unsafe {
            let descriptor = libc::syscall(libc::SYS_pidfd_open, id.pid, 0) as i32;
            (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor))
        };
        let pidfd = with_pidfd.then(open).flatten();
        State::of(id.pid).filter(|state| state.since == id.since)?;
        Some(Self {
            folder: folder.to_owned(),
            id,
            pidfd,
            endings: Endings::default(),
        })
    }

    /// The descriptor that will tell of its end.
    fn alarm(&self) -> Option<&OwnedFd> {
        (self.pidfd.as_ref()).filter(|_| self.endings.ended_ns.is_none())
    }

    /// Tells whether there is no more to learn.
    fn look(&mut self, now_ns: u64) -> bool {
        let Ok(state) = State::read(self.id.pid) else {
            return true;
        };
        let state = state.filter(|state| state.since == self.id.since);
        if self.pidfd.is_none() && state.as_ref().is_some_and(|state| !state.has_ended()) {
            return false;
        }
        self.endings.ended_ns.get_or_insert(now_ns);
        let failure = state.as_ref().and_then(State::failure);
        let status = failure.or_else(|| collected_status(self.pidfd.as_ref()?));
        self.endings.own = status.map(Ending::from);
        status.is_some() || state.is_none()
    }
}

/// The status of a process whose parent has collected it.
fn collected_status(pidfd: &OwnedFd) -> Option<ExitStatus> {
    const PIDFD_GET_INFO: libc::Ioctl = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u64 = 8;
    // The first version of `struct pidfd_info` starts with a mask, and ends with the status.
    let mut info = [PIDFD_INFO_EXIT, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: the request holds the array's size.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO, info.as_mut_ptr()) };
    (result == 0 && info[0] & PIDFD_INFO_EXIT != 0)
        .then(|| ExitStatus::from_raw((info[7] >> 32) as i32))
}
