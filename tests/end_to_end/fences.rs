//! `cutape fences`, on a driver that acts out what instrumented kernels report.

use crate::harness::*;

const PTX: &str = r#".version 8.0
.target sm_80
.address_size 64
.visible .entry plain(.param .u64 buffer) { ret; }
.visible .entry fenced(.param .u64 buffer)
{
    .reg .b64 %at;
    .reg .b32 %r;
    ld.param.u64 %at, [buffer];
    .loc 1 10 1
    st.global.u32 [%at+8], 1;
    .loc 1 11 1
    membar.gl;
    .loc 1 12 1
    ld.global.u32 %r, [%at+8];
    .loc 1 13 1
    fence.acq_rel.gpu;
    bar.sync 0;
    .loc 1 14 1
    membar.gl;
    ret;
}
.file 1 "/src/k.cu"
"#;

// The acts of the driver.
const PRIVATE: &str = "0";
const CONTESTED: &str = "1";
const HANGS: &str = "2";
const FAULTS_INSTRUMENTED: &str = "3";
const NEEDS_ITS_FENCE: &str = "4";
const NEVER_SETTLES: &str = "5";
const RACES: &str = "6";
const RACES_AND_NEEDS_ITS_FENCE: &str = "7";

impl Case {
    fn fences(&self, words: &[&str]) -> Outcome {
        let driver = build::driver("reporting");
        self.cutape(&[&["fences", "--driver", driver.to_str().unwrap()], words].concat())
    }

    fn fences_of_program(&self, flags: &[&str], launches: &[&str]) -> Outcome {
        let program = build::program("fenced");
        let command = ["--", program.to_str().unwrap(), "launch", "module"];
        self.fences(&[flags, &command, launches].concat())
    }
}

fn with_module() -> Case {
    Case::empty().file("module", images::terminated(PTX))
}

fn report(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn verdicts(report: &Value) -> Vec<Value> {
    column(list(&report["fences"]), "verdict")
}

#[test]
fn a_program_gets_advice_with_lines_counts_and_a_caveat() {
    let case = with_module();
    let outcome = case
        .fences_of_program(&[], &["plain", "0", "fenced", PRIVATE])
        .exits(1);
    assert_has!(
        outcome.stdout,
        "launched\n",
        "fenced: 3 fences, 2 with advice",
        "/src/k.cu:11: use block scope (variant 3)\n    membar.gl, executed 1,024 times",
        "/src/k.cu:13: remove (variant 2)\n    fence.acq_rel.gpu, executed 1 time:",
        "/src/k.cu:14: not exercised",
        "same outputs",
        "advice holds for the inputs seen (1 launch)",
    );
    assert_has!(
        outcome.stderr,
        "no fence at device or system scope in 1 kernel"
    );
    assert_eq!(files_under(&case.path("")), [case.path("module")]);
}

#[test]
fn capsules_of_one_kernel_combine() {
    let case = with_module();
    let flags = ["--json", "--out", "kept", "--kernel", "fenced@1-2"];
    let both = report(
        case.fences_of_program(&flags, &["fenced", PRIVATE, "fenced", CONTESTED])
            .exits(1),
    );
    assert_eq!(verdicts(&both), ["needed", "remove", "not-exercised"]);
    let needed = &both["fences"][0];
    assert_eq!(needed["executions"], 2048);
    assert_eq!(column(list(&needed["accesses"]), "line"), [10, 12]);
    assert_eq!(column(list(&needed["accesses"]), "offset"), [8, 8]);
    let runs = |launch: &Value| list(&launch["instrumented_ns"]).len();
    assert_eq!(
        list(&both["launches"]).iter().map(runs).collect::<Vec<_>>(),
        [1, 2]
    );
    assert_eq!(column(list(&both["launches"]), "shadow_bytes"), [64, 64]);

    assert_eq!(
        report(case.fences(&["kept", "--json"]))["fences"],
        both["fences"]
    );
    let first = both["launches"][0]["capsule"].as_str().unwrap();
    assert_eq!(
        verdicts(&report(case.fences(&[first, "--json"])))[0],
        "block-scope"
    );
}

#[test]
fn advice_names_another_kernel_that_needs_the_same_line() {
    let copy = PTX[PTX.find(".visible .entry fenced").unwrap()..PTX.find(".file").unwrap()]
        .replace("fenced", "twin");
    let case = Case::empty().file("module", images::terminated(&(PTX.to_owned() + &copy)));
    let outcome = case
        .fences_of_program(&[], &["fenced", PRIVATE, "twin", CONTESTED])
        .exits(1);
    assert_eq!(
        outcome
            .stdout
            .matches("does not hold for the same line")
            .count(),
        1
    );
    assert_has!(
        outcome.stdout,
        "is enough. This does not hold for the same line in twin"
    );
}

#[test]
fn a_buffer_that_never_settles_withholds_advice() {
    let found = report(with_module().fences_of_program(&["--json"], &["fenced", NEVER_SETTLES]));
    assert_eq!(verdicts(&found)[0], "withheld");
    assert_has!(found["fences"][0]["reason"], "changes from run to run");
    assert_eq!(list(&found["launches"][0]["instrumented_ns"]).len(), 5);
}

#[test]
fn verification_runs_the_advised_code_and_can_fail() {
    for (act, outputs) in [
        (PRIVATE, "identical"),
        (NEEDS_ITS_FENCE, "differs"),
        (RACES, "non-deterministic"),
        (RACES_AND_NEEDS_ITS_FENCE, "differs"),
    ] {
        let case = with_module();
        let flags = ["--json", "--verify", "--runs", "3", "--save-ptx", "advised"];
        let found = report(case.fences_of_program(&flags, &["fenced", act]).exits(1));
        let verification = &found["launches"][0]["verification"];
        assert_eq!(
            (&verification["outputs"], &verification["runs"]),
            (&json!(outputs), &json!(3))
        );
        let expected = PTX
            .replacen("membar.gl;", "membar.cta;", 1)
            .replace("fence.acq_rel.gpu;", "");
        assert_eq!(case.read("advised/fenced.ptx"), expected);
    }
}

#[test]
fn a_hung_kernel_is_ended_in_the_program_and_in_the_replay() {
    let outcome = with_module().fences_of_program(&["--timeout", "0.3"], &["fenced", HANGS]);
    assert_has!(
        outcome.exits(2).stderr,
        "was ended",
        "the kernel itself was still running after 300.0 ms"
    );
}

#[test]
fn a_capsule_that_stays_half_written_for_a_while_is_still_watched() {
    let case = with_module();
    case.fences_of_program(&["--timeout", "0.3", "--out", "first"], &["fenced", HANGS])
        .exits(2);
    let script = "mkdir -p second; echo > second/1.capsule; sleep 1; \
                  cat first/*/capsules/*.capsule > second/1.capsule; exec sleep 20";
    let outcome = case.fences(&[
        "--timeout",
        "0.3",
        "--out",
        "second",
        "--",
        "sh",
        "-c",
        script,
    ]);
    assert_has!(outcome.exits(2).stderr, "was ended");
}

#[test]
fn an_interrupt_leaves_no_temporary_folder() {
    let case = with_module();
    case.fences_of_program(&["--timeout", "0.3", "--out", "kept"], &["fenced", HANGS])
        .exits(2);
    let scratch = case.path("scratch");
    std::fs::create_dir(&scratch).unwrap();
    let mut command = case.tool(&*build::CUTAPE);
    command
        .args(["fences", "kept", "--driver"])
        .arg(build::driver("reporting"));
    let running = Running::start(command.env("TMPDIR", &scratch));
    let has_job = (0..3000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        !files_under(&scratch).is_empty()
    });
    running.signal(libc::SIGINT);
    running.finish();
    assert_eq!((has_job, names_in(&scratch).len()), (true, 0));
}

#[test]
fn a_signal_while_the_program_runs_is_the_programs_to_handle() {
    let case = Case::empty();
    let script = "trap 'echo handled; exit' TERM; echo ready; while :; do sleep 0.1; done";
    let mut command = case.tool(&*build::CUTAPE);
    command
        .args(["fences", "--driver"])
        .arg(build::driver("reporting"));
    let mut running = Running::start(command.args(["--", "sh", "-c", script]));
    running.wait_for("ready");
    running.signal(libc::SIGTERM);
    assert_has!(running.finish().exits(2).stdout, "handled");
}

#[test]
fn text_has_the_short_name_of_a_kernel_and_json_the_full_one() {
    let symbol = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_";
    let case = Case::empty().file("module", images::terminated(&PTX.replace("fenced", symbol)));
    let text = case.fences_of_program(&[], &[symbol, PRIVATE]).stdout;
    assert_has!(text, "\nvectorized_elementwise_kernel<add>: 3 fences");
    let found = report(case.fences_of_program(&["--json"], &[symbol, PRIVATE]));
    assert_has!(found["name"], "at::native::CUDAFunctor_add<float>");
}

#[test]
fn one_failed_launch_leaves_its_kernel_without_advice() {
    let launches = ["fenced", PRIVATE, "fenced", FAULTS_INSTRUMENTED];
    let outcome = with_module()
        .fences_of_program(&["--kernel", ".@1-2"], &launches)
        .exits(2);
    assert_has!(
        outcome.stderr,
        "in launch 2, the instrumented kernel failed with CUDA_ERROR_ILLEGAL"
    );
    assert_lacks!(outcome.stdout, "variant");
}

#[test]
fn a_kernel_without_fences_or_a_wrong_request_says_so() {
    let case = with_module();
    let outcome = case.fences_of_program(&["--kernel", "plain"], &["plain", "0"]);
    assert_has!(
        outcome.exits(0).stdout,
        "plain: no fence at device or system scope"
    );
    let outcome = case.fences_of_program(&["--kernel", "other"], &["plain", "0"]);
    assert_has!(
        outcome.exits(2).stderr,
        "no launch that matches other was captured"
    );
    for (words, message) in [
        (&["module"][..], "module"),
        (&["."], "holds no capsule"),
        (&["--", "./missing"], "cannot run ./missing"),
        (&["a.capsule", "--kernel", "k"], "cannot be used with"),
        (&["a.capsule", "--apply-variant-1"], "does nothing without"),
        (&[], "required"),
    ] {
        assert_has!(case.fences(words).exits(2).stderr, message);
    }
}
