//! A run stays within its bound on disk, and there keeps its start and its newest calls.

use crate::harness::*;
use std::os::unix::fs::MetadataExt;

const BOUND: u64 = 2 << 20;

fn bounded(scenario: &str) -> Case {
    Case::new("storage", scenario).env("CUTAPE_MAX_SIZE", "2M")
}

#[track_caller]
fn assert_within(case: &Case, bound: u64) {
    let files = files_under(&case.path("trace"));
    let sizes = files
        .iter()
        .map(|file| file.metadata().unwrap().blocks() * 512);
    let size: u64 = sizes.sum();
    assert!((bound / 4..=bound).contains(&size), "{size} bytes");
}

/// The numbers count from 1, and after one gap on to `last`.
#[track_caller]
fn assert_lacks_only_the_middle(numbers: &[u64], last: u64) {
    let gap = (numbers.iter().zip(1..)).position(|(&found, expected)| found != expected);
    let (start, newest) = numbers.split_at(gap.expect("no call was dropped"));
    assert!(
        start.len() > 100 && newest.len() > 100,
        "{} and {}",
        start.len(),
        newest.len()
    );
    assert_counts(newest, newest[0]..=last);
}

#[track_caller]
fn assert_keeps_both_ends(case: &Case, process: &str, last: u64) {
    let folder = format!("trace/{process}");
    let shown = case.cutape(&["show", &folder, "--json"]).exits(0);
    assert_lacks_only_the_middle(&marks(&json_lines(&shown.stdout)), last);
    assert_has!(shown.stderr, "the middle is missing");
    assert_lacks!(shown.stderr, "calls.bin");
    let summary = only(case.json(&["summary", &folder]));
    let state = json!([summary["cut"], summary["lost"], summary["unfinished"]]);
    assert_eq!(state, json!([true, 0, []]));
}

#[test]
fn processes_that_run_together_share_the_bound() {
    for mode in [Mode::Run, Mode::DropInBinary] {
        let case = bounded("workers").arg("150000").arg("4").record_in(mode);
        assert_within(&case, BOUND);
        assert_eq!(case.processes().len(), 4);
        for process in case.processes() {
            assert_keeps_both_ends(&case, &process, 150_000);
        }
        case.cutape(&["check", "trace"]).exits(2);
    }
}

#[test]
fn the_commands_of_a_script_share_it_too_and_the_last_still_has_room() {
    let script = "for step in 1 2 3; do \"$0\" workers 150000 1; done";
    let case = Case::empty().arg("sh").arg("-c").arg(script);
    let case = case
        .arg(build::program("storage"))
        .env("CUTAPE_MAX_SIZE", "2M");
    let case = case.record_in(Mode::DropInBinary);
    assert_within(&case, BOUND);
    assert_keeps_both_ends(&case, "storage_2", 150_000);
}

#[test]
fn the_next_run_in_a_folder_has_a_bound_of_its_own() {
    let case = bounded("workers").arg("150000").arg("1").record().record();
    let size = |name| case.path(name).join("calls.bin").metadata().unwrap().len();
    assert!(size("trace/storage_1") > size("trace/storage") * 3 / 4);
}

#[test]
fn the_log_keeps_its_start_and_its_newest_lines() {
    let case = bounded("workers")
        .arg("100000")
        .arg("1")
        .record_in(Mode::DropIn);
    assert_within(&case, BOUND);
    assert_has!(only(case.outcome.warnings()), "2.0 MiB", "--max-size");
    let log = case.read("trace/storage/log.txt");
    let number = |line: &str| {
        let digits = line
            .strip_prefix("cuCtxGetApiVersion(ctx: 0x")?
            .split(',')
            .next()?;
        u64::from_str_radix(digits, 16).ok()
    };
    assert_lacks_only_the_middle(&Vec::from_iter(log.lines().filter_map(number)), 100_000);
    let other = only(
        log.lines()
            .filter(|line| !line.ends_with(" -> CUDA_SUCCESS")),
    );
    assert_has!(other, "lines are missing here");
}

#[test]
fn threads_that_ended_in_the_middle_leave_no_unfinished_call() {
    let case = bounded("threads").record();
    assert_within(&case, BOUND);
    let (numbers, summary) = (marks(&case.calls()), case.summary());
    assert_eq!((numbers[0], numbers.last()), (1, Some(&200_000)));
    assert_eq!(
        json!([summary["cut"], summary["unfinished"]]),
        json!([true, []])
    );
}

fn leaves_room_for_calls(_: &str, scenario: &str, flags: &[&str]) {
    let case = bounded(scenario).flags(flags).record();
    assert_within(&case, BOUND);
    assert_has!(case.outcome.stderr, "--max-size");
    assert_counts(&marks(&case.calls()), 1..=100);
}

test_each!(leaves_room_for_calls:
    many_images("images", &[]), many_members("images", &["--text"]),
    many_buffers("buffers", &["--copy-data"]), many_capsules("buffers", &["--capture", "touch@1-"]),
);

#[test]
fn a_process_that_finds_no_room_leaves_no_all_clear() {
    let case = Case::new("storage", "relay").arg("12");
    let case = case.flags(&["--max-size", "256K"]).record();
    assert!(case.processes().len() < 12);
    assert_within(&case, 256 << 10);
    for command in ["check", "why"] {
        assert_has!(
            case.cutape(&[command, "trace"]).exits(2).all(),
            "--max-size"
        );
    }
}

#[test]
fn hosts_divide_the_bound() {
    let case = bounded("workers").arg("150000").arg("1");
    let case = case
        .env("WORLD_SIZE", "32")
        .env("LOCAL_WORLD_SIZE", "8")
        .record();
    assert_within(&case, BOUND / 4);
}

#[test]
fn by_default_four_fifths_of_a_disk_stay_free() {
    const MOUNT: &str = "mkdir trace && mount -t tmpfs -o size=5m none trace";
    if Case::empty()
        .shell(&format!("unshare -rm sh -c '{MOUNT}'"))
        .code
        != 0
    {
        return skip("mounting a tmpfs in a private namespace is not allowed here");
    }
    let script = format!(
        "{MOUNT} && \"$0\" workers 150000 2 && head -c 4194304 /dev/zero >trace/checkpoint \
         && cp -r trace/storage_1 . && umount trace && mv storage_1 trace"
    );
    for mode in [Mode::DropIn, Mode::DropInBinary] {
        let words = ["unshare", "-rm", "sh", "-c", &script];
        let case = words.iter().fold(Case::empty(), Case::arg);
        let case = case.arg(build::program("storage")).record_in(mode);
        assert_keeps_both_ends(&case, "storage_1", 150_000);
    }
}

#[test]
fn each_process_finds_its_folder_with_a_few_calls() {
    if Case::empty().shell("strace -o /dev/null true").code != 0 {
        return skip("strace is missing, or not allowed");
    }
    let words = ["strace", "-f", "-e", "trace=mkdir,mkdirat", "-o", "made"];
    let case = words.iter().fold(Case::empty(), Case::arg);
    let case = case.arg(build::program("storage")).arg("relay").arg("40");
    let case = case.record_in(Mode::DropInBinary);
    let numbered = (1..40).map(|number| format!("storage_{number}"));
    let mut names: Vec<_> = numbered.chain(["storage".to_owned()]).collect();
    names.sort();
    assert_eq!(case.processes(), names);
    let made = case.read("made").matches("mkdir").count();
    assert!((40..=4 * 40).contains(&made), "{made} calls");
}
