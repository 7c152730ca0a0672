//! A trace, bundle or capsule that a release wrote opens, whole, in every later one. Never change a sample.

use crate::harness::*;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples");
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/trace-v1");

/// Later releases may add keys, and change nothing else.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then
            .iter()
            .all(|(key, then)| now.get(key).is_some_and(|now| holds(now, then))),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

fn assert_reads_as_it_did(case: &Case, command: &str, sample: &str) {
    assert_gives(case, command, sample, &format!("{sample}.{command}.jsonl"));
}

/// The file `answer` holds what the release printed.
fn assert_gives(case: &Case, command: &str, sample: &str, answer: &str) {
    let outcome = case.cutape(&[command, sample, "--json"]).exits(0);
    let is_expected = |line: &str| sample.contains("-redacted.") && line.contains(": redacted;");
    assert!(
        outcome.stderr.lines().all(is_expected),
        "{}",
        outcome.stderr
    );
    let then = json_lines(&std::fs::read_to_string(answer).unwrap());
    let now = json_lines(&outcome.stdout);
    assert!(
        !then.is_empty() && now.len() == then.len(),
        "{command} gave {} lines",
        now.len()
    );
    for (now, then) in now.iter().zip(&then) {
        assert!(holds(now, then), "{now}\nwas\n{then}");
    }
}

#[test]
fn records_that_hold_changes_read_as_they_did() {
    assert_reads_as_it_did(&Case::empty(), "show", &format!("{VERSION_1}-changes"));
}

#[test]
fn loops_and_jumps_of_version_2_read_as_they_did() {
    assert_reads_as_it_did(&Case::empty(), "show", &format!("{SAMPLES}/trace-v2"));
}

#[test]
fn calls_into_libraries_read_as_they_did() {
    assert_reads_as_it_did(
        &Case::empty(),
        "show",
        &format!("{SAMPLES}/trace-v2-libraries"),
    );
}

#[test]
fn version_1_reads_as_it_did() {
    let case = Case::empty();
    for command in ["show", "buffer"] {
        assert_reads_as_it_did(&case, command, VERSION_1);
    }
    case.cutape(&["buffer", VERSION_1, "1", "--type", "f32"])
        .exits(0);
    case.cutape(&["extract", VERSION_1, "--out", "out"])
        .exits(0);
    assert_has!(case.read("out/launches/module_0001_01.ptx"), ".entry axpy");
}

#[test]
fn gpu_times_stacks_and_injected_errors_read_as_they_did() {
    assert_reads_as_it_did(&Case::empty(), "show", &format!("{VERSION_1}-options"));
}

#[test]
fn a_bundle_reads_as_the_trace_that_it_was_made_of() {
    let (case, bundle) = (Case::empty(), format!("{SAMPLES}/bundle-v1.tar.zst"));
    for command in ["show", "buffer"] {
        assert_gives(
            &case,
            command,
            &bundle,
            &format!("{VERSION_1}.{command}.jsonl"),
        );
    }
    let code = case.extract(&bundle);
    assert!(!code.is_empty() && code == case.extract(VERSION_1));
    let values = |sample| {
        case.cutape(&["buffer", sample, "1", "--type", "f32"])
            .exits(0)
            .stdout
    };
    assert_eq!(values(&bundle), values(VERSION_1));
}

#[test]
fn a_redacted_bundle_reads_as_it_did() {
    let bundle = format!("{SAMPLES}/bundle-v1-redacted.tar.zst");
    assert_reads_as_it_did(&Case::empty(), "show", &bundle);
}

fn is_described_and_replays_as_it_did(name: &str, driver: &str) {
    let (case, capsule) = (
        Case::empty(),
        format!("{SAMPLES}/capsule-v1-{name}.capsule"),
    );
    assert_gives(&case, "capsule", &capsule, &format!("{capsule}.jsonl"));
    let driver = build::driver(driver);
    let report = only(case.json(&["replay", &capsule, "--driver", driver.to_str().unwrap()]));
    assert_eq!(report["result"], "identical");
    assert!(column(list(&report["buffers"]), "changed").contains(&json!(true)));
}

test_each!(is_described_and_replays_as_it_did: linked_list("computing"), objects("sampling"));

#[test]
fn the_capsules_of_the_gpu_suite_are_described_as_they_were() {
    for name in ["list", "textures"] {
        let capsule = format!("{SAMPLES}/../gpu/stored/{name}.capsule");
        assert_gives(
            &Case::empty(),
            "capsule",
            &capsule,
            &format!("{capsule}.jsonl"),
        );
    }
}
