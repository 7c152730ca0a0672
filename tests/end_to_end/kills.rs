//! What a trace holds after a crash or a kill, and while a call is stuck.

use crate::harness::*;

fn dies_while_loading(how: &str, signal: i32) {
    for mode in [Mode::Run, Mode::DropIn] {
        let case = Case::new("processes", "die_loading")
            .arg(how)
            .driver("faulty");
        let outcome = case.play(mode).exits(if mode == Mode::Run {
            128 + signal
        } else {
            -signal
        });
        let calls = case.calls();
        assert_counts(&marks(&calls), 1..=100);
        let last = calls.last().unwrap();
        assert_eq!(
            json!([last["function"], last["status"]]),
            json!(["cuModuleLoadData", null])
        );
        assert_eq!(
            only(list(&case.summary()["unfinished"]))["function"],
            "cuModuleLoadData"
        );

        let text = format!("// {how}\n.version 8.0\n.target sm_80\n");
        assert_eq!(case.extract("trace").last().unwrap().1, text.as_bytes());
        if mode == Mode::Run {
            assert_has!(outcome.stderr, "cuModuleLoadData", "SIG");
        } else {
            assert_eq!(case.read("trace/processes/module_0001_01.ptx"), text);
            assert_eq!(
                case.read("trace/processes/log.txt").matches(MARK).count(),
                100
            );
        }
    }
}

test_each!(dies_while_loading: crash(libc::SIGSEGV), kill(libc::SIGKILL));

/// The recorder saves an image, or asks about a kernel, before it can write the call's whole record.
fn killed_in_our_work(variable: &str, scenario: &str, function: &str) {
    // Under a driver's name, `run` would put the recorder in its place.
    let shim = std::fs::read(build::driver("interrupting")).unwrap();
    for (mode, code) in [
        (Mode::Run, 128 + libc::SIGKILL),
        (Mode::DropIn, -libc::SIGKILL),
    ] {
        let case = Case::new("launches", scenario).driver("faulty");
        let case = case.file("shim.so", &shim).env("LD_PRELOAD", "./shim.so");
        let case = case.env(variable, "1");
        case.play(mode).exits(code);
        let summary = case.summary();
        assert_eq!(only(list(&summary["unfinished"]))["function"], function);
        assert_eq!(summary["launches"], 0);
        assert_eq!(case.call(function)["status"], Value::Null);
        (case.cutape(&["bundle", "trace", "--redact", "--out", "b.zip"])).exits(0);
        for trace in ["trace", "b.zip"] {
            let said = case.cutape(&["why", trace]).stdout;
            assert_has!(said, function, "not yet passed to the driver");
            assert_lacks!(said, "No CUDA call", "Suspects");
        }
        case.cutape(&["extract", "trace", "--out", "out"]).exits(0);
    }
}

#[test]
fn a_load_is_under_way_while_its_image_is_saved() {
    killed_in_our_work("KILL_WHILE_SAVING", "plain", "cuModuleLoadData");
}

#[test]
fn a_call_is_under_way_while_its_kernel_is_asked_about() {
    killed_in_our_work("KILL_WHEN_ASKED", "plain", "cuLaunchKernel");
    killed_in_our_work("KILL_WHEN_ASKED", "ex", "cuLaunchKernelEx");
    killed_in_our_work("KILL_WHEN_ASKED", "node_v2", "cuGraphAddKernelNode_v2");
}

#[test]
fn a_replay_leaves_out_a_launch_that_the_driver_never_got() {
    let case = Case::new("launches", "killed_at_the_second_kernel");
    let case = case.driver("faulty").flags(&["--replayable"]);
    case.play(Mode::Run).exits(128 + libc::SIGKILL);
    let driver = build::driver("simulated");
    let said = case.cutape(&["replay", "trace", "--driver", driver.to_str().unwrap()]);
    assert_has!(said.all(), "kernel launches: 1");
    assert_lacks!(said.all(), "differs", "cuLaunchKernel");
}

#[test]
fn a_launch_that_has_failed_in_a_pause_is_not_said_to_await_the_driver() {
    let case = Case::new("launches", "refused").driver("faulty");
    let case = case.flags(&["--from-profiler"]).env("KILL_WHEN_ASKED", "1");
    case.play(Mode::Run).exits(128 + libc::SIGKILL);
    assert_lacks!(case.show(), "not yet passed");
}

#[test]
fn a_stuck_call_blocks_no_other_and_shows_in_a_live_or_killed_job() {
    let case = Case::new("processes", "stuck").arg("100").driver("faulty");
    let mut program = case.start(Mode::DropIn);
    let output = program.wait_for("blocked in the driver");
    let tid: u64 = output.split_whitespace().nth(2).unwrap().parse().unwrap();
    program.stdin = None;
    program.wait_for("went on");

    let assert_stuck = || {
        let summary = case.summary();
        let stuck = only(list(&summary["unfinished"]));
        assert_eq!(
            json!([stuck["tid"], stuck["function"]]),
            json!([tid, "cuEventSynchronize"])
        );
        assert_eq!(count_in(&summary, MARK), 100);
        assert_has!(
            case.cutape(&["summary", "trace"]).exits(0).stdout,
            &tid.to_string()
        );
    };
    assert_stuck();
    program.signal(libc::SIGKILL);
    program.finish().exits(-libc::SIGKILL);
    assert_stuck();
    assert_has!(case.cutape(&["summary", "trace"]).stdout, "ended in");
}

#[test]
fn a_process_of_another_host_has_ended_only_if_its_trace_says_so() {
    let case = Case::new("processes", "stuck").arg("1").driver("faulty");
    let mut program = case.start(Mode::DropIn);
    program.wait_for("blocked in the driver");
    program.stdin = None;
    program.wait_for("went on");
    let mut meta: Value = serde_json::from_str(&case.read("trace/processes/meta.json")).unwrap();
    meta["host"] = json!("another-host");
    case.write("trace/processes/meta.json", meta.to_string());
    let said = || {
        case.cutape(&["report", "trace", "--out", "page.html"]);
        let page = case.read("page.html");
        std::fs::remove_file(case.path("page.html")).unwrap();
        let summary = case.cutape(&["summary", "trace"]).exits(0).stdout;
        (summary, page, case.cutape(&["check", "trace"]).stderr)
    };

    let (summary, page, check) = said();
    assert_eq!(case.summary()["end_unknown"], true);
    assert_has!(summary, "was last seen in");
    assert_has!(page, "was last seen in cuEventSynchronize");
    assert_has!(check, "may yet free");

    program.signal(libc::SIGKILL);
    program.finish();
    case.write("trace/processes/ending.json", r#"{"signal":9}"#);
    let (summary, page, check) = said();
    assert_has!(summary, "ended in");
    assert_has!(page, "never returned from cuEventSynchronize");
    assert_lacks!(check, "may yet free");
    case.cutape(&["show", "trace", "--follow"]).exits(0);
}

/// What each of the eight threads calls, over and over.
const FUNCTIONS: [&str; 8] = [
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuDevicePrimaryCtxGetState",
    "cuGetErrorName",
    "cuMemGetInfo_v2",
    "cuStreamSynchronize",
    "cuCtxSynchronize",
    "cuMemFree_v2",
];

/// Kills the busy program at a seeded moment, and gives each thread's count of returned calls.
fn killed(seed: u64, mode: Mode) -> (Case, Vec<u64>) {
    let mut random = Seeded(seed);
    // From a thread's first call to well after its first chunk.
    let span = 200 << random.below(8);
    let case = Case::new("survive", "killed").arg((50 + random.below(span)).to_string());
    let is_busy = seed.is_multiple_of(4);
    let case = if is_busy { case.arg("busy") } else { case };
    case.play(mode).exits(-libc::SIGKILL);
    let counts = std::fs::read(case.path("returned")).unwrap();
    let counts = counts
        .chunks(8)
        .map(|count| u64::from_le_bytes(count.try_into().unwrap()));
    let counts: Vec<_> = counts.collect();
    assert!(!is_busy || !counts.contains(&0), "seed {seed}: {counts:?}");
    (case, counts)
}

#[test]
fn every_call_that_returned_survives_200_kills() {
    for seed in 0..200 {
        let (case, returned) = killed(seed, Mode::DropInBinary);
        let summary = case.summary();
        for (function, &returned) in FUNCTIONS.iter().zip(&returned) {
            let open = list(&summary["unfinished"])
                .iter()
                .filter(|call| call["function"] == *function);
            let finished = count_in(&summary, function) - open.count() as u64;
            // A thread can be killed between a call's return and counting it.
            assert!(
                (returned..=returned + 1).contains(&finished),
                "seed {seed}: {returned} {function} in {summary}"
            );
        }
        assert_eq!(
            json!([summary["failed"], summary["lost"]]),
            json!([0, 0]),
            "seed {seed}"
        );
    }
}

#[test]
fn every_line_of_the_log_survives_a_kill() {
    for seed in 200..230 {
        let (case, returned) = killed(seed, Mode::DropIn);
        let log = case.read("trace/survive/log.txt");
        for (function, returned) in FUNCTIONS.iter().zip(returned) {
            let start = format!("{function}(");
            let whole = log
                .lines()
                .filter(|line| line.starts_with(&start) && line.ends_with("CUDA_SUCCESS"));
            let lines = whole.count() as u64;
            assert!(
                (returned..=returned + 1).contains(&lines),
                "seed {seed}: {lines} {function} for {returned}"
            );
        }
    }
}
