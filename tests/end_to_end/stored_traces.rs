//! A trace that a release wrote opens, whole, in every later one. Never change a sample.

use crate::harness::*;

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
    let outcome = case.cutape(&[command, sample, "--json"]).exits(0);
    assert_eq!(outcome.stderr, "");
    let then = json_lines(&std::fs::read_to_string(format!("{sample}.{command}.jsonl")).unwrap());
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
