//! A damaged trace reads as far as it is whole, and says where it stops.

use crate::harness::*;
use std::fs;

const CALLS: &str = "trace/calls/calls.bin";

/// The length of a file without the unused zeros at its end.
fn used(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1
}

#[test]
fn a_cut_off_trace_gives_the_calls_before_the_cut() {
    let case = Case::new("calls", "marks").arg("5000").record();
    let whole = fs::read(case.path(CALLS)).unwrap();
    let mut kept = 0;
    for eighths in 4..8 {
        case.write(CALLS, &whole[..used(&whole) * eighths / 8 + 1]);
        let outcome = case.cutape(&["show", "trace", "--json"]).exits(0);
        assert_has!(outcome.stderr, "calls.bin");
        let numbers = marks(&json_lines(&outcome.stdout));
        assert_counts(&numbers, 1..=numbers.len() as u64);
        assert!(
            (kept + 1..5000).contains(&numbers.len()),
            "{} after {kept}",
            numbers.len()
        );
        kept = numbers.len();
        assert_has!(
            case.cutape(&["summary", "trace"]).exits(0).all(),
            "calls.bin"
        );
    }
}

#[test]
fn a_file_that_is_no_trace_is_named() {
    let case = Case::new("calls", "axpy").record();
    for contents in [&b""[..], b"short", &[0x5a; 20000]] {
        case.write(CALLS, contents);
        assert_has!(case.cutape(&["show", "trace"]).exits(2).stderr, "calls.bin");
    }
}

#[test]
fn a_newer_format_is_refused_by_its_version() {
    let case = Case::new("calls", "axpy").record();
    let mut meta = case.meta("calls");
    meta["format_version"] = json!(99);
    case.write("trace/calls/meta.json", meta.to_string());
    assert_has!(case.cutape(&["show", "trace"]).exits(2).stderr, "99");
}

#[test]
fn calls_are_still_read_when_another_file_is_damaged() {
    for name in ["meta.json", "catalog.jsonl"] {
        let case = Case::new("calls", "axpy").record();
        case.write(&format!("trace/calls/{name}"), "{\"broken\n");
        let outcome = case.cutape(&["show", "trace", "--json"]).exits(0);
        assert_eq!(outcome.stdout.lines().count(), 15);
        assert_has!(outcome.stderr, name);
    }
}

#[test]
fn a_missing_image_is_reported_and_the_others_are_extracted() {
    let case = Case::new("calls", "axpy").record();
    let images = files_under(&case.path("trace/calls/images"));
    fs::remove_file(
        images
            .iter()
            .min_by_key(|path| path.metadata().unwrap().len())
            .unwrap(),
    )
    .unwrap();
    assert_eq!(case.calls().len(), 15);
    let outcome = case.cutape(&["extract", "trace", "--out", "out"]);
    assert_ne!(outcome.code, 0);
    assert_has!(outcome.stderr, "images");
    assert_files(
        &module_files(&case.path("out")),
        &[("module_0001_01.ptx", images::KERNELS.as_bytes())],
    );
}

#[test]
fn one_damaged_process_does_not_hide_the_others() {
    let case = Case::new("processes", "fork").record();
    case.write("trace/processes_1/calls.bin", "ruined");
    let outcome = case.cutape(&["show", "trace", "--json"]).exits(0);
    assert_eq!(marks(&json_lines(&outcome.stdout)), [1, 2]);
    assert_has!(outcome.stderr, "processes_1");
}

#[test]
fn no_changed_byte_crashes_a_reader() {
    for (program, scenario) in [
        ("calls", "structures"),
        ("launches", "every_kind"),
        ("repeats", "rounds"),
    ] {
        let case = Case::new(program, scenario).arg("4").record();
        survives_changed_bytes(&case, program, &[]);
    }
}

/// Changes seeded bytes of a recorded program's calls, and runs the usual readers and `others`.
pub fn survives_changed_bytes(case: &Case, program: &str, others: &[&[&str]]) {
    let path = format!("trace/{program}/calls.bin");
    let whole = fs::read(case.path(&path)).unwrap();
    let places: Vec<_> = (0..whole.len()).filter(|&at| whole[at] != 0).collect();
    for seed in 0..60 {
        let (mut random, mut bytes) = (Seeded(seed), whole.clone());
        for _ in 0..=random.below(4) {
            let at = places[random.below(places.len() as u64) as usize];
            let length = (1 + random.below(10) as usize).min(bytes.len() - at);
            bytes[at..at + length].fill([0xff, random.below(256) as u8][seed as usize % 2]);
        }
        case.write(&path, bytes);
        for command in [
            &["show", "trace"][..],
            &["show", "trace", "--json"],
            &["summary", "trace"],
            &["check", "trace"],
        ]
        .iter()
        .chain(others)
        {
            let outcome = case.cutape(command);
            assert!(
                (0..=2).contains(&outcome.code),
                "seed {seed}, {command:?}: {outcome:?}"
            );
            if command.contains(&"--json") {
                json_lines(&outcome.stdout);
            }
        }
    }
}
