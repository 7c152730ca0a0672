//! `why` and `top` say which kernel each stream of a stalled job is in, and which rank is behind.

use crate::harness::*;
use std::io::Write;

fn alone(steps: &str) -> Case {
    let case = Case::new("stalled", "steps").driver("gated");
    steps.split(' ').fold(case, Case::arg)
}

/// The ranks start together, from one shell.
fn job(ranks: &[&str]) -> Case {
    let start = |(rank, steps)| format!("RANK={rank} \"$0\" steps {steps} & ");
    let script = ranks.iter().enumerate().map(start).collect::<String>() + "wait";
    let case = Case::empty().driver("gated").arg("sh").arg("-c");
    case.arg(script).arg(build::program("stalled"))
}

impl Case {
    /// Asks a command again and again, until its lines of JSON are as wanted.
    #[track_caller]
    fn ask_until(&self, command: &str, is_wanted: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let mut lines = Vec::new();
        for _ in 0..400 {
            lines = json_lines(&self.cutape(&[command, "trace", "--json"]).stdout);
            if !lines.is_empty() && is_wanted(&lines) {
                return lines;
            }
            std::thread::sleep(std::time::Duration::from_millis(250));
        }
        panic!("{command} never said what was wanted: {lines:?}");
    }

    #[track_caller]
    fn hang(&self) -> Value {
        only(self.ask_until("why", |said| said[0]["kind"] == "hang"))
    }

    /// The verdict once every rank has taken its steps, which make so many launches.
    #[track_caller]
    fn hang_of_ranks(&self, launches: &[u64]) -> Value {
        self.ask_until("top", |rows| column(rows, "launches") == launches);
        self.hang()
    }
}

#[test]
fn a_running_hang_has_its_kernel_its_arguments_and_what_waits_behind_it() {
    let case = alone("step:1 step:2 step:13 tail:1 step:4 wait");
    let _program = case.start(Mode::Run);
    let said = case.hang();
    let stream = only(list(&said["streams"]));
    let running = only(list(&stream["running"]));
    assert_eq!(
        (&running["kernel"], &running["launch"]),
        (&json!("step"), &json!(3))
    );
    assert_eq!(running["call"], case.calls_of("cuLaunchKernel")[2]["id"]);
    assert_eq!(column(list(&stream["next"]), "kernel"), ["tail", "step"]);
    assert!(stream["still_ns"].as_u64().unwrap() >= 2_000_000_000);
    assert_has!(
        case.cutape(&["why", "trace"]).exits(1).stdout,
        "has been in cuCtxSynchronize",
        "The default stream has been in step for ",
        "its launch 3",
        "grid 2, block 64",
        "turn = 13",
        "behind it: 2 launches (tail, step)"
    );
}

const HANGING_GRAPH: &str =
    "stream capture step:1 spin_for_ever:7 tail:1 step:2 graph exchange:1 wait";

#[test]
fn a_hang_in_a_graph_too_small_for_marks_lists_its_kernels() {
    let case = alone(HANGING_GRAPH);
    let _program = case.start(Mode::Run);
    let said = case.hang();
    let running = list(&only(list(&said["streams"]))["running"]);
    assert_eq!(column(running, "node"), [1, 2, 3, 4]);
    assert_has!(running[1]["lines"], "spin_for_ever", "turn = 7");
}

#[test]
fn a_hang_inside_a_graph_has_its_node_and_what_follows_it() {
    let case = alone(HANGING_GRAPH).flags(&["--marks", "all"]);
    let _program = case.start(Mode::Run);
    let said = case.hang();
    let stream = only(list(&said["streams"]));
    assert_eq!(only(list(&stream["running"]))["node"], 2);
    assert_has!(
        case.cutape(&["why", "trace"]).exits(1).stdout,
        "has been in spin_for_ever for ",
        "turn = 7",
        "after it in its graph: 2 kernels (tail, step)",
        "behind it: 1 launch (exchange)"
    );
}

#[test]
fn a_faults_only_suspect_has_its_arguments() {
    let case = alone("illegal:5 step:6 wait");
    let closing = case.play(Mode::Run).exits(99).stderr;
    assert_has!(closing, "The launch of illegal, its launch 1:", "turn = 5");
}

#[test]
fn each_stream_is_named_even_if_no_thread_waits() {
    let case = alone("stream step:13 stream tail:1 exchange:13 stream tail:2 sleep");
    let _program = case.start(Mode::Run);
    let said = case.hang();
    assert_has!(said["title"], "The GPU has been in step for ");
    let kernel = |stream: &Value| stream["running"][0]["kernel"].clone();
    assert_eq!(
        Vec::from_iter(list(&said["streams"]).iter().map(kernel)),
        ["step", "exchange"]
    );
}

test_each!(a_killed_hang_keeps_its_kernel:
    waiting_under_run(Mode::Run, "wait"),
    sleeping_under_run(Mode::Run, "sleep"),
    waiting_as_a_drop_in(Mode::DropInBinary, "wait"),
    sleeping_as_a_drop_in(Mode::DropInBinary, "sleep"),
);

fn a_killed_hang_keeps_its_kernel(_: &str, mode: Mode, last_step: &str) {
    let case = alone("step:1 exchange:13 tail:1").arg(last_step);
    let program = case.start(mode);
    let is_long = |said: &Value| said["streams"][0]["still_ns"].as_u64() > Some(2_500_000_000);
    case.ask_until("why", |said| is_long(&said[0]));
    let pid = case.meta("stalled")["pid"].as_i64().unwrap();
    case.shell(&format!("kill -KILL {pid}")).exits(0);
    program.finish();
    let text = case.cutape(&["why", "trace"]).exits(1).stdout;
    assert_has!(
        text,
        "had been in exchange for ",
        "turn = 13",
        "behind it: 1 launch (tail)"
    );
    assert_eq!(case.hang()["suspects"][0]["kernel"], "exchange");
}

#[test]
fn without_marks_no_kernel_is_said_to_be_running() {
    let case = alone("step:1 exchange:13 wait").flags(&["--marks", "off"]);
    let _program = case.start(Mode::Run);
    assert_eq!(case.hang()["streams"][0]["busy"], false);
    let text = case.cutape(&["why", "trace"]).exits(1).stdout;
    assert_has!(text, "may still be in one of these 2 launches", "turn = 13");
}

test_each!(the_rank_that_is_behind_is_named:
    spinning_while_another_waits_on_the_host(
        &["tail:1 tail:1 step:1 step:2 wait sleep", "step:1 step:13 wait"], 1, "got past the launch"),
    spinning_after_more_launches_than_the_others(
        &["tail:1 tail:1 tail:1 step:13 wait", "step:1 wait sleep"], 0, "got past the launch"),
    spinning_in_a_kernel_that_only_it_launches(
        &["step:1 wait sleep", "step:1 exchange:13 wait"], 1, "fewer launches"),
    spinning_while_others_are_in_a_collective(
        &["ncclDevKernel_AllReduce:13 wait", "step:1 step:13 sleep", "ncclDevKernel_AllReduce:13 poll"],
        1, "waits for every rank"),
    silent_while_another_is_in_a_collective(
        &["step:1 step:2 wait sleep", "ncclDevKernel_AllReduce:13 wait"], 0, "waits for every rank"),
    silent_while_another_is_in_a_kernel(
        &["exchange:1 exchange:13 wait", "tail:1 tail:1 exchange:1 wait sleep"], 1, "not made the launch"),
    silent_while_others_wait_on_the_host(
        &["step:1 step:2 wait sleep", "step:1 step:2 wait sleep", "step:1 wait sleep"], 2, "fewer launches"),
);

fn the_rank_that_is_behind_is_named(_: &str, ranks: &[&str], behind: u32, reason: &str) {
    let case = job(ranks);
    let program = case.start(Mode::Run);
    let launches = Vec::from_iter(ranks.iter().map(|steps| steps.matches(':').count() as u64));
    let live = case.hang_of_ranks(&launches);
    program.signal_group(libc::SIGTERM);
    program.finish();
    case.ask_until("top", |rows| rows.iter().all(|row| row["running"] == false));
    for said in [live, case.hang()] {
        assert_eq!(said["rank"], behind, "{said}");
        assert_has!(said["cause"], "This rank is behind", reason);
        let standings = list(&said["ranks"]);
        assert_eq!(standings.len(), ranks.len(), "{said}");
        let is_behind = |one: &&Value| one["behind"] == true;
        assert_eq!(only(standings.iter().filter(is_behind))["rank"], behind);
    }
}

#[test]
fn the_text_says_where_each_rank_is() {
    let case = job(&[
        "step:1 ncclDevKernel_AllReduce:13 wait",
        "step:1 wait sleep",
    ]);
    let _program = case.start(Mode::Run);
    assert_has!(
        case.hang_of_ranks(&[2, 1])["title"],
        "has made no call for "
    );
    assert_has!(
        case.cutape(&["why", "trace"]).exits(1).stdout,
        ", behind: 1 launch; has made no call for ",
        ": 2 launches; has been in cuCtxSynchronize for ",
        ", and its GPU is in ncclDevKernel_AllReduce"
    );
}

#[test]
fn ranks_at_the_same_place_are_not_blamed() {
    let case = job(&["step:1 exchange:13 wait"; 2]);
    let _program = case.start(Mode::Run);
    let said = case.hang_of_ranks(&[2, 2]);
    assert_eq!(column(list(&said["ranks"]), "behind"), [false; 2]);
}

#[test]
fn a_silent_rank_is_only_mentioned_while_another_works_or_all_rest() {
    for ranks in [
        ["step:1 step:2 go-on", "step:1 wait sleep"],
        ["step:1 wait sleep", "step:1 wait sleep"],
        ["step:1 tail:1 wait sleep", "step:1 wait sleep"],
    ] {
        let case = job(&ranks);
        let _program = case.start(Mode::Run);
        let is_silent =
            |one: &Value| one["rank"] == 1 && one["silent_ns"].as_u64() > Some(3_000_000_000);
        let has_it = |said: &[Value]| {
            said[0]["ranks"]
                .as_array()
                .is_some_and(|all| all.iter().any(is_silent))
        };
        assert_eq!(
            only(case.ask_until("why", has_it))["kind"],
            "ok",
            "{ranks:?}"
        );
    }
}

#[test]
fn top_has_a_row_for_each_rank_and_prints_once_into_a_pipe() {
    let case = job(&[
        "step:1 exchange:13 tail:1 wait",
        "step:1 grow wait sleep",
        "step:13 poll",
    ]);
    let _program = case.start(Mode::Run);
    let is_still = |row: &Value| row["for_ns"].as_u64() > Some(2_200_000_000);
    let rows = case.ask_until("top", |rows| {
        column(rows, "launches") == [3, 1, 1] && rows.iter().all(is_still)
    });
    assert_eq!(column(&rows, "rank"), [0, 1, 2]);
    assert_eq!(column(&rows, "memory_bytes"), [3 << 20, 8 << 20, 3 << 20]);
    assert_eq!(column(&rows, "launches_per_second"), [0.0; 3]);
    assert_eq!(column(&rows, "waiting"), [1, 0, 0]);
    let text = case.cutape(&["top", "trace"]).exits(0).stdout;
    let lines = Vec::from_iter(text.trim().lines());
    assert_eq!(lines.len(), 4, "{text}");
    assert_has!(lines[1], "in cuCtxSynchronize for ", "in exchange for ");
    assert_has!(lines[2], "8.0 MiB", "no call for ");
    assert_has!(lines[3], "polls cuEventQuery for ", "in step for ");
    assert_lacks!(text, "\x1b");
}

#[test]
fn top_follows_a_job_to_its_end_and_counts_each_launch_once() {
    let case = alone("step:1 step:2 read step:3 grow step:4 step:5 wait");
    let mut program = case.start(Mode::Run);
    program.wait_for("reading");
    let mut top = Running::start(
        case.tool(&*build::CUTAPE)
            .args(["top", "trace", "--follow", "--json"]),
    );
    top.wait_for("\"launches\":2,");
    writeln!(program.stdin.as_ref().unwrap()).unwrap();
    program.finish().exits(0);
    let rows = json_lines(&top.finish().exits(0).stdout);
    let last = rows.last().unwrap();
    assert_eq!(
        (&last["launches"], &last["running"]),
        (&json!(5), &json!(false))
    );
    assert_eq!(last["memory_bytes"], 8 << 20);
}
