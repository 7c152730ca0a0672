//! A small process beside the program, which passes on the signals that only its parent got.
//!
//! A signal does not say whether it was sent to one process, to a group or to every process of a
//! job. But if the relay got it too, then so did the program. The relay also acts on the two signals
//! that its parent cannot catch, SIGSTOP and SIGKILL.

use super::processes::{self, State};
use super::signals::{self, Arrivals, Signal};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Its name lacks "cutape", and its arguments are the program's. So a pattern for `pkill` matches it
/// along with its parent only if it matches the program too.
const NAME: &std::ffi::CStr = c"signal-relay";
/// How long a sender may take to get from the parent to the relay, when it runs `kill` for each process.
const GRACE: Duration = Duration::from_millis(10);
/// The same for a sender that is still busy, and may have lost the processor between the two.
const GRACE_WHILE_BUSY: Duration = Duration::from_millis(100);
/// How often the relay looks whether that sender has come to rest.
const SENDER_TICK: Duration = Duration::from_millis(2);
/// How long the parent may take to report a signal that the relay got.
const MEMORY: Duration = Duration::from_millis(500);
/// How often the relay looks whether its parent is stopped.
const TICK: Duration = Duration::from_millis(50);
const MESSAGE_BYTES: usize = 128;

/// What the parent tells the relay.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The program has this process id.
    Started(u32),
    Got(Signal),
    /// It got SIGCONT, and has continued the program.
    Continued,
    /// It is about to stop, because the program has.
    Stopping,
    Resumed,
    Ended,
}

/// The parent's hold on the relay. The program runs even if there is none.
pub struct Relay(Option<Child>);

impl Relay {
    /// The calling thread must have all signals blocked, which the relay inherits.
    pub fn start(program: &Command) -> Self {
        let mut relay = Command::new("/proc/self/exe");
        (relay.arg0(&*NAME.to_string_lossy()))
            .arg(program.get_program())
            .args(program.get_args());
        (relay.stdin(Stdio::piped()).stdout(Stdio::null())).stderr(Stdio::null());
        Self(relay.spawn().ok())
    }

    pub fn id(&self) -> Option<u32> {
        self.0.as_ref().map(Child::id)
    }

    /// Tells whether the relay is there to hear it.
    pub fn tell(&mut self, message: Message) -> bool {
        let pipe = self.0.as_mut().and_then(|relay| relay.stdin.as_mut());
        pipe.is_some_and(|pipe| send(pipe, &message))
    }

    /// Gives what the program's process calls before its `exec`, to tell the relay its id. The
    /// parent could be stopped before it had done so. The call allocates nothing.
    pub fn introduction(&self) -> impl Fn() + use<> {
        let pipe = self.0.as_ref().and_then(|relay| relay.stdin.as_ref());
        let pipe = pipe.and_then(|pipe| pipe.as_fd().try_clone_to_owned().ok());
        let pipe = pipe.map(File::from);
        move || {
            if let Some(mut pipe) = pipe.as_ref() {
                send(&mut pipe, &Message::Started(std::process::id()));
            }
        }
    }

    pub fn finish(mut self) {
        self.tell(Message::Ended);
        if let Some(mut relay) = self.0 {
            signals::send(relay.id(), libc::SIGCONT, None);
            _ = relay.wait();
        }
    }
}

/// If this process was started as a relay, does that job and exits.
pub fn serve_if_asked() {
    let name = std::env::args_os().next().unwrap_or_default();
    if name.as_encoded_bytes() == NAME.to_bytes() {
        // SAFETY: the name is a C string.
        unsafe { libc::prctl(libc::PR_SET_NAME, NAME.as_ptr()) };
        std::process::exit(serve().is_err().into());
    }
}

fn send(pipe: &mut impl Write, message: &Message) -> bool {
    let mut bytes = [b' '; MESSAGE_BYTES];
    serde_json::to_writer(&mut bytes[..], message).is_ok() && pipe.write_all(&bytes).is_ok()
}

/// Gives `None` if the parent has died.
fn receive(mut pipe: &File) -> Option<Message> {
    let mut bytes = [0; MESSAGE_BYTES];
    pipe.read_exact(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}

fn serve() -> io::Result<()> {
    let arrivals = Arrivals::open()?;
    let pipe = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Some(Message::Started(program)) = receive(&pipe) else {
        return Ok(());
    };
    let mut job = Job::new(program);
    loop {
        signals::wait_for(&[pipe.as_fd(), arrivals.as_fd()], job.time_to_wait());
        // Before the signals are taken, so that all which a resting sender has sent are among them.
        job.note_what_is_due();
        let shares_signals = job.follow_program_out_of_group();
        for signal in arrivals.take() {
            if shares_signals && signal.sender != program {
                job.also_got(signal.number);
            }
        }
        // Read before the messages, which explain a stop that the parent chose.
        let parent_is_stopped = State::of(job.parent).is_some_and(|parent| parent.is_stopped());
        let mut is_news = false;
        while signals::wait_for(&[pipe.as_fd()], Duration::ZERO)[0] {
            is_news = true;
            match receive(&pipe) {
                Some(Message::Got(signal)) => job.parent_got(signal),
                Some(Message::Continued) => job.continued(),
                Some(Message::Stopping) => job.parent_follows_program = true,
                Some(Message::Resumed) => job.parent_follows_program = false,
                Some(Message::Started(_) | Message::Ended) => return Ok(()),
                None => {
                    job.send(libc::SIGKILL, None);
                    return Ok(());
                }
            }
        }
        if parent_is_stopped && !is_news {
            job.keep_stops_in_step();
        }
        job.pass_on_what_is_due();
    }
}

/// A signal that so far only the parent got.
struct Waiting {
    signal: Signal,
    since: Instant,
    is_due: bool,
}

struct Job {
    parent: u32,
    program: u32,
    /// Tells the program from a later process with its id.
    program_since: Option<u64>,
    waiting: VecDeque<Waiting>,
    /// Signals that so far only the relay got.
    seen: Vec<(i32, Instant)>,
    parent_follows_program: bool,
    has_stopped_program: bool,
}

fn stops(number: i32) -> bool {
    matches!(number, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
}

impl Job {
    fn new(program: u32) -> Self {
        Self {
            parent: std::os::unix::process::parent_id(),
            program,
            program_since: State::of(program).map(|state| state.since),
            waiting: VecDeque::new(),
            seen: Vec::new(),
            parent_follows_program: false,
            has_stopped_program: false,
        }
    }

    fn program(&self) -> Option<State> {
        State::of(self.program).filter(|state| Some(state.since) == self.program_since)
    }

    fn send(&self, number: i32, value: Option<u64>) {
        if self.program().is_some() {
            signals::send(self.program, number, value);
        }
    }

    fn time_to_wait(&self) -> Duration {
        let left = |it: &Waiting| GRACE.saturating_sub(it.since.elapsed()).max(SENDER_TICK);
        self.waiting.front().map_or(TICK, left)
    }

    /// Untraced, the program would lead the group that its parent leads, and so could not leave it.
    /// If it has, that group's signals must be passed on. Tells whether nothing had to change.
    fn follow_program_out_of_group(&self) -> bool {
        // SAFETY: neither call takes a pointer.
        unsafe {
            let is_behind = libc::getpgrp() as u32 == self.parent
                && self.program().is_some_and(|it| it.group != self.parent);
            !is_behind || libc::setpgid(0, 0) != 0
        }
    }

    fn also_got(&mut self, number: i32) {
        match self
            .waiting
            .iter()
            .rposition(|it| it.signal.number == number)
        {
            Some(index) => _ = self.waiting.remove(index),
            None => self.seen.push((number, Instant::now())),
        }
    }

    fn parent_got(&mut self, signal: Signal) {
        let number = signal.number;
        if number == libc::SIGCONT {
            self.continued();
        } else if stops(number) {
            self.waiting.retain(|it| it.signal.number != libc::SIGCONT);
        }
        match self.seen.iter().position(|it| it.0 == number) {
            Some(index) => _ = self.seen.remove(index),
            None => self.waiting.push_back(Waiting {
                signal,
                since: Instant::now(),
                is_due: false,
            }),
        }
    }

    /// SIGCONT cancels the stops before it, one of which may have landed late.
    fn continued(&mut self) {
        self.waiting.retain(|it| !stops(it.signal.number));
        let is_stopped = self.program().is_some_and(|it| it.is_stopped());
        if std::mem::take(&mut self.has_stopped_program) && is_stopped {
            self.send(libc::SIGCONT, None);
        }
    }

    /// For when the parent is stopped.
    fn keep_stops_in_step(&mut self) {
        self.waiting.retain(|it| it.signal.number != libc::SIGCONT);
        // The parent will report these when it runs again.
        self.seen.iter_mut().for_each(|it| it.1 = Instant::now());
        let program = self.program().filter(|it| !it.has_ended());
        if program.as_ref().is_some_and(State::is_stopped) {
            return;
        }
        if self.parent_follows_program || program.is_none() {
            // Someone has continued or killed only the program.
            signals::send(self.parent, libc::SIGCONT, None);
        } else {
            self.has_stopped_program = true;
            self.send(libc::SIGSTOP, None);
        }
    }

    fn note_what_is_due(&mut self) {
        for it in &mut self.waiting {
            let waited = it.since.elapsed();
            it.is_due = waited >= GRACE_WHILE_BUSY
                || (waited >= GRACE && !processes::is_busy(it.signal.sender));
            if !it.is_due {
                break;
            }
        }
    }

    fn pass_on_what_is_due(&mut self) {
        self.seen.retain(|it| it.1.elapsed() < MEMORY);
        while let Some(&Waiting {
            signal,
            is_due: true,
            ..
        }) = self.waiting.front()
        {
            self.waiting.pop_front();
            self.send(signal.number, signal.value);
        }
    }
}
