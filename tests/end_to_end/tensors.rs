//! The blocks of PyTorch's allocator, from a stand-in for its two libraries.

use crate::harness::*;
use trace_format::capsule::{Capsule, Part};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/torch");
const MIB: u64 = 1 << 20;

/// Builds the two libraries in the case's folder.
pub fn with_torch(case: Case, linking: &str) -> Case {
    let needs = ["-L.", "-lc10", "-Wl,-rpath,$ORIGIN", linking];
    for (name, flags) in [("c10", &[][..]), ("c10_cuda", &needs[..])] {
        let (source, library) = (format!("{SOURCES}/{name}.c"), format!("lib{name}.so"));
        let mut cc = case.tool("cc");
        cc.args(["-shared", "-fPIC", &source, "-o", &library]);
        build::succeed(cc.args(flags));
    }
    case
}

fn scenario(name: &str) -> Case {
    with_torch(Case::new("tensors", name), "-Wl,-z,lazy")
}

/// The block of a launch's first argument: its id and size, and the offset in it.
fn first_block(call: &Value) -> [u64; 3] {
    let block = &call["kernel"]["params"][0]["pointers"][0]["block"];
    ["id", "size", "offset"].map(|key| block[key].as_u64().unwrap_or_else(|| panic!("{call}")))
}

fn is_recorded(_: &str, mode: Mode, linking: &str, variable: &str) {
    let case = with_torch(Case::new("tensors", "plain"), linking)
        .env(variable, "1")
        .record_unchanged(mode);
    assert_eq!(case.outcome.stdout, "6 reports, 1536 bytes\n");
    assert_eq!(case.processes(), ["tensors"]);
    let launch = case.call("cuLaunchKernel");
    assert_eq!(first_block(&launch), [2, 3 * MIB, 2 * MIB + 64]);
    let pointer = &launch["kernel"]["params"][0]["pointers"][0];
    let filled = &case.call("cuMemsetD8_v2")["transfers"][0]["to"];
    assert_eq!(pointer["block"]["address"], filled["block"]["address"]);
    assert_has!(
        case.show(),
        "(block 2+2097216)",
        "(block 3+8)",
        "blocks: 3 (512 bytes)\n"
    );
    let reserved = if variable == "EXPANDABLE" { 4 } else { 64 } * MIB;
    assert_eq!(
        case.summary()["memory"]["blocks"],
        json!({"count": 3, "peak_bytes": 3 * MIB + 1024, "live_bytes": 1536,
            "peak_reserved_bytes": reserved, "reserved_bytes": reserved})
    );
}

test_each!(is_recorded:
    bound_at_once(Mode::Run, "-Wl,-z,lazy", "NOW"),
    bound_lazily(Mode::Run, "-Wl,-z,lazy", "LAZY"),
    bound_in_read_only_memory(Mode::Run, "-Wl,-z,relro,-z,now", "NOW"),
    called_without_a_plt(Mode::Run, "-fno-plt", "NOW"),
    loaded_after_the_driver(Mode::Run, "-Wl,-z,lazy", "LATE"),
    in_expandable_segments(Mode::Run, "-Wl,-z,lazy", "EXPANDABLE"),
    in_drop_in_mode(Mode::DropIn, "-Wl,-z,lazy", "LAZY"),
);

#[test]
fn a_filter_keeps_blocks_as_long_as_it_keeps_allocations() {
    let blocks = |flags: &[&str]| {
        let case = scenario("plain").flags(flags).record_unchanged(Mode::Run);
        case.summary()["memory"]["blocks"]["count"].clone()
    };
    assert_eq!(blocks(&["--kernels", "none"]), 3);
    assert_eq!(blocks(&["--functions", "Launch"]), Value::Null);
}

fn outlives_the_calls(_: &str, variable: &str, flags: &[&str]) {
    let case = scenario("long_run").env(variable, "1");
    let case = case.flags(&["--keep", "256K"]).flags(flags).record();
    let summary = case.summary();
    assert_eq!(summary["cut"], true);
    let blocks = &summary["memory"]["blocks"];
    assert_eq!(blocks["count"], 40_001);
    assert_eq!(blocks["live_bytes"], 5 * MIB + 200 * (1024 + 512));
    let reserved = if variable == "EXPANDABLE" { 6 } else { 64 } * MIB;
    assert_eq!(blocks["reserved_bytes"], reserved);
    assert_eq!(first_block(&case.call("cuLaunchKernel")), [1, 5 * MIB, 8]);
    case.cutape(&["check", "trace"]).exits(0);
}

test_each!(outlives_the_calls:
    kept("NOW", &[]),
    kept_expandable("EXPANDABLE", &[]),
    kept_beside_a_model("NOW", &["--snapshot", "none"]),
);

#[test]
fn check_finds_freed_blocks_and_overruns() {
    let case = scenario("mistakes").record();
    let found = json_lines(&case.cutape(&["check", "trace", "--json"]).exits(1).stdout);
    let brief = |one: &Value| json!([one["kind"], one["function"], one["block"]["id"]]);
    assert_eq!(
        Value::from_iter(found.iter().map(brief)),
        json!([
            ["use-after-free", "cuLaunchKernel", 2],
            ["use-after-free", "cuLaunchKernel", 2],
            ["use-after-free", "cuMemcpyDtoH_v2", 2],
            ["out-of-bounds", "cuMemcpyHtoD_v2", 3],
            ["use-after-free", "cuGraphLaunch", 5]
        ])
    );
    assert_has!(
        case.cutape(&["check", "trace"]).stdout,
        "20 bytes are written to offset 500 of block 3 (512 bytes): 8 too many",
        "freed by PyTorch's allocator",
        "(block 2+16 freed)"
    );
}

#[test]
fn check_accepts_reuse_graph_pools_old_pointers_in_structs_and_end_pointers() {
    let outcome = scenario("legal").record().cutape(&["check", "trace"]);
    assert_has!(
        outcome.stderr,
        "one past the end of block 1",
        "unused address beyond block 6"
    );
    assert_eq!(outcome.exits(0).stdout, "no findings\n");
}

fn saves_blocks(_: &str, variable: &str) {
    let case = scenario("computing").driver("computing").env(variable, "1");
    let flags = ["--snapshot", "scale@1", "--capture", ".@1-2"];
    let case = case.flags(&flags).record();
    let saved = case.json(&["buffer", "trace"]);
    assert_eq!(column(&saved, "bytes"), [4096, 4096]);
    assert_eq!(saved[1]["block"]["id"], 2);
    assert_has!(case.cutape(&["buffer", "trace"]).stdout, "block 2");

    let mut files = files_under(&case.path("trace/tensors/capsules"));
    files.sort();
    assert_eq!(files.len(), 3);
    let driver = build::driver("computing");
    for (file, blocks) in files.iter().zip([&[2][..], &[2], &[8, 10, 6, 4]]) {
        let capsule = Capsule::open(file).unwrap();
        let block = |buffer: &trace_format::capsule::Buffer| match buffer.part {
            Some(Part::Block(id)) => Some(id),
            _ => None,
        };
        let buffers = capsule.buffers();
        assert_eq!(Vec::from_iter(buffers.iter().filter_map(block)), blocks);
        assert!(buffers.iter().map(|one| one.bytes).sum::<u64>() < 300 << 10);
        let paths = [file, &driver].map(|path| path.to_str().unwrap());
        let report = case.json(&["replay", paths[0], "--driver", paths[1]]);
        let report = report.last().unwrap();
        assert_eq!(report["result"], "identical", "{report}");
        assert_eq!(report["relocated"], 0);
        let strays = |one: &&Value| one["part"] == "margin" && one["changed"] == true;
        let strayed = list(&report["buffers"]).iter().filter(strays).count();
        assert_eq!(strayed, usize::from(*file == files[1]));
    }
}

test_each!(saves_blocks: saved("NOW"), saved_expandable("EXPANDABLE"));

#[test]
fn a_graphs_kernel_gets_the_block_that_it_was_captured_with() {
    let case = scenario("captured").flags(&["--snapshot", ".", "--capture", "."]);
    let case = case.record();
    let saved = case.json(&["buffer", "trace"]);
    assert_eq!(column(&saved, "bytes"), [8192, 8192]);
    let capsule = Capsule::open(&only(files_under(&case.path("trace/tensors/capsules")))).unwrap();
    let parts = capsule.buffers().iter().filter(|one| one.part.is_some());
    assert_eq!(
        Vec::from_iter(parts.map(|one| (one.part.unwrap(), one.bytes))),
        [
            (Part::Block(2), 8192),
            (Part::Margin, 32 << 10),
            (Part::Margin, 32 << 10)
        ]
    );
}

#[test]
fn all_memory_is_captured_in_whole_allocations() {
    let case = scenario("plain").flags(&["--capture", ".", "--capture-all-memory"]);
    let case = case.record();
    let capsule = Capsule::open(&only(files_under(&case.path("trace/tensors/capsules")))).unwrap();
    let sizes = capsule.buffers().iter().map(|one| one.bytes);
    assert_eq!(sizes.max(), Some(64 * MIB));
}

#[test]
fn diff_follows_tensors_wherever_they_lie() {
    let first = scenario("placed").flags(&["--snapshot", "."]).record();
    let compared = |variant, code| {
        let second = scenario("placed").arg(variant).flags(&["--snapshot", "."]);
        let second = second.record();
        let other = second.path("trace");
        let words = ["diff", "trace", other.to_str().unwrap(), "--json"];
        json_lines(&first.cutape(&words).exits(code).stdout)
    };
    assert_eq!(only(compared("elsewhere", 0))["counts"], json!({}));
    let found = compared("other", 1);
    assert_eq!(found[0]["subject"], "cuLaunchKernel");
    assert_has!(found[0], "byte 0 of block 10 (512 bytes)");
}

/// The Python program, with the size of its last request.
fn leaking(request: u64) -> Option<Case> {
    let case = Case::empty();
    let script = "import ctypes, sys; assert sys.version_info >= (3, 10)";
    let probe = case.tool("python3").args(["-c", script]).output();
    if !probe.is_ok_and(|output| output.status.success()) {
        skip("python3 is not on PATH, or older than 3.10");
        return None;
    }
    let case = case.arg("python3").arg(format!("{SOURCES}/leaking.py"));
    Some(with_torch(case.arg(request.to_string()), "-Wl,-z,lazy"))
}

/// The number of the line that has this comment.
fn line(comment: &str) -> usize {
    let mut lines = include_str!("../programs/torch/leaking.py").lines();
    1 + lines
        .position(|line| line.ends_with(&format!("# {comment}")))
        .unwrap()
}

fn brief(holders: &Value) -> Value {
    let row = |one: &Value| json!([one["python"][0]["line"], one["bytes"], one["count"]]);
    list(holders).iter().map(row).collect()
}

#[test]
fn holders_at_the_peak_are_listed_by_line() {
    let Some(case) = leaking(512) else { return };
    let case = case.record();
    let memory = &case.summary()["memory"];
    assert_eq!(memory["peak_used_bytes"], 18 * MIB);
    assert_eq!(
        brief(&memory["holders"]),
        json!([
            [line("leak"), 10 * MIB, 10],
            [line("weights"), 4 * MIB, 1],
            [line("passing"), 3 * MIB, 1],
            [line("foreign"), MIB, 1]
        ])
    );
    let place = |comment| format!("leaking.py:{} in <module>", line(comment));
    let summary = case.cutape(&["summary", "trace"]).stdout;
    assert_has!(summary, "Held at the peak", &place("leak"));
    assert_has!(summary, "peak 17.0 MiB used and 64.0 MiB reserved");
    let made = format!("blocks: 1 (4194304 bytes) from {}", place("weights"));
    assert_has!(case.show(), &made);
    let filled = &case.calls_of("cuMemsetD8_v2")[0]["transfers"][0]["to"];
    assert_eq!(filled["block"]["python"][0]["line"], line("weights"));
    let findings = case.cutape(&["check", "trace"]).exits(1).stdout;
    assert_has!(findings, &format!(", from {}", place("passing")));
    case.cutape(&["report", "trace", "--out", "page.html"]);
    assert_has!(case.read("page.html"), "\"peak\":[[\"leaking.py:");
}

fn runs_out(_: &str, request: u64, title: &str) {
    let Some(case) = leaking(request) else { return };
    case.play(Mode::Run).exits(1);
    let shortage = &case.summary()["memory"]["out_of_memory"];
    assert_eq!(shortage["python"][0]["line"], line("request"));
    assert_eq!(
        brief(&shortage["holders"])[0],
        json!([line("leak"), 10 * MIB, 10])
    );
    let verdict = case.cutape(&["why", "trace"]).exits(1).stdout;
    assert_has!(
        Vec::from_iter(verdict.split_whitespace()).join(" "),
        title,
        &format!("at leaking.py:{} in <module> while", line("request")),
        "held 65.0 MiB",
        "reserved 64.0 MiB, of which 14.0 MiB was in use and 50.0 MiB was not",
        &format!("in 10 blocks of 1.0 MiB, from leaking.py:{}", line("leak"))
    );
}

test_each!(runs_out:
    refused_by_the_driver(1 << 45, "CUDA_ERROR_OUT_OF_MEMORY"),
    refused_by_the_allocator(100 * MIB, "PyTorch's allocator ran out of memory"),
);

#[test]
fn python_can_load_the_recorder_by_itself() {
    let Some(case) = leaking(512) else { return };
    let case = (case.arg(build::LIB_DIR.join("libcuda.so.1")))
        .env("ZLUDA_CUDA_LIB", build::driver("simulated"))
        .env("ZLUDA_DUMP_DIR", "trace")
        .record_in(Mode::Untraced);
    assert_eq!(case.summary()["memory"]["blocks"]["count"], 22);
}
