//! The recorder's end of the socket: starts the helper, asks it, and survives its death.

use super::answer::answer;
use super::spawn;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use trace_format::capsule::Answer;
use trace_format::duration;

/// After this many losses in a row, no further helper is started.
const LOSSES: u32 = 3;
/// The helper limits each launch itself. This is for a driver that hangs in any other call.
const PATIENCE: Duration = Duration::from_secs(900);

/// This process and the file behind a descriptor. A forked child must not talk to its parent's
/// helper, and a program may close our descriptor and use its number for a file of its own.
type Identity = (u32, Option<(u64, u64)>);

fn identity(socket: &UnixStream) -> Identity {
    // SAFETY: zeros are a valid `stat`, and `fstat` accepts any number.
    let file = unsafe {
        let mut about: libc::stat = std::mem::zeroed();
        (libc::fstat(socket.as_raw_fd(), &mut about) == 0).then_some((about.st_dev, about.st_ino))
    };
    (std::process::id(), file)
}

/// A second driver in a helper process, which is started when it is first needed.
pub struct SecondDriver {
    helper: PathBuf,
    library: PathBuf,
    socket: Option<(Identity, UnixStream)>,
    losses: u32,
    place: fn(File) -> File,
}

impl SecondDriver {
    /// Takes the helper's executable and the driver's library. `place` moves the socket to another descriptor.
    pub fn new(helper: &Path, library: &Path, place: fn(File) -> File) -> Self {
        Self {
            helper: helper.to_owned(),
            library: library.to_owned(),
            socket: None,
            losses: 0,
            place,
        }
    }

    /// Whether helpers have been lost so often that asking is of no use.
    pub fn has_given_up(&self) -> bool {
        self.losses >= LOSSES
    }

    /// Has a capsule replayed. The path must be absolute. This changes `errno`.
    pub fn ask(&mut self, capsule: &Path) -> Answer {
        if self.has_given_up() {
            return Answer::default();
        }
        let (differs, mut remark) = match self.connect().map(|socket| exchange(socket, capsule)) {
            Ok(Ok(answer)) => {
                self.losses = 0;
                return answer;
            }
            Ok(Err(cause)) if cause.kind() == ErrorKind::WouldBlock => (
                Some(true),
                format!(
                    "differs: the second driver gave no answer in {}",
                    duration::format(PATIENCE.as_nanos() as u64)
                ),
            ),
            Ok(Err(_)) => (Some(true), "differs: the second driver crashed".into()),
            Err(cause) => (
                None,
                format!("cannot start {}: {cause}", self.helper.display()),
            ),
        };
        self.socket = None;
        self.losses += 1;
        if self.has_given_up() {
            remark += "; no more launches are repeated";
        }
        answer(differs, [remark])
    }

    fn connect(&mut self) -> io::Result<&UnixStream> {
        let kept = match self.socket.take() {
            Some((known, socket)) if known == identity(&socket) => socket,
            foreign => {
                // It is not ours to close.
                std::mem::forget(foreign);
                let (ours, theirs) = UnixStream::pair()?;
                let ours = (self.place)(OwnedFd::from(ours).into());
                let ours = UnixStream::from(OwnedFd::from(ours));
                let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
                spawn::detached(
                    &text(&self.helper)?,
                    &text(&self.library)?,
                    theirs.as_raw_fd(),
                )?;
                ours.set_read_timeout(Some(PATIENCE))?;
                ours
            }
        };
        Ok(&self.socket.insert((identity(&kept), kept)).1)
    }
}

fn exchange(socket: &UnixStream, capsule: &Path) -> io::Result<Answer> {
    let request = [capsule.as_os_str().as_bytes(), b"\0"].concat();
    let mut rest = &request[..];
    while !rest.is_empty() {
        // SAFETY: the length is the slice's. A dead helper must not raise SIGPIPE in the program.
        let sent = unsafe {
            libc::send(
                socket.as_raw_fd(),
                rest.as_ptr().cast(),
                rest.len(),
                libc::MSG_NOSIGNAL,
            )
        };
        match usize::try_from(sent).map_err(|_| io::Error::last_os_error()) {
            Ok(sent) => rest = &rest[sent..],
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    let mut line = Vec::new();
    BufReader::new(socket).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
