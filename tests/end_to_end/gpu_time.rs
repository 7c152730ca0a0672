//! `--gpu-time` gives each launch the time that the test driver's GPU spent on it.

use crate::harness::*;

/// The driver prints each wait and each misuse, so the same output means that we added none.
pub fn recorded(scenario: &str) -> Case {
    Case::new("around", scenario)
        .driver("timing")
        .flags(&["--gpu-time", "--no-cupti"])
        .record_unchanged(Mode::Run)
}

fn gpu(call: &Value, key: &str) -> u64 {
    call["gpu"][key]
        .as_u64()
        .unwrap_or_else(|| panic!("no GPU time in {call}"))
}

#[test]
fn queued_kernels_get_their_own_times_and_are_ranked_by_them() {
    let case = recorded("kernel_times");
    let launches = case.calls_of("cuLaunchKernel");
    let milliseconds =
        |launch: usize| (gpu(&launches[launch], "duration_ns") + 500_000) / 1_000_000;
    // The 30 ms that the first launch spends loading code are no part of its kernel's 100.
    assert_eq!([0, 1, 2].map(milliseconds), [100, 200, 400]);
    assert!(gpu(&launches[2], "start_ns") >= gpu(&launches[0], "start_ns") + 250_000_000);
    assert!(gpu(&launches[0], "start_ns") >= launches[0]["start_ns"].as_u64().unwrap());

    let summary = case.summary();
    assert_eq!(
        column(list(&summary["kernels"]), "name"),
        ["_Z5scalePfi", "number"]
    );
    assert_eq!(
        summary["kernels"][0]["gpu"]["total_ns"],
        gpu(&launches[2], "duration_ns")
    );
    assert_has!(
        case.cutape(&["summary", "trace"]).stdout,
        "GPU time",
        "Share"
    );
}

/// Records 100 launches of 110 µs each, and gives their times and how many held their stream.
fn on_an_idle_gpu(variable: Option<&str>) -> (Vec<u64>, usize) {
    let case = Case::new("around", "times_on_an_idle_gpu").driver("timing");
    let case = (variable.into_iter().chain(["REPORTS_WAITS"]))
        .fold(case, |case, name| case.env(name, "1"))
        .flags(&["--gpu-time", "--no-cupti"])
        .record_unchanged(Mode::Run);
    let launches = case.calls_of("cuLaunchKernel");
    assert_eq!(launches.len(), 100);
    let durations = launches
        .iter()
        .filter_map(|call| call["gpu"]["duration_ns"].as_u64());
    let held = case.outcome.stderr.matches("driver: held").count();
    (durations.collect(), held)
}

#[test]
fn the_time_of_a_launch_call_is_no_part_of_its_kernels() {
    let (durations, _) = on_an_idle_gpu(None);
    // The first launch loads its code, and is timed with no hold.
    assert!(durations[0].abs_diff(110_000) < 100, "{durations:?}");
    assert_eq!(durations[1..], [110_000; 99]);
}

#[test]
fn nor_is_the_time_that_the_gpu_spends_on_an_event_or_on_starting_a_kernel() {
    let (durations, _) = on_an_idle_gpu(Some("EVENTS_TAKE_TIME"));
    assert_eq!(durations[1..], [110_000; 99]);
}

#[test]
fn launches_that_block_unannounced_go_through_and_are_soon_left_alone() {
    let (durations, held) = on_an_idle_gpu(Some("LAUNCHES_BLOCK"));
    // The driver lets only the first seem to outlast its call.
    assert!(durations.len() <= 1, "{durations:?}");
    // Eight in a row, and one more try.
    assert_eq!(held, 9);
}

#[test]
fn launches_are_timed_without_a_hold_where_none_can_be_had() {
    let (durations, held) = on_an_idle_gpu(Some("CUDA_LAUNCH_BLOCKING"));
    assert_eq!((durations.len(), held), (100, 0));
    let (durations, held) = on_an_idle_gpu(Some("REFUSES_WAITS"));
    // On a busy machine, some kernels end before their calls do.
    assert!(durations.len() > 10 && held == 0, "{held}");
}

#[test]
fn a_kernel_that_cannot_be_told_from_its_launch_call_gets_no_time() {
    let case = Case::new("around", "callers").flags(&["--gpu-time", "--no-cupti"]);
    let case = case.record();
    let launches = case.calls_of("cuLaunchKernel");
    assert_eq!(column(&launches, "gpu"), vec![Value::Null; 4]);
    assert_has!(case.show(), "no GPU time: the kernel ended before");
    assert_has!(
        case.cutape(&["summary", "trace"]).stdout,
        "no GPU time of their own: 4 of 4."
    );
}

#[test]
fn times_are_read_before_a_context_ends_and_at_exit() {
    let case = recorded("times_at_reset_and_exit");
    assert_eq!(case.processes(), ["around"]);
    let launches = case.calls_of("cuLaunchKernel");
    assert!(gpu(&launches[0], "start_ns") < gpu(&launches[1], "start_ns"));
}

#[test]
fn a_capture_is_left_alone_and_its_graph_is_timed_as_a_whole() {
    let case = recorded("times_and_capture");
    let launches = case.calls_of("cuLaunchKernel");
    assert!(launches[0]["gpu"].is_object() && launches[1]["gpu"].is_null());
    assert!(gpu(&case.call("cuGraphLaunch"), "duration_ns") >= 150_000_000);
    assert_lacks!(case.cutape(&["summary", "trace"]).stdout, "no GPU time");
}

/// The loader finds that driver as CUPTI too.
pub fn with_cupti(scenario: &str) -> Case {
    let case = Case::new("around", scenario).driver("profiled");
    let folder = case.path("");
    std::os::unix::fs::symlink(build::driver("profiled"), folder.join("libcupti.so.13")).unwrap();
    case.env("LD_LIBRARY_PATH", folder).flags(&["--gpu-time"])
}

#[test]
fn cupti_times_kernels_copies_and_each_node_of_a_graph() {
    let case = with_cupti("kernels_copies_and_graphs").record();
    let durations = |function| {
        let calls = case.calls_of(function);
        Value::from_iter(calls.iter().map(|call| call["gpu"]["duration_ns"].clone()))
    };
    assert_eq!(
        durations("cuLaunchKernel"),
        json!([1000, 2000, 3000, null, null])
    );
    assert_eq!(durations("cuMemcpyDtoD_v2"), json!([7000]));
    assert_eq!(durations("cuGraphLaunch"), json!([65_000]));
    let graph = case.call("cuGraphLaunch");
    assert!(gpu(&graph, "start_ns").abs_diff(graph["start_ns"].as_u64().unwrap()) < 1_000_000_000);

    let summary = case.summary();
    let total =
        |launches, all, most| json!({"launches": launches, "total_ns": all, "max_ns": most});
    assert_keys(
        &summary["kernels"][0],
        json!({"module": 2, "gpu": total(1, 40_000, 40_000)}),
    );
    assert_keys(
        &summary["kernels"][1],
        json!({"module": 1, "gpu": total(4, 36_000, 30_000)}),
    );
    assert_keys(
        &summary,
        json!({"graphs_gpu": total(1, 65_000, 65_000), "copies_gpu": total(2, 12_000, 7000), "timed_by_events": 0}),
    );
    let text = case.cutape(&["summary", "trace"]).stdout;
    assert_has!(text, "45.5%", "(copies and memsets)");
    assert_lacks!(text, "no GPU time");
}

#[test]
fn a_graphs_copy_counts_also_if_it_shows_as_a_kernel_of_the_drivers() {
    for (kernel, copies) in [("memcpy128", 2), ("unknown", 1)] {
        let case = with_cupti("kernels_copies_and_graphs").env("COPYING_KERNEL", kernel);
        assert_eq!(case.record().summary()["copies_gpu"]["launches"], copies);
    }
}

#[test]
fn a_program_that_wants_cupti_gets_it_and_events_take_over() {
    let case = with_cupti("own_profiler").arg("libcupti.so.13").record();
    assert_eq!(case.outcome.stdout, "subscribing gave 0\n");
    let launches = case.calls_of("cuLaunchKernel");
    assert_eq!(gpu(&launches[0], "duration_ns"), 5000);
    assert_eq!(case.summary()["timed_by_events"], 1);
    assert_has!(case.cutape(&["summary", "trace"]).stdout, "events timed 1 ");
}

#[test]
fn events_time_launches_if_cupti_is_taken_unwanted_or_missing() {
    let case = || with_cupti("kernels_copies_and_graphs");
    for case in [
        case().env("CUPTI_IS_TAKEN", "1"),
        case().env("CUTAPE_NO_CUPTI", "1"),
        case().env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1"),
        case().env("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1"),
        case().env("CUTAPE_CUPTI", "/no/such/library"),
    ] {
        let summary = case.record().summary();
        assert_keys(&summary, json!({"timed_by_events": 4, "copies_gpu": null}));
    }
}

#[test]
fn work_in_a_pause_gives_its_time_to_no_other_call() {
    let case = with_cupti("failure_in_a_pause").env("CUTAPE_FROM_PROFILER", "1");
    assert_eq!(case.record().call("cuLaunchKernel")["gpu"], Value::Null);
}

#[test]
fn the_last_times_are_collected_before_cupti_ends() {
    let case = with_cupti("callers").env("CUTAPE_REPLAYABLE", "1").record();
    assert_eq!(case.summary()["kernels"][0]["gpu"]["total_ns"], 4000);
}

#[test]
fn looking_for_cupti_leaves_dlerror_alone() {
    let case = Case::new("around", "pending_dlerror").driver("lasting");
    let case = case.flags(&["--gpu-time"]);
    assert!(case.record().call("cuLaunchKernel")["gpu"].is_object());
}

#[test]
fn a_launch_goes_on_while_the_loader_waits_for_it() {
    let library = std::fs::read(build::driver("warming")).unwrap();
    let case = Case::new("around", "launch_under_the_loaders_lock");
    let case = case.file("./warming.so", library).driver("lasting");
    let case = case.flags(&["--gpu-time"]).record();
    assert_eq!(case.summary()["timed_by_events"], 1);
}
