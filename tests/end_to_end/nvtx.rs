//! Ranges, marks and names that a program gives through NVIDIA's NVTX headers reach the readers.
//!
//! `NVTX_INCLUDE` names the folder that holds `nvtx3`: see `docs/development.md`.

use crate::harness::*;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

const VARIABLE: &str = "NVTX_INJECTION64_PATH";

fn scenario(name: &str) -> Option<Case> {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    let Some(headers) = std::env::var_os("NVTX_INCLUDE") else {
        skip("NVTX_INCLUDE does not name a folder with NVTX's headers");
        return None;
    };
    let program = PROGRAM.get_or_init(|| {
        let program = build::program("calls").with_file_name("nvtx");
        let mut cc = Command::new("cc");
        cc.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("programs"));
        cc.args(["-std=gnu11", "-pthread", "nvtx.c", "-o"])
            .arg(&program);
        cc.arg("-I").arg(headers).arg("-L").arg(&*build::LIB_DIR);
        build::succeed(cc.args(["-lcuda", "-ldl"]));
        program
    });
    Some(Case::empty().arg(program).arg(name))
}

fn ranges_of_marks(case: &Case) -> Value {
    column(&case.calls_of(MARK), "ranges").into()
}

#[test]
fn calls_carry_the_ranges_of_their_thread_outermost_first() {
    for mode in [Mode::Run, Mode::DropIn] {
        let Some(case) = scenario("ranges") else {
            return;
        };
        let case = match mode {
            Mode::Run => case,
            _ => case.env(VARIABLE, "libcuda.so.1"),
        };
        let case = case.record_unchanged(mode);
        let run = "SECRET run";
        let expected = json!([
            [run],
            [run, "größe", "registered"],
            [run, "registered"],
            [run, "first", "second"],
            ["in thread"],
            [run, "second"],
            null
        ]);
        assert_eq!(ranges_of_marks(&case), expected);
        assert_eq!(case.call("cuInit")["ranges"], json!([run]));
    }
}

#[test]
fn show_and_summary_go_by_range_and_a_redacted_bundle_names_none() {
    let Some(case) = scenario("ranges") else {
        return;
    };
    let case = case.record();
    assert_has!(
        case.show(),
        "\n    in range SECRET run > größe > registered\n"
    );
    assert_eq!(
        marks(&case.json(&["show", "trace", "--only", "^second$"])),
        [4, 6]
    );
    let summary = case.summary();
    let row = |row: &Value| json!([row["name"], row["launches"], row["allocated_bytes"]]);
    let rows: Vec<_> = list(&summary["ranges"]).iter().map(row).collect();
    assert_eq!(
        rows,
        ["SECRET run", "größe", "registered"].map(|name| json!([name, 1, 4096]))
    );

    let page = case
        .cutape(&["bundle", "trace", "--out", "bug", "--redact"])
        .exits(0)
        .stdout;
    let calls = case.cutape(&["show", "bug", "--json"]).exits(0).stdout;
    assert_has!(calls, r#""ranges":["(unknown)"]"#);
    assert_lacks!(page + &calls, "SECRET", "registered");
}

#[test]
fn the_timeline_has_ranges_as_slices_and_the_names_of_threads_and_streams() {
    let Some(case) = scenario("ranges") else {
        return;
    };
    let slices = "select slice.name || ', ' || track.name || ', depth ' || depth || iif(dur > 0, '', ', no length')
        from slice join track on track.id = track_id where track.name like 'NVTX%' order by ts";
    let threads = "select name from thread where name is not null and tid > 0 order by name";
    let streams = "select name from track where name like '%stream%'";
    let Some([slices, threads, streams]) =
        crate::timeline::ask(&case.record(), [slices, threads, streams])
    else {
        return;
    };
    let expected = json!([
        "SECRET run, NVTX, depth 0",
        "größe, NVTX, depth 1",
        "registered, NVTX SECRET library, depth 0",
        "first, NVTX, depth 0",
        "second, NVTX, depth 0",
        "in thread, NVTX, depth 0",
        "a mark, NVTX, depth 1, no length"
    ]);
    assert_eq!(slices, expected);
    assert_eq!(threads, json!(["helper", "trainer"]));
    assert_eq!(streams, json!(["queued on compute (default stream)"]));
}

#[test]
fn bad_arguments_and_unpaired_calls_do_no_harm() {
    let Some(case) = scenario("misuse") else {
        return;
    };
    let case = case.record();
    let expected = json!([["", "", "", "", "x".repeat(256), "\x1b[2J"], [""]]);
    assert_eq!(ranges_of_marks(&case), expected);
    assert_lacks!(case.cutape(&["show", "trace", "--json"]).stdout, "\x1b");
}

#[test]
fn ranges_outlast_the_calls_that_keep_drops() {
    let Some(case) = scenario("long_run") else {
        return;
    };
    let case = case.flags(&["--keep", "1M"]).record();
    let calls = case.calls_of(MARK);
    assert!((1000..90_000).contains(&calls.len()), "{}", calls.len());
    // The call that begins a block comes before that block's account of the open ranges.
    for (call, number) in calls.iter().zip(marks(&calls)).skip(1) {
        assert_eq!(
            call["ranges"],
            json!(["job", "epoch", format!("step {}", number - 1)])
        );
    }
}

#[test]
fn another_tools_claim_stands_and_drop_in_mode_makes_its_own() {
    for mode in [Mode::Run, Mode::DropIn] {
        for claim in [None, Some("/another/tool.so"), Some("")] {
            let Some(mut case) = scenario("after_start") else {
                return;
            };
            if let Some(path) = claim {
                case = case.env(VARIABLE, path);
            }
            let case = case.record_in(mode);
            let ours = if mode == Mode::Run {
                "/dev/null/cutape-nvtx"
            } else {
                "libcuda.so.1"
            };
            assert_eq!(case.outcome.stdout.trim(), claim.unwrap_or(ours));
            assert_eq!(
                ranges_of_marks(&case),
                json!([claim.is_none().then_some(["late"])])
            );
        }
    }
}

#[test]
fn no_nvtx_leaves_the_variable_unset() {
    let Some(case) = scenario("after_start") else {
        return;
    };
    let case = case.flags(&["--no-nvtx"]).record();
    assert_eq!(case.outcome.stdout, "unset\n");
    assert_eq!(ranges_of_marks(&case), json!([null]));
}

#[test]
fn a_range_alone_starts_no_recording() {
    let Some(case) = scenario("without_cuda") else {
        return;
    };
    assert_eq!(case.record().processes(), [""; 0]);
}

#[test]
fn an_allocator_announces_its_blocks_through_the_memory_api() {
    let Some(case) = scenario("pool") else {
        return;
    };
    let case = case.record();
    let block = |kernel: &Value| {
        let block = &kernel["params"][0]["pointers"][0]["block"];
        json!([block["size"], block["freed"] == true])
    };
    let expected = json!([
        [1024, false],
        [3072, false],
        [512, true],
        [3072, true],
        [2048, false],
        [2048, true]
    ]);
    assert_eq!(
        case.kernels().iter().map(block).collect::<Value>(),
        expected
    );
    assert_eq!(
        case.summary()["ranges"][0]["block_bytes"],
        512 + 1024 + 2048 + 3072
    );
}

#[test]
fn regions_that_limit_nothing_give_no_finding() {
    if let Some(case) = scenario("legal_heaps") {
        assert_has!(
            case.record().cutape(&["check", "trace"]).exits(0).stdout,
            "no findings"
        );
    }
}

#[test]
fn a_signal_handler_may_make_the_first_call_in_the_middle_of_a_range() {
    let Some(case) = scenario("first_call_in_handler") else {
        return;
    };
    let calls = case.driver("lean").record().calls_of("cuInit");
    assert_eq!(column(&calls, "status"), ["CUDA_SUCCESS"; 40]);
}
