//! `cutape replay` and `cutape capsule`, on a driver that acts out a few kernels.

use crate::harness::*;
use std::fs;

const PTX: &str = include_str!("../programs/computed.ptx");

/// Gives the capsules the names `1.capsule`, `2.capsule` and so on.
fn name_capsules(case: Case) -> Case {
    let mut files = files_under(&case.path("trace"));
    files.retain(|file| file.extension().is_some_and(|end| end == "capsule"));
    files.sort();
    for (number, file) in (1..).zip(files) {
        fs::rename(file, case.path(&format!("{number}.capsule"))).unwrap();
    }
    case
}

fn capturing(words: &[&str], choice: &str) -> Case {
    let case = Case::new("computations", words[0]).driver("computing");
    (words[1..].iter().fold(case, Case::arg)).flags(&["--capture", choice])
}

fn captured(words: &[&str], choice: &str) -> Case {
    name_capsules(capturing(words, choice).record())
}

impl Case {
    fn replay_with(&self, environment: &[(&str, &str)], driver: &str, words: &[&str]) -> Outcome {
        let mut command = self.tool(&*build::CUTAPE);
        command
            .args(["replay", "--driver"])
            .arg(build::driver(driver));
        Running::start(command.args(words).envs(environment.iter().copied())).finish()
    }

    fn replay(&self, flags: &[&str]) -> Outcome {
        self.replay_with(&[], "computing", &[&["1.capsule"], flags].concat())
    }

    #[track_caller]
    fn report(&self, flags: &[&str], code: i32) -> Value {
        report_of(self.replay(&[&["--json"], flags].concat()).exits(code))
    }

    fn edit(&self, from: &str, to: &str) -> &'static str {
        assert!(PTX.contains(from));
        self.write("edited.ptx", PTX.replace(from, to));
        "--module=edited.ptx"
    }

    fn run_export(&self, driver: &str, arguments: &str) -> Outcome {
        let driver = build::driver(driver);
        let mut command = self.tool("sh");
        command.args([
            "-c",
            &format!("cd out && cc -o replay replay.c -ldl && ./replay {arguments}"),
        ]);
        Running::start(command.env("LD_LIBRARY_PATH", driver.parent().unwrap())).finish()
    }
}

fn report_of(outcome: Outcome) -> Value {
    serde_json::from_str(outcome.stdout.lines().last().unwrap()).unwrap()
}

fn buffers_where(report: &Value, key: &str, value: impl Into<Value>) -> Vec<Value> {
    let value = value.into();
    let buffers = list(&report["buffers"]).iter();
    buffers
        .filter(|buffer| buffer[key] == value)
        .cloned()
        .collect()
}

#[test]
fn a_launch_replays_bit_for_bit_at_its_addresses() {
    let case = captured(&["scale"], "scale@3");
    let report = case.report(&[], 0);
    let facts = ["result", "launch", "tries", "relocated"].map(|key| report[key].clone());
    assert_eq!(facts, [json!("identical"), json!(3), json!(1), json!(0)]);
    assert_eq!(
        only(buffers_where(&report, "changed", true))["bytes"],
        280000
    );
    assert_has!(
        case.replay(&[]).exits(0).stdout,
        "launch 3 of scale",
        "allocation 1",
        "identical"
    );
}

#[test]
fn a_list_and_its_constant_table_replay_wherever_they_lie() {
    let case = captured(&["list"], "sum_list");
    for (addresses, relocated) in [("recorded", 0), ("fresh", 4)] {
        let report = case.report(&["--addresses", addresses], 0);
        assert_eq!(
            (&report["result"], &report["relocated"]),
            (&json!("identical"), &json!(relocated))
        );
        let changed = column(&buffers_where(&report, "changed", true), "name");
        assert!(
            changed.len() == 2 && changed.contains(&json!("total")),
            "{report}"
        );
    }
    let under_sanitizer = [("NV_SANITIZER_INJECTION_PORT_BASE", "1")];
    let outcome = case.replay_with(&under_sanitizer, "computing", &["1.capsule"]);
    assert_has!(outcome.exits(0).stdout, "an allocation of its own size");
}

#[test]
fn another_shape_reaches_the_driver() {
    // The kernel writes its grid, block and shared memory as seven words.
    let case = captured(&["shapes"], "shaped@1");
    for (flag, offset, remark) in [
        ("--grid=4x6", 8, "the grid is 4x6x1, in place of 4x6x5"),
        (
            "--block=7,16,9",
            16,
            "the block is 7x16x9, in place of 7x8x9",
        ),
        ("--shared=128K", 24, "131072 bytes, in place of 90000 bytes"),
    ] {
        let report = case.report(&[flag], 1);
        let seen = only(buffers_where(&report, "result", "differs"));
        assert_eq!(seen["first_offset"], offset, "{flag}");
        assert_has!(only(list(&report["remarks"])), remark);
    }
    let same = case.report(&["--grid=4x6x5", "--block=7x8x9", "--shared=90000"], 0);
    assert_eq!(same["remarks"], json!([]));
    for flag in ["--grid=0", "--block=1x2x3x4", "--block=x", "--shared=4G"] {
        assert_has!(case.replay(&[flag]).exits(2).stderr, "invalid value");
    }
}

#[test]
fn the_buffers_that_arguments_name_come_before_the_globals() {
    let case = captured(&["list"], "sum_list");
    let described = only(case.json(&["capsule", "1.capsule"]));
    let named: Vec<_> = (list(&described["params"]).iter())
        .map(|parameter| parameter["pointers"][0]["buffer"].clone())
        .collect();
    let report = case.report(&[], 0);
    let buffers = list(&report["buffers"]);
    assert_eq!(column(&buffers[..2], "number"), named);
    assert_eq!(column(&buffers[4..], "kind"), ["global"; 3]);
    for text in [case.replay(&[]), case.cutape(&["capsule", "1.capsule"])] {
        let text = text.exits(0).stdout;
        assert!(text.rfind("allocation ").unwrap() < text.find("weights").unwrap());
    }
}

#[test]
fn shapes_clusters_cooperation_and_large_shared_memory_are_given_again() {
    let case = captured(&["shapes"], "shaped@1-2");
    for capsule in ["1.capsule", "2.capsule"] {
        let report = report_of(
            case.replay_with(&[], "computing", &[capsule, "--json"])
                .exits(0),
        );
        assert_eq!(
            only(buffers_where(&report, "changed", true))["result"],
            "identical"
        );
        _ = fs::remove_dir_all(case.path("out"));
        case.cutape(&["capsule", capsule, "--export", "out"])
            .exits(0);
        case.run_export("computing", "").exits(0);
    }
    let text = case.cutape(&["capsule", "1.capsule"]).exits(0).stdout;
    assert_has!(text, "grid 4x6x5, block 7x8x9, cluster 2x3x1", "87.9 KiB");
    assert_eq!(
        only(case.json(&["capsule", "2.capsule"]))["cooperative"],
        true
    );
}

#[test]
fn textures_and_surfaces_get_their_arrays_and_their_handles() {
    let case = name_capsules(capturing(&["objects"], ".").driver("sampling").record());
    for (first_handle, renamed) in [("1", 0), ("10", 2)] {
        let environment = [("FIRST_HANDLE", first_handle)];
        let outcome = case.replay_with(&environment, "sampling", &["1.capsule", "--json"]);
        let report = report_of(outcome.exits(0));
        assert_eq!(
            only(buffers_where(&report, "changed", true))["kind"],
            "array"
        );
        assert_eq!(list(&report["remarks"]).len(), renamed, "{report}");
    }
    case.cutape(&["capsule", "1.capsule", "--export", "out"])
        .exits(0);
    assert_has!(
        case.run_export("sampling", "").exits(0).stdout,
        "array 4x2: identical"
    );
}

#[test]
fn a_taken_address_brings_a_fresh_process_and_at_last_relocation() {
    let case = captured(&["list"], "sum_list");
    let words = ["1.capsule", "--json"];
    let report = report_of(
        case.replay_with(&[("YIELDS_AT", "3")], "displacing", &words)
            .exits(0),
    );
    assert_eq!(
        (case.read("starts"), &report["relocated"]),
        ("...".into(), &json!(0))
    );

    let report = report_of(case.replay_with(&[], "displacing", &words).exits(0));
    assert_eq!(
        (&report["result"], &report["relocated"]),
        (&json!("identical"), &json!(4))
    );
    assert_has!(report["remarks"], "cannot give the recorded addresses");
}

#[test]
fn only_the_buffers_whose_addresses_are_refused_move() {
    let report = captured(&["list", "pinned"], "sum_list").report(&[], 0);
    assert_eq!(
        (&report["result"], &report["relocated"]),
        (&json!("identical"), &json!(1))
    );
}

#[test]
fn a_changed_constant_is_caught_and_measured() {
    let case = captured(&["scale"], "scale");
    let module = case.edit("%factor, 2.0", "%factor, 2.5");
    let report = case.report(&[module, "--type", "f32", "--atol", "1"], 1);
    assert_eq!(
        (&report["result"], &report["tries"]),
        (&json!("differs"), &json!(10))
    );
    let wrong = only(buffers_where(&report, "result", "differs"));
    // 2.0 is 0x40000000 and 2.5 is 0x40200000. Number i is off by i / 2.
    assert_eq!(wrong["first_offset"], 6);
    let errors = [
        "largest_error",
        "largest_relative_error",
        "outside_tolerance",
    ];
    assert_eq!(
        errors.map(|key| wrong[key].as_f64().unwrap()),
        [34999.5, 0.25, 69997.0]
    );
    assert_has!(
        case.replay(&[module]).exits(1).stdout,
        "first at offset 6",
        "differs in 1 of 4"
    );

    let within = |rtol, code| case.report(&[module, "--type", "f32", "--rtol", rtol], code);
    assert_eq!(within("0.25", 0)["result"], "within-tolerance");
    assert_eq!(within("0.24", 1)["result"], "differs");
}

#[test]
fn an_edited_initial_value_counts_and_one_that_the_program_replaced_does_not() {
    let case = captured(&["list"], "sum_list");
    let report = case.report(&[case.edit("bias = 0", "bias = 5"), "--type", "u64"], 1);
    assert_eq!(
        column(
            &buffers_where(&report, "result", "differs"),
            "largest_error"
        ),
        [5.0, 5.0]
    );
    assert_has!(report["remarks"], "bias keeps the initial value");
    assert_lacks!(report["remarks"], "weights");
    case.report(&[case.edit("// Kernels", "// The kernels")], 0);
}

#[test]
fn code_that_will_not_do_is_named_with_the_cause() {
    let case = captured(&["scale"], "scale");
    let refusal = |module| case.replay(&[module]).exits(2).stderr;
    assert_has!(
        refusal(case.edit("entry scale", "entry other")),
        "edited.ptx has no kernel called scale"
    );
    assert_has!(
        refusal(case.edit(".u64 count", ".u32 count")),
        "takes other parameters"
    );
    assert_has!(
        refusal(case.edit("mov.f32", "move.f32")),
        "CUDA_ERROR_INVALID_PTX",
        "line 13"
    );
    assert_has!(refusal("--module=absent"), "cannot read absent");
    assert_has!(
        refusal("--module=1.capsule"),
        "is not PTX, a cubin or a fatbin"
    );

    let cubin = include_bytes!("../../gpu/replay/tests/variables_sm_90.cubin");
    case.write("cut.cubin", &cubin[..cubin.len() / 2]);
    assert_has!(refusal("--module=cut.cubin"), "cut.cubin is damaged");
    case.write("whole.cubin", cubin);
    let words = ["1.capsule", "--module=whole.cubin"];
    let said = case
        .replay_with(&[("CAPABILITY", "8")], "computing", &words)
        .exits(2)
        .stderr;
    assert_has!(
        said,
        "1.capsule",
        "another GPU architecture",
        "cubin for sm_90",
        "is sm_80"
    );
}

#[test]
fn results_that_vary_are_no_finding_unless_they_pass_a_stated_tolerance() {
    let case = captured(&["one", "racing"], "racing");
    let report = case.report(&[], 0);
    assert_eq!(
        (&report["result"], &report["tries"]),
        (&json!("non-deterministic"), &json!(2))
    );
    assert_eq!(case.report(&["--tries", "1"], 1)["result"], "differs");
    let bounded = case.report(&["--type", "u64", "--atol", "1"], 1);
    assert_eq!(
        only(buffers_where(&bounded, "result", "differs"))["varies"],
        true
    );
}

#[test]
fn a_word_that_varies_hides_no_difference_beside_it() {
    let case = captured(&["one", "racing"], "racing");
    let beside = |words| case.replay_with(&[("BESIDE_RACE", "1")], "computing", words);
    let report = report_of(beside(&["1.capsule", "--json"]).exits(1));
    let buffer = only(buffers_where(&report, "result", "differs"));
    assert_eq!(
        (&buffer["steady_offset"], &report["tries"]),
        (&json!(4), &json!(10))
    );
    assert_has!(
        beside(&["1.capsule"]).stdout,
        "varies between replays, but not at offset 4"
    );
}

#[test]
fn timed_launches_get_restored_inputs() {
    let case = captured(&["scale"], "scale");
    let timing = &case.report(&["--repeat", "5"], 0)["timing"];
    assert_eq!(timing["runs"], 5);
    assert!(
        ["min_ns", "median_ns", "max_ns"]
            .map(|key| timing[key].as_u64().unwrap())
            .is_sorted()
    );

    let words = ["1.capsule", "--repeat", "3"];
    let seen = case
        .replay_with(&[("PRINT_INPUT", "1")], "computing", &words)
        .exits(0)
        .stderr;
    assert_eq!(seen, "69999\n".repeat(4));
}

#[test]
fn a_faulting_kernel_faults_again() {
    let report = captured(&["one", "faulting"], "faulting").report(&[], 1);
    assert_eq!(report["result"], "failed");
    assert_has!(
        report["message"],
        "CUDA_ERROR_ILLEGAL_ADDRESS, as the recorded launch did"
    );
}

#[test]
fn a_hanging_kernel_leaves_a_capsule_and_the_time_limit_ends_its_replay() {
    let case = capturing(&["one", "hanging"], "hanging");
    let mut program = case.start(Mode::Run);
    program.wait_for("hanging");
    drop(program);
    let report = name_capsules(case).report(&["--time-limit", "0.2"], 1);
    assert_eq!(
        (&report["result"], &report["recorded_status"]),
        (&json!("hung"), &Value::Null)
    );
}

#[test]
fn a_capsule_is_described_and_read_with_no_driver() {
    let case = captured(&["scale"], "scale@2");
    let about = only(case.json(&["capsule", "1.capsule"]));
    assert_eq!(about["module"]["members"], json!(["PTX for sm_80"]));
    assert_eq!(about["params"][1]["bytes"], "7011010000000000");
    let number = only(list(&about["params"][0]["pointers"]))["buffer"].to_string();

    let words = ["capsule", "1.capsule", &number, "--type", "f32"];
    let largest = |side: &[&str]| only(case.json(&[&words, side].concat()))["max"].clone();
    assert_eq!([largest(&[]), largest(&["--after"])], [139998.0, 279996.0]);
    let across_blocks = [&words[..], &["--offset", "262140", "--count", "2"]].concat();
    assert_has!(
        case.cutape(&across_blocks).exits(0).stdout,
        "131070.0",
        "131072.0"
    );
    case.cutape(&[&across_blocks[..], &["--npy", "two.npy"]].concat())
        .exits(0);
    let expected = [131070_f32, 131072.0].map(f32::to_le_bytes);
    assert!(
        fs::read(case.path("two.npy"))
            .unwrap()
            .ends_with(expected.as_flattened())
    );
    assert_has!(
        case.cutape(&["capsule", "1.capsule", "9"]).exits(2).stderr,
        "no buffer 9"
    );
}

#[test]
fn a_damaged_capsule_gets_a_clear_error_from_both_commands() {
    let case = captured(&["list"], "sum_list");
    let good = fs::read(case.path("1.capsule")).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    let cases = [
        (&flipped[..], "damaged at byte"),
        (&good[..good.len() - 1], "cut short"),
        (b"", "not a capsule"),
    ];
    for (bytes, cause) in cases {
        case.write("1.capsule", bytes);
        for outcome in [case.replay(&[]), case.cutape(&["capsule", "1.capsule"])] {
            assert_has!(outcome.exits(2).stderr, "1.capsule", cause);
        }
    }
}

#[test]
fn an_exported_program_agrees_and_can_disagree() {
    let case = captured(&["list"], "sum_list");
    let export = || case.cutape(&["capsule", "1.capsule", "--export", "out"]);
    export().exits(0);
    assert_has!(export().exits(2).stderr, "out is not empty");
    let in_place = case.run_export("computing", "").exits(0).stdout;
    assert_eq!(in_place.matches(": identical").count(), 7, "{in_place}");
    assert_lacks!(in_place, "relocated");
    assert_has!(
        case.run_export("displacing", "").exits(0).stdout,
        "relocated"
    );

    let idle = case.run_export("simulated", "module.ptx").exits(1).stdout;
    assert_has!(idle, "global total: differs in 1 bytes, first at offset 0");
}

#[test]
fn a_fault_that_does_not_recur_is_a_difference() {
    let case = captured(&["one", "faulting"], "faulting");
    let outcome = case.replay_with(&[], "simulated", &["1.capsule"]).exits(1);
    assert_has!(
        outcome.stdout,
        "differs: it completed, but",
        "ILLEGAL_ADDRESS"
    );
}

#[test]
fn a_capsule_is_not_taken_for_code_or_overwritten() {
    let case = captured(&["one", "faulting"], "faulting");
    for words in [
        &["ptx", "check", "1.capsule"][..],
        &["extract", "1.capsule", "--out", "code"],
    ] {
        assert_has!(
            case.cutape(words).exits(2).stderr,
            "is a capsule",
            "--export"
        );
    }
    let outcome = case.cutape(&["capsule", "1.capsule", "1", "--npy", "1.capsule"]);
    assert_has!(outcome.exits(2).stderr, "destroy the input");
    case.cutape(&["capsule", "1.capsule"]).exits(0);
}
