//! Runs the program, and stands in for it towards whoever started us.

use super::processes::State;
use super::relay::{Message, Relay};
use super::signals::{self, Arrivals, Signal};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// A thread that a driver started here may take SIGCHLD, so we look at the program this often.
const PATIENCE: Duration = Duration::from_millis(200);
/// `timeout` signals us and then the group. In this time the two become one, as for a program.
const MERGING: Duration = Duration::from_micros(500);

/// What we inherited for SIGPIPE. Rust's runtime replaces it before `main`.
static ON_BROKEN_PIPE: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: ignoring a signal runs no code.
        let inherited = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        ON_BROKEN_PIPE.store(inherited, Ordering::Relaxed);
    }
    note
};

/// Waits for the program's end. It inherits stdin, stdout, stderr and the signal settings.
pub fn run(program: &mut Command) -> io::Result<ExitStatus> {
    run_with_id(program).map(|(_, status)| status)
}

/// The same, and also gives the process id that the program had.
pub fn run_with_id(program: &mut Command) -> io::Result<(u32, ExitStatus)> {
    let arrivals = Arrivals::open()?;
    let inherited = signals::block_all();
    let own_id = std::process::id();
    let mut relay = Relay::start(program);
    let introduce = relay.introduction();
    // SAFETY: between fork and exec only plain system calls are made.
    unsafe {
        // Were it ignored, the program's exit status would be thrown away.
        let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        program.pre_exec(move || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if std::os::unix::process::parent_id() != own_id {
                libc::raise(libc::SIGKILL);
            }
            introduce();
            // This drops the SIGPIPE of a relay that is gone.
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            libc::signal(libc::SIGCHLD, on_child);
            libc::signal(libc::SIGPIPE, ON_BROKEN_PIPE.load(Ordering::Relaxed));
            signals::set_mask(&inherited);
            Ok(())
        });
    }
    // Whoever these were sent to, the program was not there to get them.
    let early = arrivals.take();
    let ended = program.spawn().and_then(|mut child| {
        for signal in early.iter().filter(|signal| is_for(&child, signal)) {
            signals::send(child.id(), signal.number, signal.value);
        }
        Ok((child.id(), follow(&mut child, &arrivals, &mut relay)?))
    });
    relay.finish();
    // A signal that came with the one that ended the program must not cost the closing lines.
    arrivals.take();
    signals::set_mask(&inherited);
    ended
}

fn is_for(child: &Child, signal: &Signal) -> bool {
    let is_ours = match signal.number {
        libc::SIGCHLD => true,
        libc::SIGPIPE => signal.sender == std::process::id(),
        _ => false,
    };
    !is_ours && signal.sender != child.id()
}

fn follow(child: &mut Child, arrivals: &Arrivals, relay: &mut Relay) -> io::Result<ExitStatus> {
    let is_ctrl_c = |signal: &Signal| signal.number == libc::SIGINT && signal.is_from_kernel;
    let mut saw_ctrl_c = false;
    loop {
        signals::wait_for(&[arrivals.as_fd()], PATIENCE);
        std::thread::sleep(MERGING);
        let status = child.try_wait()?;
        let arrived = arrivals.take();
        saw_ctrl_c |= arrived.iter().any(is_ctrl_c);
        if let Some(status) = status {
            if saw_ctrl_c && status.signal() == Some(libc::SIGINT) {
                end_by_ctrl_c();
            }
            return Ok(status);
        }
        for signal in arrived.into_iter().filter(|signal| is_for(child, signal)) {
            pass_on(signal, child.id(), relay);
        }
        // A shell takes back the terminal when the process that it started stops.
        if let Some(number) = newly_stopped_by(child) {
            relay.tell(Message::Stopping);
            signals::suffer(number);
            relay.tell(Message::Resumed);
        }
    }
}

fn pass_on(signal: Signal, program: u32, relay: &mut Relay) {
    if Some(signal.sender) == relay.id() {
        return;
    }
    // A program that is still stopped has not had it. Waiting would have us stop again.
    if signal.number == libc::SIGCONT && State::of(program).is_some_and(|it| it.is_stopped()) {
        signals::send(program, libc::SIGCONT, None);
        relay.tell(Message::Continued);
    } else if !relay.tell(Message::Got(signal)) {
        signals::send(program, signal.number, signal.value);
    }
}

fn newly_stopped_by(child: &Child) -> Option<i32> {
    // SAFETY: zeros are a valid `siginfo_t`, and `waitid` fills in these fields if it has news.
    unsafe {
        let mut about: libc::siginfo_t = std::mem::zeroed();
        let flags = libc::WSTOPPED | libc::WNOHANG;
        libc::waitid(libc::P_PID, child.id(), &mut about, flags);
        (about.si_pid() != 0 && about.si_code == libc::CLD_STOPPED).then(|| about.si_status())
    }
}

/// A shell stops its script after Ctrl+C only if the command died by it. So we do, after our last line.
fn end_by_ctrl_c() {
    extern "C" fn die() {
        signals::suffer(libc::SIGINT);
    }
    // SAFETY: the function is in the executable.
    unsafe { libc::atexit(die) };
}
