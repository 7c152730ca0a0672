//! Perfetto's own trace processor reads `cutape timeline` as we mean it.
//!
//! `PERFETTO_UI` names a build of Perfetto's UI: see `docs/development.md`.

use crate::harness::*;

const COMPLAINTS: &str =
    "select name from stats where value > 0 and severity in ('error', 'data_loss')";
const ARROWS: &str = "select a.name || ' > ' || b.name || ' on ' || track.name from flow
    join slice a on a.id = slice_out join slice b on b.id = slice_in
    join track on track.id = b.track_id order by b.ts";

/// Writes the timeline, and gives the rows of each query if the trace processor is at hand.
pub fn ask<const N: usize>(case: &Case, queries: [&str; N]) -> Option<[Value; N]> {
    case.cutape(&["timeline", "trace", "--out", "timeline"])
        .exits(0);
    let Some(folder) = std::env::var_os("PERFETTO_UI") else {
        skip("PERFETTO_UI does not name a folder with Perfetto's trace_processor.wasm");
        return None;
    };
    if case.tool("node").arg("--version").output().is_err() {
        skip("Node.js is not installed");
        return None;
    }
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/viewers/trace_processor.js");
    let mut node = case.tool("node");
    node.arg(script)
        .arg(folder)
        .args(["timeline", COMPLAINTS])
        .args(queries);
    let mut answers = json_lines(&build::succeed(&mut node));
    assert_eq!(answers.remove(0), json!([]));
    Some(answers.try_into().unwrap())
}

#[test]
fn arrows_lead_from_launches_to_kernels_with_their_gpu_times() {
    let case = crate::gpu_time::recorded("kernel_times");
    let durations = "select '' || dur from slice join flow on slice.id = slice_in order by ts";
    let Some([arrows, durations]) = ask(&case, [ARROWS, durations]) else {
        return;
    };
    let arrow = |kernel| format!("cuLaunchKernel > {kernel} on GPU 0, default stream");
    assert_eq!(
        arrows,
        json!(["number", "number", "scale(float*, int)"].map(arrow))
    );
    let launches = case.calls_of("cuLaunchKernel");
    let measured = launches
        .iter()
        .map(|call| call["gpu"]["duration_ns"].to_string());
    assert_eq!(durations, measured.collect::<Value>());
}

#[test]
fn copies_and_the_nodes_of_graphs_are_drawn_side_by_side_where_they_overlap() {
    let case = crate::gpu_time::with_cupti("kernels_copies_and_graphs").record();
    let slices = "select slice.name || ' ' || (dur / 1000) || substr(track.name, instr(track.name, ', in') + 200 * (instr(track.name, ', in') = 0))
        from slice join track on track.id = track_id where track.name like 'GPU 0%' and dur > 3000 order by dur";
    if let Some([slices]) = ask(&case, [slices]) {
        let expected = json!([
            "copy or memset 5, in graphs",
            "cuMemcpyDtoD_v2 7",
            "number 30, in graphs",
            "number 40, in graphs (2)",
            "graph 65"
        ]);
        assert_eq!(slices, expected);
    }
}

#[test]
fn without_gpu_times_kernels_are_marked_and_captured_ones_are_not() {
    let case = Case::new("around", "times_and_capture").record();
    let Some([arrows]) = ask(&case, [ARROWS]) else {
        return;
    };
    let [kernel, graph] = list(&arrows) else {
        panic!("{arrows}");
    };
    assert_has!(kernel, "cuLaunchKernel > number on queued on stream 0x");
    assert_has!(graph, "cuGraphLaunch > graph on queued on stream 0x");
}

#[test]
fn ranks_with_one_pid_stay_apart_on_one_clock_each_with_its_memory() {
    let script = "for rank in 0 1; do RANK=$rank \"$0\" allocations; done";
    let case = Case::empty()
        .arg("sh")
        .arg("-c")
        .arg(script)
        .arg(build::program("around"))
        .record();
    let mut meta = case.meta("around_1");
    meta["pid"] = case.meta("around")["pid"].clone();
    case.write("trace/around_1/meta.json", meta.to_string());
    let starts = "select substr(process.name, 1, 6) || ' ' || ts from slice
        join thread_track on thread_track.id = track_id join thread using (utid)
        join process using (upid) where slice.name = 'cuInit' order by ts";
    let memory = "select group_concat(cast(value as int) >> 20) from counter
        join process_counter_track t on t.id = track_id where t.name = 'device memory' group by upid";
    let Some([starts, memory]) = ask(&case, [starts, memory]) else {
        return;
    };
    let inits = case.calls_of("cuInit");
    let expected = inits
        .iter()
        .map(|call| format!("rank {} {}", call["rank"], call["start_ns"]));
    assert_eq!(starts, expected.collect::<Value>());
    assert_eq!(memory, json!(["1,2,3,4,5", "1,2,3,4,5"]));
}

#[test]
fn a_call_that_never_returned_is_left_open() {
    let case = Case::new("around", "killed_in_a_call");
    case.play(Mode::Run).exits(137);
    if let Some([open]) = ask(&case, ["select name from slice where dur = -1"]) {
        assert_eq!(open, json!(["cuLaunchHostFunc"]));
    }
}

#[test]
fn it_says_what_it_left_out() {
    let case = Case::new("around", "queries").record();
    let outcome = case.cutape(&["timeline", "trace", "--out", "timeline"]);
    assert_has!(
        outcome.exits(0).stderr,
        "4 calls",
        "left out 4 repeated queries"
    );
    assert_has!(case.read("timeline"), "cuCtxGetDevice(device: 0)");
}
