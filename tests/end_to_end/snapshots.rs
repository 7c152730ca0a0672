//! `run --snapshot`, `--copy-data` and `cutape buffer`.

use crate::harness::*;

/// Launch N of `copy_four` copies `[N, -1.5, 2, 8]` from allocation 1 to allocation 2.
fn three_copies(flags: &[&str]) -> Case {
    Case::new("launches", "three_copies")
        .driver("running")
        .flags(flags)
        .record_unchanged(Mode::Run)
}

fn buffers(case: &Case) -> Vec<Value> {
    case.json(&["buffer", "trace"])
}

/// A buffer's numbers, read back from its `.npy` file.
fn floats(case: &Case, buffer: &Value) -> Vec<f32> {
    let number = buffer["number"].to_string();
    let name = format!("{number}.npy");
    case.cutape(&["buffer", "trace", &number, "--type", "f32", "--npy", &name])
        .exits(0);
    let file = std::fs::read(case.path(&name)).unwrap();
    assert_eq!(file[..8], *b"\x93NUMPY\x01\x00");
    let (header, data) = file.split_at(10 + usize::from(u16::from_le_bytes([file[8], file[9]])));
    assert_has!(
        String::from_utf8_lossy(header),
        "'<f4'",
        &format!("({},)", data.len() / 4)
    );
    data.chunks(4)
        .map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap()))
        .collect()
}

#[test]
fn a_launchs_buffers_are_saved_before_and_after_it() {
    let case = three_copies(&["--snapshot", "copy_four@2"]);
    let buffers = buffers(&case);
    assert_eq!(column(&buffers, "launch"), [2; 4]);
    assert_eq!(column(&buffers, "kernel"), ["copy_four"; 4]);
    let find = |allocation: u32, when: &str| {
        only(
            buffers
                .iter()
                .filter(|buffer| buffer["allocation"] == allocation && buffer["when"] == when),
        )
    };
    assert_eq!(floats(&case, find(2, "before")), [1.0, -1.5, 2.0, 8.0]);
    assert_eq!(floats(&case, find(2, "after")), [2.0, -1.5, 2.0, 8.0]);
    assert_eq!(
        [&find(1, "after")["changed"], &find(2, "after")["changed"]],
        [false, true]
    );
    let number = find(2, "after")["number"].to_string();
    assert_has!(
        case.cutape(&["buffer", "trace", &number, "--type", "f32"])
            .exits(0)
            .stdout,
        "-1.5",
        "8",
        "NaN"
    );
    case.cutape(&["buffer", "trace", "999", "--type", "f32"])
        .exits(2);
}

#[test]
fn a_range_counts_each_kernels_own_launches() {
    for (choice, expected) in [
        ("copy@2-3", &[2, 3][..]),
        ("touch@3", &[3]),
        ("^touch$", &[1, 2, 3]),
    ] {
        let mut launches = column(&buffers(&three_copies(&["--snapshot", choice])), "launch");
        launches.dedup();
        assert_eq!(launches, expected, "{choice}");
    }
}

#[test]
fn the_budget_stops_saving_and_says_so() {
    let case = three_copies(&["--snapshot", "copy_four", "--snapshot-budget", "1"]);
    assert!(buffers(&case).len() < 12);
    assert_has!(case.outcome.stderr.clone() + &case.show(), "budget");
}

#[test]
fn the_data_of_copies_is_saved_on_request() {
    let case = three_copies(&["--copy-data"]);
    let buffers = buffers(&case);
    assert_eq!(column(&buffers, "when"), ["copy"; 4]);
    let firsts: Vec<_> = buffers
        .iter()
        .map(|buffer| floats(&case, buffer)[0])
        .collect();
    assert_eq!(firsts, [1.0, 2.0, 3.0, 3.0]);
}

#[test]
fn snapshots_are_skipped_with_a_remark_during_a_capture() {
    let case = Case::new("launches", "captured_graph")
        .flags(&["--snapshot", "axpy|touch"])
        .record();
    let mut functions = column(&buffers(&case), "function");
    functions.dedup();
    assert_eq!(functions, ["cuGraphLaunch"]);
    assert_has!(case.calls_of("cuLaunchKernel")[0]["remarks"], "captur");
}

/// The numbers that `cutape buffer` prints for these arguments.
fn printed(case: &Case, arguments: &[&str]) -> Vec<String> {
    let text = case
        .cutape(&[&["buffer", "trace"], arguments].concat())
        .exits(0)
        .stdout;
    let rows = text.lines().skip(2).filter_map(|line| line.split_once(':'));
    rows.flat_map(|(_, numbers)| numbers.split_whitespace())
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_copys_rows_are_saved_without_their_gaps() {
    let case = Case::new("waits", "shaped_copies")
        .flags(&["--copy-data"])
        .record();
    assert_eq!(
        column(&buffers(&case), "function"),
        ["cuMemcpy2D_v2", "cuMemcpyHtoDAsync_v2"]
    );
    assert_eq!(printed(&case, &["1"]), ["1", "2", "5", "6"]);
    assert_eq!(printed(&case, &["2", "--type", "u16"]), ["1541", "2055"]);
}

#[test]
fn mappings_that_touch_are_one_buffer() {
    let case = Case::new("waits", "mappings")
        .flags(&["--snapshot", "number"])
        .record();
    let (before, offset) = (&buffers(&case)[0], (2 << 20) + 8);
    assert_eq!(
        json!([before["bytes"], before["offsets"]]),
        json!([4 << 20, [offset]])
    );
    assert_eq!(
        printed(
            &case,
            &["1", "--offset", &offset.to_string(), "--count", "1"]
        ),
        ["77"]
    );
}

#[test]
fn every_kind_of_allocation_is_saved_whatever_the_filters_leave_out() {
    let case = Case::new("launches", "every_kind")
        .env("CUTAPE_SNAPSHOT", "touch")
        .env("CUTAPE_FUNCTIONS", "cuInit")
        .record_in(Mode::DropIn);
    let mut allocations = column(&buffers(&case), "allocation");
    allocations.dedup();
    assert_eq!(allocations, [1, 2, 3, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn a_kernel_that_faults_leaves_what_it_was_given() {
    let case = Case::new("launches", "fault")
        .driver("running")
        .flags(&["--snapshot", "faulting"])
        .record();
    assert_eq!(column(&buffers(&case), "when"), ["before"]);
    assert_has!(
        case.calls_of("cuLaunchKernel")[3]["remarks"],
        "ILLEGAL_ADDRESS"
    );
}

#[test]
fn wrong_choices_and_ranges_are_refused_with_the_cause() {
    let case = three_copies(&["--copy-data"]);
    for (choice, cause) in [
        ("a@0", "from 1"),
        ("a@3-2", "@3-2"),
        ("a@x", "@x"),
        ("(", "unclosed"),
    ] {
        assert_has!(
            case.cutape(&["run", "--snapshot", choice, "true"])
                .exits(2)
                .stderr,
            cause
        );
    }
    for (flag, value) in [("--offset", "2"), ("--offset", "20"), ("--count", "5")] {
        let outcome = case.cutape(&["buffer", "trace", "1", "--type", "f32", flag, value]);
        assert_has!(outcome.exits(2).stderr, flag);
    }
    case.write("trace/launches/buffers.zst", "cut");
    assert_has!(
        case.cutape(&["buffer", "trace", "1"]).exits(2).stderr,
        "buffers.zst is cut off"
    );
}

#[test]
fn the_closing_line_says_why_nothing_was_saved() {
    let spent = three_copies(&["--snapshot", "copy_four", "--snapshot-budget", "1"]);
    assert_has!(
        spent.outcome.stderr,
        "saved nothing: the first buffer did not fit the budget"
    );
    assert_has!(
        three_copies(&["--snapshot", "absent"]).outcome.stderr,
        "saved nothing: no launch matched"
    );
}
