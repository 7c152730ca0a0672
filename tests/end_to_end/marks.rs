//! Progress marks name the launches that were running at a fault or in a hang, from the first run.
//!
//! Slow launches earn more marks, so the default's tests assert only what holds at any speed.

use crate::harness::*;

/// Uses up the marks that a process starts with, on a library's kernel.
const HURRY: &str = "cublas_warm*2500 wait";
const ALL: &[&str] = &["--marks", "all"];

fn scripted(script: &str, flags: &[&str]) -> Case {
    Case::new("marks", "script").arg(script).flags(flags)
}

fn verdict(case: &Case, trace: &str) -> Value {
    only(json_lines(&case.cutape(&["why", trace, "--json"]).stdout))
}

/// Each as `KERNEL@FIRST*COUNT`.
fn suspects(verdict: &Value) -> Vec<String> {
    let line = |one: &Value| {
        let name = one["kernel"].as_str().unwrap();
        format!("{name}@{}*{}", one["launch"], one["launches"])
    };
    list(&verdict["suspects"]).iter().map(line).collect()
}

fn faulted(script: &str, flags: &[&str]) -> Case {
    let mut case = scripted(script, flags);
    case.outcome = case.play(Mode::Run).exits(1);
    case
}

#[track_caller]
fn at_fault(script: &str, flags: &[&str]) -> Vec<String> {
    let verdict = verdict(&faulted(script, flags), "trace");
    assert_eq!(verdict["kind"], "gpu-fault", "{verdict}");
    suspects(&verdict)
}

/// The launches and marks as the driver got them.
fn placed(script: &str, flags: &[&str]) -> String {
    let case = scripted(script, flags).driver("telling_marks");
    case.record().outcome.stdout
}

#[test]
fn a_short_program_has_its_fault_pinned_in_every_mode() {
    for mode in [Mode::Run, Mode::DropIn, Mode::DropInBinary] {
        let case = scripted("a*20 b*16 illegal a*30 illegal wait", &[]);
        case.play(mode).exits(1);
        let verdict = verdict(&case, "trace");
        assert_eq!(suspects(&verdict), ["illegal@1*1"], "{mode:?}");
        assert_has!(verdict["cause"], "no other launch was running");
        assert_has!(verdict["next"], "cutape check");
    }
}

#[test]
fn a_query_that_reports_the_fault_saves_the_marks_too() {
    assert_eq!(at_fault("a*3 asserting a*3 query", &[]), ["asserting@1*1"]);
}

#[test]
fn without_marks_all_launches_since_the_last_wait_are_suspects() {
    let script = "a wait a*20 illegal b*30 wait";
    let all = ["a@2*20", "illegal@1*1", "b@1*30"];
    assert_eq!(at_fault(script, &["--marks", "off"]), all);
    assert_eq!(placed("a*3", &["--marks", "off"]), "LLL");

    let refused = scripted(script, &[]).driver("telling_marks");
    let refused = refused.env("REFUSE_MEMORY", "1");
    let outcome = refused.play(Mode::Run).exits(1);
    assert_eq!(outcome.stdout.matches(['r', 'm']).collect::<String>(), "r");
    assert_eq!(suspects(&verdict(&refused, "trace")), all);
}

#[test]
fn a_librarys_fault_is_among_at_most_eight() {
    let mut seeded = Seeded(17);
    for _ in 0..6 {
        let (before, after) = (seeded.below(40), seeded.below(40));
        let script = format!("{HURRY} cublas_a*{before} cublas_illegal ^cublas_b*{after} wait");
        let verdict = verdict(&faulted(&script, &[]), "trace");
        let counts = column(list(&verdict["suspects"]), "launches");
        let count: u64 = counts.iter().filter_map(Value::as_u64).sum();
        assert!(count <= 8, "{script}: {verdict}");
        assert!(suspects(&verdict).contains(&"cublas_illegal@1*1".to_owned()));
    }
}

#[test]
fn own_kernels_and_all_marks_stay_exact_in_a_long_run() {
    let script = |kernel| format!("{HURRY} cublas_a*13 {kernel} cublas_a*21 wait");
    assert_eq!(at_fault(&script("illegal"), &[]), ["illegal@1*1"]);
    assert_eq!(
        at_fault(&script("cublas_illegal"), ALL),
        ["cublas_illegal@1*1"]
    );
}

#[test]
fn each_stream_has_only_what_was_running() {
    let script = "@1 done*3 @2 a spin_for_ever a record @3 follow b*2 @4 c illegal c wait";
    assert_eq!(at_fault(script, &[]), ["spin_for_ever@1*1", "illegal@1*1"]);
}

#[test]
fn a_stream_behind_an_event_has_not_started_even_between_marks() {
    let script = format!("{HURRY} @2 cublas_b wait @1 illegal record @2 follow cublas_b*3 wait");
    assert_eq!(at_fault(&script, &[]), ["illegal@1*1"]);
}

#[test]
fn a_new_stream_or_context_with_an_old_handle_has_marks_of_its_own() {
    let script = "@1 spin_for_ever renew a*5 illegal a wait";
    assert_eq!(at_fault(script, &[]), ["spin_for_ever@1*1", "illegal@1*1"]);
    assert_eq!(
        at_fault("a*3 context a*3 illegal a wait", &[]),
        ["illegal@1*1"]
    );
}

#[test]
fn more_streams_than_lanes_still_have_one_suspect_each() {
    let round: String = (1..150).map(|stream| format!("@{stream} a ")).collect();
    let script = format!("{round} wait @0 spin_for_ever b {round} @7 illegal b wait");
    let found = at_fault(&script, ALL);
    // Each idle stream's last launch has no mark after it.
    assert_eq!(found, ["spin_for_ever@1*1", "a@150*148", "illegal@1*1"]);
}

#[test]
fn no_mark_comes_between_a_primary_kernel_and_its_dependent() {
    assert_eq!(placed("a primary +b a", ALL), "mLmLLmLm");
    assert_eq!(placed("primary a", ALL), "mLmLm");
    // A library's code is not searched, so its first pair teaches the recorder.
    assert_eq!(placed("cublas_a +b cublas_a +b", ALL), "mLmLmLL");
    assert_eq!(
        at_fault("a primary +illegal a wait", ALL),
        ["primary@1*1", "illegal@1*1"]
    );
}

#[test]
fn no_mark_follows_a_launch_once_streams_may_share_a_queue() {
    assert_eq!(placed("@1 @2 @3 @4 @5 @6 a*2", ALL), "mLmLm");
    assert_eq!(placed("@1 @2 @3 @4 @5 @6 @7 a*2", ALL), "mLmL");
    let one_queue = scripted("a*2", ALL).driver("telling_marks");
    let one_queue = one_queue.env("CUDA_DEVICE_MAX_CONNECTIONS", "1");
    assert_eq!(one_queue.record().outcome.stdout, "mLmL");
}

#[test]
fn what_a_stream_has_waited_for_has_finished() {
    let joined = "@1 @2 @3 @4 @5 @6 @7 @8 aside*2 record @1 follow a";
    for rest in ["illegal a wait", "finish illegal a wait"] {
        assert_eq!(at_fault(&format!("{joined} {rest}"), &[]), ["illegal@1*1"]);
    }
}

#[test]
fn no_mark_goes_to_memory_that_a_reset_has_taken_away() {
    assert_eq!(placed("a reset a a", ALL), "mLmxLmLm");
}

#[test]
fn no_mark_goes_into_a_capture() {
    assert_eq!(placed("@1 a capture a*2 @2 a @1 end a", ALL), "mLmLLmLmmLm");
}

#[test]
fn marks_that_are_missing_or_damaged_only_widen_the_list() {
    let case = faulted("a*2 illegal a wait", &[]);
    let file = format!("trace/{}/marks.bin", only(case.processes()));
    let whole = std::fs::read(case.path(&file)).unwrap();
    for bytes in [
        &whole[..0],
        &whole[..16],
        &whole[..21],
        &[0; 4096],
        &[255; 4096],
    ] {
        case.write(&file, bytes);
        assert!(suspects(&verdict(&case, "trace")).contains(&"illegal@1*1".to_owned()));
    }
}

#[test]
fn bundles_keep_the_marks() {
    let case = faulted("a*9 illegal a wait", &[]);
    for (name, flags) in [("plain.zip", &[][..]), ("redacted.zip", &["--redact"])] {
        case.cutape(&[&["bundle", "trace", "--out", name], flags].concat())
            .exits(0);
        let found = suspects(&verdict(&case, name));
        assert!(only(found).ends_with("@1*1"), "{name}");
    }
}

#[test]
fn a_hung_kernel_is_named_live_and_after_sigkill() {
    let case = scripted("@1 a*3 @2 a*4 spin_for_ever b*5 wait", &[]);
    let mut running = case.start(Mode::DropInBinary);
    running.wait_for("waiting");
    let live = loop {
        match verdict(&case, "trace") {
            verdict if verdict["kind"] == "hang" => break verdict,
            _ => std::thread::sleep(std::time::Duration::from_millis(300)),
        }
    };
    assert_eq!(suspects(&live), ["spin_for_ever@1*1"]);
    running.signal_group(libc::SIGKILL);
    running.finish();
    assert_eq!(suspects(&verdict(&case, "trace")), ["spin_for_ever@1*1"]);
}

/// So many streams may share a queue, so no mark follows a launch.
const CROWDED: &str = "@1 @2 @3 @4 @5 @6 @7";

/// The first verdict on a stalled program that has this text.
fn stalled(script: &str, flags: &[&str], text: &str) -> Value {
    let case = scripted(script, flags);
    let mut running = case.start(Mode::Run);
    running.wait_for("waiting");
    let mut said = Value::Null;
    for _ in 0..200 {
        said = verdict(&case, "trace");
        if said.to_string().contains(text) {
            return said;
        }
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    panic!("why never said {text:?}: {said}");
}

#[test]
fn a_hang_in_a_streams_last_launch_shows_in_the_stream_that_waits_for_it() {
    let script = format!("{CROWDED} a spin_for_ever record @1 follow b wait");
    stalled(&script, &[], "The GPU has not got past spin_for_ever,");
}

#[test]
fn a_hang_in_a_last_graph_shows_in_its_flags() {
    let script = format!("{CROWDED} capture cublas_a*5 spin_for_ever cublas_b*20 replay sleep");
    let said = stalled(&script, &[], "The GPU has been in spin_for_ever for");
    assert_eq!(said["kind"], "hang");
}

#[test]
fn a_last_launch_whose_end_nothing_shows_is_named_in_a_note() {
    let text = "no wait or mark shows that spin_for_ever has finished";
    stalled(&format!("{CROWDED} a spin_for_ever sleep"), &[], text);
}

#[test]
fn a_hang_behind_a_pause_is_put_down_to_no_launch_of_a_window() {
    let script = "open a close spin_for_ever open b wait";
    let said = stalled(script, &["--from-profiler"], "launched outside the windows");
    assert_eq!(column(list(&said["streams"]), "busy"), [false]);
}

#[test]
fn sync_pins_no_fault_from_a_pause_on_the_next_launch() {
    let case = faulted("illegal open a wait", &["--from-profiler", "--sync"]);
    assert_lacks!(verdict(&case, "trace"), "this is the one");
}

#[test]
fn a_copy_between_a_suspect_and_its_mark_is_named_too() {
    let cause = |script| verdict(&faulted(script, &[]), "trace")["cause"].clone();
    assert_has!(
        cause("@1 a copy illegal a wait"),
        "illegal, or a copy or memset next to it,"
    );
    assert_lacks!(cause("@1 copy a illegal copy a wait"), "copy");
}

#[test]
fn damaged_marks_clear_nothing() {
    let case = faulted("a*3 illegal b wait", &[]);
    let path = case.path("trace/marks/marks.bin");
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[16..].fill(0);
    std::fs::write(path, bytes).unwrap();
    assert_eq!(
        suspects(&verdict(&case, "trace")),
        ["a@1*3", "illegal@1*1", "b@1*1"]
    );
}

#[test]
fn the_thread_that_copies_marks_ends_with_the_programs_last() {
    assert_eq!(scripted("a leave", &[]).record().summary()["launches"], 1);
}

#[test]
fn the_closing_lines_keep_the_programs_arguments_out_of_logs() {
    let case = faulted("a illegal wait", &["--marks", "off"]);
    assert_has!(case.outcome.stderr, "record the program again with `--sync");
    assert_lacks!(case.outcome.stderr, "a illegal wait");
}
