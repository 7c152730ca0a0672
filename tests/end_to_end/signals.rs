//! A signal sent to `cutape run`, its group or its whole job acts as it would on the program alone.

use crate::harness::*;
use libc::{SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGXCPU};
use std::io::Write;
use std::time::{Duration, Instant};

/// The program of a scenario under `run`, once it is ready.
struct Job {
    running: Running,
    program: i32,
    run: i32,
}

impl Job {
    fn start(case: &Case) -> Self {
        let mut running = case.start(Mode::Run);
        let ready = running.wait_for("ready");
        let [program, run] = [0, 1].map(|at| ready.split(' ').nth(at).unwrap().parse().unwrap());
        Self {
            running,
            program,
            run,
        }
    }

    /// The program and the relay.
    fn children(&self) -> Vec<i32> {
        let all = names_in("/proc".as_ref()).into_iter();
        (all.filter_map(|name| name.parse().ok()))
            .filter(|&pid| stat(pid)[1] == self.run.to_string())
            .collect()
    }

    /// Ends the scenario `report` by a signal that is passed on after all others. Gives what it got.
    /// qemu lacks the highest two.
    fn signals_got(self) -> String {
        self.running.signal(libc::SIGRTMAX() - 3);
        let output = self.running.finish().exits(0).stdout;
        output.split_once("ready\n").unwrap().1.to_owned()
    }
}

fn kill(pid: i32, signal: i32) {
    // SAFETY: no pointer is involved, and the process is one that this test started.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

/// The fields of `/proc/PID/stat` after the name: the state, the parent and so on.
fn stat(pid: i32) -> Vec<String> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or(") Z 0".into());
    let fields = text.rsplit(')').next().unwrap().split_whitespace();
    fields.map(str::to_owned).collect()
}

#[track_caller]
fn wait_for_state(pid: i32, state: &str) {
    let start = Instant::now();
    while stat(pid)[0] != state {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "{pid} never came to {state}"
        );
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn a_signal_to_the_group_arrives_once() {
    for signal in [SIGINT, SIGTERM, SIGUSR1, libc::SIGRTMIN()] {
        let job = Job::start(&Case::new("signals", "report"));
        job.running.signal_group(signal);
        assert_eq!(job.signals_got(), format!("[{signal}]"));
    }
}

#[test]
fn a_signal_to_every_process_of_the_job_arrives_once() {
    let job = Job::start(&Case::new("signals", "report"));
    for pid in [job.run].into_iter().chain(job.children()) {
        kill(pid, SIGTERM);
    }
    assert_eq!(job.signals_got(), format!("[{SIGTERM}]"));
}

/// A crowded machine can hold up any process for longer than the pauses in these attempts.
fn in_some_attempt(attempt: impl Fn(&Case, Job) -> String) {
    let once = format!("[{SIGTERM}]");
    let got = |_| {
        let case = Case::new("signals", "report");
        attempt(&case, Job::start(&case))
    };
    assert!((0..10).map(got).any(|got| got == once));
}

#[test]
fn a_signal_to_run_alone_arrives_before_a_kill_soon_after() {
    in_some_attempt(|case, job| {
        let script = format!("kill -TERM {0}; sleep 0.05; kill -KILL {0}", job.run);
        case.shell(&script).exits(0);
        let output = job.running.finish().stdout;
        output.split_once("ready\n").unwrap().1.to_owned()
    });
}

#[test]
fn a_busy_sender_that_is_slow_to_reach_every_process_is_heard_once() {
    in_some_attempt(|_, job| {
        let children = job.children();
        kill(job.run, SIGTERM);
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(40) {}
        children.into_iter().for_each(|pid| kill(pid, SIGTERM));
        job.signals_got()
    });
}

#[test]
fn a_signal_to_the_group_reaches_a_program_that_tried_to_lead_it() {
    let job = Job::start(&Case::new("signals", "report").arg("leave"));
    job.running.signal_group(SIGTERM);
    assert_eq!(job.signals_got(), format!("[{SIGTERM}]"));
}

#[test]
fn any_signal_to_run_alone_is_passed_on_with_its_value() {
    let mut job = Job::start(&Case::new("signals", "report"));
    let mut expected = String::new();
    for signal in [
        SIGXCPU,
        libc::SIGWINCH,
        libc::SIGPIPE,
        libc::SIGABRT,
        SIGXCPU,
    ] {
        job.running.signal(signal);
        expected += &format!("[{signal}]");
        job.running.wait_for(&expected);
    }
    for value in [7, 8] {
        let sival_ptr = std::ptr::without_provenance_mut(value);
        // SAFETY: the pointer is only a number, and the process is our own child.
        unsafe { libc::sigqueue(job.run, libc::SIGRTMIN(), libc::sigval { sival_ptr }) };
        expected += &format!("[{} with {value}]", libc::SIGRTMIN());
    }
    assert_eq!(job.signals_got(), expected);
}

#[test]
fn killing_run_kills_the_program() {
    let job = Job::start(&Case::new("signals", "idle"));
    job.running.signal(SIGKILL);
    job.running.finish().exits(-SIGKILL);
    wait_for_state(job.program, "Z");
}

#[test]
fn run_and_the_program_stop_and_continue_together() {
    let (run, program, group) = (0, 1, 2);
    for (stopped, signal, continued) in [
        (run, SIGSTOP, run),
        (run, SIGTSTP, run),
        (group, SIGTSTP, group),
        (group, SIGSTOP, group),
        (run, SIGSTOP, group),
        (program, SIGSTOP, program),
        (program, SIGSTOP, run),
    ] {
        // A job for each, since a SIGCONT that `run` is still passing on can undo the next stop.
        let job = Job::start(&Case::new("signals", "idle"));
        let ids = [job.run, job.program, -job.run];
        kill(ids[stopped], signal);
        wait_for_state(job.run, "T");
        wait_for_state(job.program, "T");
        kill(ids[continued], SIGCONT);
        wait_for_state(job.run, "S");
        wait_for_state(job.program, "S");
        job.running.signal(SIGTERM);
        job.running.finish().exits(128 + SIGTERM);
    }
}

#[test]
fn the_program_inherits_the_ignored_and_blocked_signals() {
    let case = Case::empty();
    for settings in ["", "--ignore-signal=PIPE,HUP,CHLD --block-signal=USR1"] {
        let show = |run: &str| {
            let script = format!("env {settings} {run} grep -E 'Sig(Ign|Blk)' /proc/self/status");
            case.shell(&script).exits(0).stdout
        };
        assert_eq!(show("\"$CUTAPE\" run --"), show(""));
    }
}

#[test]
fn ctrl_c_on_a_terminal_also_stops_the_script_around_run() {
    let case = Case::empty();
    let program = build::program("signals");
    let script = format!("{:?} run -- {program:?} idle; echo went on", *build::CUTAPE);
    let mut terminal = case.tool("script");
    terminal
        .args(["-qec", &script, "/dev/null"])
        .env("SHELL", "/bin/bash");
    let mut running = Running::start(&mut terminal);
    running.wait_for("ready");
    running.stdin.as_ref().unwrap().write_all(b"\x03").unwrap();
    let output = running.finish().stdout;
    assert_has!(output, "SIGINT");
    assert_lacks!(output, "went on");
}
