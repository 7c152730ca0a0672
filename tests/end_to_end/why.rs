//! `why` names the failure that mattered and its cause, and the other overviews agree with it.

use crate::harness::*;

fn trouble(scenario: &str) -> Case {
    Case::new("troubles", scenario).driver("explaining")
}

/// Records a program that exits with `code`.
fn played(mut case: Case, code: i32) -> Case {
    case.outcome = case.play(Mode::Run).exits(code);
    case
}

#[track_caller]
fn verdict(case: &Case, kind: &str) -> Value {
    let code = match kind {
        "ok" => 0,
        "unknown" => 2,
        _ => 1,
    };
    let outcome = case.cutape(&["why", "trace", "--json"]).exits(code);
    let verdict = only(json_lines(&outcome.stdout));
    assert_eq!(verdict["kind"], kind, "{verdict}");
    verdict
}

/// The cause of a failed call that made the program exit with 1.
#[track_caller]
fn cause(case: Case) -> String {
    let verdict = verdict(&played(case, 1), "failed-call");
    verdict["cause"].as_str().unwrap().to_owned()
}

fn steps(steps: &str) -> Case {
    steps.split(' ').fold(trouble("steps"), Case::arg)
}

/// The verdict on a run, however that ends.
#[track_caller]
fn judged(case: Case, kind: &str) -> Value {
    case.play(Mode::Run);
    verdict(&case, kind)
}

/// Records ranks one after another, from the highest down, each in a `cutape run` of its own.
fn job(ranks: &[&str]) -> Case {
    let case = Case::empty();
    let (driver, program) = (build::driver("explaining"), build::program("troubles"));
    for (rank, steps) in (0..ranks.len()).rev().zip(ranks) {
        case.shell(&format!(
            "SLURM_JOB_ID=1 RANK={rank} \"$CUTAPE\" run --out trace --driver {driver:?} -- {program:?} steps {steps}"
        ));
    }
    case
}

fn loading(image: impl AsRef<[u8]>, kernel: &str, shape: [u32; 4]) -> Case {
    let case = trouble("loads_and_launches")
        .file("image", image)
        .arg(kernel);
    shape
        .iter()
        .fold(case, |case, size| case.arg(size.to_string()))
}

fn ptx(version: &str, target: &str, rest: &str) -> String {
    format!(".version {version}\n.target {target}\n.address_size 64\n{rest}\n")
}

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/data/images/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn a_failure_that_the_program_got_over_is_no_verdict() {
    let case = played(trouble("retries").arg("0"), 0);
    let verdict_of_success = verdict(&case, "ok");
    assert_eq!(
        verdict_of_success["survived"]["status"],
        "CUDA_ERROR_OUT_OF_MEMORY"
    );
    assert_has!(case.cutape(&["why", "trace"]).stdout, "Nothing went wrong");
    assert_has!(case.outcome.stderr, "got over a failed call: cuMemAlloc_v2");

    let later = verdict(&played(trouble("retries").arg("3"), 3), "exit-code");
    assert_eq!(
        (&later["title"], &later["status"]),
        (&json!("The program exited with code 3"), &Value::Null)
    );
    verdict(&played(trouble("narrows_the_block"), 0), "ok");
}

#[test]
fn a_refused_launch_that_the_program_ignored_broke_the_run() {
    let verdict = verdict(&played(trouble("ignores_a_refusal"), 0), "failed-call");
    assert_has!(
        verdict["cause"],
        "2048 threads",
        "at most 1024",
        "went on without"
    );
}

#[test]
fn the_next_turn_of_a_loop_is_no_retry() {
    let case = trouble("checks_late").flags(&["--inject", "cuLaunchKernel:701@2"]);
    assert_has!(cause(case), "injected", "A later call like it succeeded");
}

#[test]
fn a_routine_error_is_the_verdict_only_right_before_a_bad_exit() {
    let missed = cause(trouble("probes").arg("exit"));
    assert_has!(missed, "no kernel or variable `tuoch`", "names are `touch`");
    verdict(&played(trouble("probes").arg("work"), 1), "exit-code");

    let case = played(trouble("probes").arg("abort"), 128 + libc::SIGABRT);
    assert_has!(verdict(&case, "signal")["title"], "SIGABRT");
    assert_lacks!(case.outcome.stderr, "NOT_FOUND");
}

#[test]
fn a_log_that_ends_on_a_missing_kernel_says_so() {
    let case = Case::empty();
    let log = "cuInit(Flags: 0) -> CUDA_SUCCESS\n\
        cuModuleGetFunction(hfunc: 0x0, hmod: 0x10, name: \"_Z4fillPf\") -> CUDA_ERROR_NOT_FOUND\n\
        cuCtxGetDevice(device: 0) -> CUDA_SUCCESS\n\
        cuModuleUnload(hmod: 0x10) -> CUDA_ERROR_DEINITIALIZED\n";
    case.write("trace", log);
    assert_has!(
        verdict(&case, "failed-call"),
        "fill(float*)",
        "before the log ends"
    );
}

#[test]
fn a_plain_name_is_matched_to_its_mangled_form() {
    let said = cause(loading(stored("plain.fatbin"), "clamp", [1, 1, 0, 0]));
    assert_has!(said, "(clamp(bool, Span", "extern \"C\"");
}

#[test]
fn a_missing_kernel_image_names_the_targets_and_the_device() {
    let eager = loading(stored("sm_80.cubin"), "axpy", [1, 1, 0, 0]).env("REFUSE_LOAD", "209");
    assert_has!(
        cause(eager),
        "code for sm_80, and no PTX",
        "compute capability 9.0"
    );
    let lazy = trouble("loads_lazily").file("image", stored("targets.fatbin"));
    assert_has!(
        cause(lazy.env("CAPABILITY", "86")),
        "Module 2 has code for sm_75, sm_90a and sm_120, and PTX for sm_120",
        "compute capability 8.6"
    );
}

#[test]
fn refused_ptx_has_its_reason() {
    let kernel = ".visible .entry k() { ret; }";
    let refused = |text: &[u8], status| {
        let case = loading(text, "k", [1, 1, 0, 0]).env("REFUSE_LOAD", status);
        cause(case.env("CAPABILITY", "86").env("VERSION", "12040"))
    };
    let of = |version, target, rest: &str, status| {
        refused(ptx(version, target, rest).as_bytes(), status)
    };
    assert_has!(
        of("8.0", "sm_80", ".entry k() { rett; }", "218"),
        "line 4",
        "`rett`"
    );
    assert_has!(of("8.0", "sm_90", kernel, "218"), "`sm_90`", "8.6");
    assert_lacks!(
        of("8.0", "sm_80", &format!("// naïve\n{kernel}"), "222"),
        "ASCII"
    );
    assert_has!(of("8.7", "sm_80", kernel, "222"), "PTX 8.7", "CUDA 12.4");
    let undefined = ".extern .func absent();\n.entry k() { call absent; ret; }";
    assert_has!(
        of("8.0", "sm_80", undefined, "218"),
        "likely cause",
        "`absent`"
    );
    assert_has!(
        of("8.0", "sm_80", &format!("// naïve\n{kernel}"), "218"),
        "ASCII"
    );
    let unterminated = [
        ptx("8.0", "sm_80", kernel).as_bytes(),
        b"\x90\x02stack}\xff",
    ]
    .concat();
    assert_has!(refused(&unterminated, "218"), "9 bytes", "NUL");
    assert_has!(
        of("8.0", "sm_80", kernel, "218"),
        "finds no error",
        "8.6",
        "CUDA 12.4"
    );
}

#[test]
fn a_refused_launch_has_the_limit_and_the_value() {
    let launch = |directives: &str, body: &str, shape| {
        let text = ptx(
            "8.0",
            "sm_90",
            &format!(".visible .entry k() {directives} {{ {body} ret; }}"),
        );
        loading(text, "k", shape).env("REFUSE_LAUNCH", "1")
    };
    let table = [
        (
            "",
            [70000, 1, 0, 0],
            "grid of 1x70000, but a grid's y must be at most 65535",
        ),
        ("", [0, 1, 0, 0], "must be at least 1"),
        (
            ".maxntid 64, 2",
            [1, 256, 0, 0],
            "256 threads, but its .maxntid (__launch_bounds__) allows at most 128",
        ),
        (
            ".reqntid 128",
            [1, 64, 0, 0],
            "64 threads, but its .reqntid demands exactly 128",
        ),
        (
            "",
            [1, 1, 49153, 0],
            "49153 bytes of dynamic shared memory, but the limit is 49152",
        ),
        ("", [1, 1, 300000, 0], "at most 232448"),
        (
            "",
            [32, 1, 0, 32],
            "cluster of 1x32 blocks, but a cluster can have at most 8",
        ),
        ("", [3, 1, 0, 2], "grid of 1x3 is not a multiple"),
        (
            ".maxclusterrank 2",
            [4, 1, 0, 4],
            ".maxclusterrank allows at most 2",
        ),
        (
            "",
            [1, 1024, 49152, 0],
            "refused one of the call's arguments",
        ),
    ];
    for (directives, shape, expected) in table {
        assert_has!(cause(launch(directives, "", shape)), expected);
    }
    let with_static = launch("", ".shared .b8 tile[40000];", [1, 1, 10000, 0]);
    assert_has!(cause(with_static), "on top of its 40000 static");
    let hungry = launch("", "", [1, 1024, 0, 0]).env("REGISTERS", "72");
    assert_has!(
        cause(hungry.env("REFUSE_LAUNCH", "701")),
        "72 registers",
        "only 896 threads"
    );
}

#[test]
fn running_out_of_memory_names_the_holders_and_its_next_command_adds_their_stacks() {
    let case = played(trouble("runs_out"), 1);
    let plain = verdict(&case, "failed-call");
    assert_has!(plain["cause"], "asked for 200.0 MiB", "held 901.0 MiB");
    assert_has!(
        plain["evidence"][2],
        "900.0 MiB in 3 allocations of 300.0 MiB"
    );
    let next = plain["next"].as_str().unwrap();
    let driver = build::driver("explaining");
    let script =
        format!("cutape() {{ \"$CUTAPE\" \"$@\"; }}; export CUTAPE_DRIVER={driver:?}; {next}");
    assert_has!(
        case.shell(&script).exits(1).stderr,
        "900.0 MiB in 3",
        "from hoard"
    );
}

#[test]
fn a_failed_start_has_its_reason() {
    let refused = |status| trouble("starts").env("REFUSE_INIT", status);
    assert_has!(cause(refused("100")), "found no device");
    assert_has!(
        cause(refused("100").env("CUDA_VISIBLE_DEVICES", "")),
        "hides every device"
    );
    assert_has!(
        cause(refused("100").env("CUDA_VISIBLE_DEVICES", "7")),
        "CUDA_VISIBLE_DEVICES is \"7\""
    );
    assert_has!(
        cause(refused("34")),
        "explaining/libcuda.so.1",
        "stub library"
    );
    let old = trouble("checks_the_version").env("VERSION", "12040");
    assert_has!(cause(old), "built for CUDA 13.0", "only CUDA 12.4");
}

#[test]
fn the_drivers_log_is_quoted_and_stays_the_programs_to_read() {
    for mode in [Mode::Run, Mode::DropIn] {
        let case = trouble("reads_the_log").record_unchanged(mode);
        let said = verdict(&case, "failed-call");
        assert_has!(
            said["cause"],
            "The driver says",
            "The block is far too wide"
        );
        assert_lacks!(said, "Returning");
        assert_eq!(case.calls_of("cuLogsDumpToMemory").len(), 1);
        if mode == Mode::DropIn {
            let log = "trace/troubles/log.txt";
            assert_has!(case.cutape(&["why", log]).exits(1).stdout, "far too wide");
            case.cutape(&["diff", "trace", log]).exits(0);
        }
    }
    let quiet = played(trouble("probes").arg("work").env("ANNOUNCE_DUMPS", "1"), 1);
    assert_eq!(quiet.outcome.stdout, "");
}

#[test]
fn the_programs_own_kernels_lead_the_suspects_everywhere() {
    let case = played(
        Case::new("troubles", "buries_the_culprit").driver("running"),
        1,
    );
    let said = verdict(&case, "gpu-fault");
    let suspects = list(&said["suspects"]);
    assert_eq!(
        column(&suspects[..4], "kernel"),
        ["faulting", "touch", "nvjet_0", "nvjet_1"]
    );
    assert_eq!((suspects.len(), &suspects[1]["launch"]), (62, &json!(2)));
    let launch = only(
        case.calls()
            .into_iter()
            .filter(|call| call["id"] == suspects[0]["call"]),
    );
    assert_eq!(launch["kernel"]["name"], "faulting");
    assert_eq!(case.summary()["fault"]["suspects"][0]["name"], "faulting");

    case.cutape(&["report", "trace", "--out", "page.html"])
        .exits(0);
    let texts = [
        case.outcome.stderr.clone(),
        case.cutape(&["why", "trace"]).stdout,
        case.cutape(&["summary", "trace"]).stdout,
        case.cutape(&["bundle", "trace", "--out", "bug.tar.zst"])
            .stdout,
    ];
    assert_has!(
        case.read("page.html"),
        said["cause"].as_str().unwrap(),
        "1 x faulting",
        "1 x nvjet_59"
    );
    for text in texts {
        assert_has!(
            text,
            said["cause"].as_str().unwrap(),
            "1 x faulting",
            "50 more kernels"
        );
    }
    assert_has!(case.cutape(&["why", "trace", "--all"]).stdout, "nvjet_59");
}

#[test]
fn a_live_job_hangs_once_nothing_has_moved_for_a_while() {
    let case = Case::new("troubles", "waits_for_ever").driver("faulty");
    let case = case.flags(&["--marks", "off"]);
    let mut program = case.start(Mode::Run);
    program.wait_for("blocked in the driver");
    let script = "until ! \"$CUTAPE\" why trace; do sleep 0.2; done";
    assert_has!(case.shell(script).stdout, "been in cuEventSynchronize");
    assert_eq!(verdict(&case, "hang")["suspects"][0]["kernel"], "touch");
}

#[test]
fn the_rank_that_died_comes_before_those_that_waited() {
    let case = Case::new("troubles", "one_rank_crashes").driver("faulty");
    let mut job = case.start(Mode::Run);
    job.wait_for("rank 1 has crashed");
    let closing = job.finish().exits(1).stderr;
    let said = only(json_lines(
        &case.cutape(&["why", "trace", "--json"]).exits(1).stdout,
    ));
    assert_eq!(said["rank"], 1, "{said}");
    assert_eq!(list(&said["others"]).len(), 2, "{said}");
    assert!(closing.find("rank 1 on").unwrap() < closing.find("rank 0 on").unwrap());
}

#[test]
fn the_rank_that_a_signal_ended_first_is_named() {
    for ranks in [
        ["kill", "fail"],
        ["term", "fail"],
        ["term", "hang"],
        ["crash", "no-pinning wait term"],
    ] {
        assert_eq!(verdict(&job(&ranks), "signal")["rank"], 1, "{ranks:?}");
    }
}

#[test]
fn an_idle_rank_is_blamed_only_if_it_went_first() {
    let case = job(&["wait", "hang"]);
    assert_eq!(verdict(&case, "hang")["rank"], 1);
    let hung: Value = serde_json::from_str(&case.read("trace/troubles_1/ending.json")).unwrap();
    for own in [Value::Null, json!({"signal": 15}), json!({"signal": 9})] {
        let ending = json!({"own": own, "program": {"exit_code": 1}, "ended_ns": hung["ended_ns"]});
        for name in ["troubles", "troubles_1"] {
            case.write(&format!("trace/{name}/ending.json"), ending.to_string());
        }
        assert_eq!(verdict(&case, "hang")["rank"], 0, "{ending}");
    }
}

#[test]
fn an_earlier_failure_hides_only_those_that_follow_from_it() {
    for (taken, function) in [
        ("no-pinning no-memory fail", "cuMemAlloc_v2"),
        ("no-pinning no-kernel fail", "cuModuleGetFunction"),
        ("no-pinning no-launch fail", "cuLaunchKernel"),
        ("no-pinning no-copy", "cuMemcpyHtoD_v2"),
    ] {
        let said = judged(steps(taken), "failed-call");
        assert_eq!(said["function"], function, "{said}");
        assert_has!(said, "cuMemHostRegister_v2");
    }
    let said = judged(steps("no-memory no-copy launch wait"), "failed-call");
    assert_eq!(said["function"], "cuMemAlloc_v2");
    assert_has!(
        said,
        "After that, cuMemcpyHtoD_v2 failed",
        "went on without"
    );
}

#[test]
fn an_old_failure_explains_no_outside_signal_and_no_later_hang() {
    for (taken, kind) in [
        ("no-pinning term", "signal"),
        ("no-memory wait kill", "signal"),
        ("no-memory hang", "hang"),
    ] {
        assert_eq!(
            judged(steps(taken), kind)["others"][0]["kind"],
            "failed-call"
        );
    }
    let crash = judged(steps("no-memory crash"), "failed-call");
    assert_has!(crash, "Then the program was ended by signal 11");
}

#[test]
fn a_watchdogs_abort_after_a_long_wait_is_a_hang() {
    let said = judged(steps("hang").env("HANG_SIGNAL", "6"), "hang");
    assert_eq!(said["suspects"][0]["kernel"], "touch");
    assert_has!(said["title"], "cuEventSynchronize", "SIGABRT");
}

#[test]
fn another_load_or_search_makes_up_for_a_failed_one_only_with_a_launch() {
    for (taken, function) in [
        ("no-module load", "cuModuleLoadData"),
        ("no-kernel find", "cuModuleGetFunction"),
    ] {
        let said = judged(steps(taken).arg("fail"), "failed-call");
        assert_eq!(said["function"], function);
        judged(steps(taken).arg("launch").arg("fail"), "exit-code");
        judged(steps(taken), "ok");
    }
}

#[test]
fn a_redacted_bundle_claims_nothing_that_redaction_hid() {
    let redacted = |case: Case| {
        case.play(Mode::Run);
        case.cutape(&["bundle", "trace", "--out", "bug.zip", "--redact"])
            .exits(0);
        only(json_lines(
            &case.cutape(&["why", "bug.zip", "--json"]).exits(1).stdout,
        ))
    };
    let hidden = trouble("starts")
        .env("REFUSE_INIT", "100")
        .env("CUDA_VISIBLE_DEVICES", "");
    assert_has!(
        redacted(hidden)["cause"],
        "does not hold CUDA_VISIBLE_DEVICES"
    );
    let fault = redacted(Case::new("troubles", "buries_the_culprit").driver("running"));
    assert_eq!(
        column(list(&fault["suspects"]), "own"),
        vec![Value::Null; 62]
    );
}

#[test]
fn an_old_driver_is_named_however_the_program_ends() {
    let old = |how| {
        trouble("checks_the_version")
            .env("VERSION", "12040")
            .arg(how)
    };
    assert_has!(
        judged(old("abort"), "failed-call")["cause"],
        "only CUDA 12.4"
    );
    assert_has!(judged(old("go-on"), "ok")["notes"][0], "only CUDA 12.4");
}

#[test]
fn an_unknown_error_of_a_wait_has_suspects_and_is_not_blamed_on_hardware() {
    let refused = || steps("wait fail").env("REFUSE_WAIT", "999");
    assert_eq!(
        judged(refused(), "failed-call")["suspects"][0]["kernel"],
        "touch"
    );
    let pinned = judged(refused().flags(&["--sync"]), "gpu-fault");
    assert_has!(
        pinned["title"],
        "Waiting for this launch gave CUDA_ERROR_UNKNOWN"
    );
    assert_lacks!(pinned, "hardware");
}

#[test]
fn a_live_job_may_yet_get_over_its_failure() {
    let case = steps("no-memory pause launch");
    let mut program = case.start(Mode::Run);
    program.wait_for("paused");
    assert_has!(verdict(&case, "failed-call")["cause"], "so far");
    program.finish().exits(0);
    verdict(&case, "ok");
}

#[test]
fn an_unknown_end_clears_only_the_calls() {
    let case = steps("launch wait pause");
    let mut program = case.start(Mode::DropInBinary);
    program.wait_for("paused");
    program.signal_group(libc::SIGKILL);
    program.finish();
    assert_has!(verdict(&case, "ok")["title"], "in the CUDA calls that");
}

#[test]
fn a_refused_launch_says_when_its_code_is_missing() {
    let text = ptx("8.0", "sm_90", ".visible .entry k() .maxntid 64 { ret; }");
    let case = loading(text, "k", [1, 256, 0, 0]).env("REFUSE_LAUNCH", "1");
    assert_has!(
        cause(case.flags(&["--no-modules"])),
        "does not hold the kernel's code"
    );
}

#[test]
fn a_librarys_failure_in_a_log_is_a_verdict() {
    for (status, kind) in [("SUCCESS", "ok"), ("NOT_SUPPORTED", "failed-call")] {
        let case = Case::empty();
        let log = format!(
            "cuInit(Flags: 0) -> CUDA_SUCCESS\ncublasSgemm_v2(handle: 0x10) -> CUBLAS_STATUS_{status}\n"
        );
        case.write("trace", log);
        verdict(&case, kind);
    }
}

#[test]
fn a_failure_in_an_older_run_gives_no_all_clear() {
    let case = played(steps("wait"), 0);
    case.play(Mode::Run).exits(0);
    verdict(&case, "ok");
    let case = played(case.arg("no-memory").arg("fail"), 1);
    let (driver, program) = (build::driver("explaining"), build::program("troubles"));
    let script = format!("\"$CUTAPE\" run --out trace --driver {driver:?} -- {program:?} steps");
    case.shell(&script).exits(0);
    let lacks = &verdict(&case, "unknown")["incomplete"][0];
    assert_has!(lacks, "older-run", "cuMemAlloc_v2 failed");
    let pasted = case.cutape(&["bundle", "trace", "--out", "bug.zip"]).stdout;
    assert_has!(
        pasted,
        "an older one is not clean",
        "leaves out 3 older runs"
    );
}

#[test]
fn a_garbled_ending_is_damage() {
    let case = played(steps("fail"), 1);
    for garbled in ["", "{\"own\":{\"exit"] {
        case.write("trace/troubles/ending.json", garbled);
        assert_eq!(
            verdict(&case, "unknown")["incomplete"][0]["reason"],
            "damage"
        );
    }
}

#[test]
fn a_cut_is_not_blamed_on_the_program() {
    let case = Case::new("around", "queries").record_in(Mode::DropInBinary);
    verdict(&case, "ok");
    let file = case.path("trace/around/calls.bin");
    let bytes = std::fs::read(&file).unwrap();
    let end = bytes.iter().rposition(|byte| *byte != 0).unwrap();
    for length in end - 12..end {
        std::fs::write(&file, &bytes[..length]).unwrap();
        assert_eq!(
            verdict(&case, "unknown")["incomplete"][0]["reason"],
            "damage"
        );
    }
}
