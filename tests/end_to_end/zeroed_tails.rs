//! Zeros in place of a file's end, as after a power cut or a sparse copy, are damage.

use crate::harness::*;
use std::fs;
use std::path::Path;
use trace_format::read::Process;

/// What is wrong with a process once `calls.bin` holds only so many of its bytes, and then zeros.
fn problems_after(folder: &Path, whole: &[u8], kept: usize) -> Vec<String> {
    let mut bytes = whole.to_vec();
    bytes[kept..].fill(0);
    fs::write(folder.join("calls.bin"), bytes).unwrap();
    Process::open(folder).unwrap().problems()
}

#[test]
fn zeros_from_any_byte_on_are_noticed() {
    for (scenario, flags) in [
        ("marks", &[][..]),
        ("marks", &["--keep", "256K"]),
        ("axpy", &[]),
    ] {
        let case = Case::new("calls", scenario)
            .arg("30000")
            .flags(flags)
            .record();
        let folder = case.path("trace/calls");
        let whole = fs::read(folder.join("calls.bin")).unwrap();
        assert_eq!(problems_after(&folder, &whole, whole.len()), [""; 0]);
        let seeded = (0..50).map(|seed| Seeded(seed).below(whole.len() as u64 - 24) as usize + 16);
        for kept in seeded
            .chain((4096..whole.len()).step_by(4096))
            .chain([16, whole.len() - 8])
        {
            assert_has!(
                only(problems_after(&folder, &whole, kept)),
                "calls.bin",
                "damaged"
            );
        }
    }
}

#[test]
fn the_calls_before_the_zeros_are_read_and_none_is_made_up() {
    let case = Case::new("calls", "marks").arg("5000").record();
    let folder = case.path("trace/calls");
    let whole = fs::read(folder.join("calls.bin")).unwrap();
    for kept in 30_000..30_024 {
        problems_after(&folder, &whole, kept);
        let numbers = marks(&case.calls());
        assert!((500..5000).contains(&numbers.len()), "{}", numbers.len());
        assert_counts(&numbers, 1..=numbers.len() as u64);
    }
    assert_has!(case.cutape(&["check", "trace"]).exits(2).all(), "zeros");
}

#[test]
fn a_version_1_trace_is_judged_by_the_evidence() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/trace-v1/launches");
    let case = Case::empty();
    case.shell(&format!("cp -r '{sample}' trace && chmod -R u+w trace"))
        .exits(0);
    let folder = case.path("trace");
    let whole = fs::read(folder.join("calls.bin")).unwrap();
    assert_eq!(problems_after(&folder, &whole, whole.len()), [""; 0]);
    // Before the first block, and inside a launch.
    for kept in [4096, 4608] {
        assert_has!(problems_after(&folder, &whole, kept).join("\n"), "zeros");
    }
}
