//! `run --replayable`, and `cutape replay` on a whole run.

use crate::harness::*;
use crate::tensors::with_torch;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/trace-v2-replayable");

fn scenario(words: &str) -> Case {
    let mut words = words.split(' ');
    let case = Case::new("runs", words.next().unwrap());
    words.fold(case, Case::arg).flags(&["--replayable"])
}

/// Runs `cutape replay` with these variables and words, on the simulated driver unless they name another.
fn replay_with(case: &Case, variables: &str, words: &str) -> Outcome {
    let simulated = "ZLUDA_CUDA_LIB=$($CUTAPE lib-dir --simulated)/libcuda.so.1";
    let outcome = case.shell(&format!("{simulated} {variables} $CUTAPE replay {words}"));
    assert_lacks!(outcome.stderr, "panicked");
    outcome
}

#[track_caller]
fn replay(case: &Case, words: &str, code: i32) -> Value {
    report(replay_with(case, "", &format!("{words} --json")), code)
}

#[track_caller]
fn report(outcome: Outcome, code: i32) -> Value {
    only(json_lines(&outcome.exits(code).stdout))
}

fn last_id(case: &Case, function: &str) -> String {
    let last = case.calls_of(function).pop().unwrap();
    last["id"].as_str().unwrap().to_owned()
}

fn partial_driver() -> String {
    format!("--driver {}", build::driver("partial").display())
}

fn identical(_: &str, words: &str, launches: u64, copies: u64) {
    let case = scenario(words).record();
    assert_lacks!(case.outcome.stderr, "warning");
    let expected = json!({"result": "identical", "launches": launches, "copies_compared": copies, "first_difference": null});
    assert_keys(&replay(&case, "trace", 0), expected.clone());
    assert_eq!(replay(&case, "trace", 0)["relocated"], 0);
    assert_keys(&replay(&case, "trace --addresses fresh", 0), expected);
}

test_each!(identical:
    each_kind_of_device_memory_replays("device_memory", 5, 5),
    rows_are_compared_without_their_gaps("rows", 1, 1),
    a_result_is_hashed_before_the_host_can_change_it("asynchronous", 3, 3),
    kernels_get_what_the_host_wrote_to_pinned_memory("host_memory pinned", 4, 4),
    kernels_get_what_the_host_wrote_to_registered_memory("host_memory registered", 4, 4),
    kernels_get_what_the_host_wrote_to_managed_memory("host_memory managed", 4, 4),
    graphs_replay_with_their_host_memory_and_updates("graph", 0, 4),
    a_pointer_into_a_global_moves_with_it("global", 1, 1),
    a_signal_to_a_kernel_is_no_result_and_an_abrupt_end_loses_nothing("signal", 1, 1),
    each_thread_has_its_own_context("threads", 5, 1),
);

#[test]
fn equal_uploads_are_stored_once_and_a_bundle_replays() {
    let case = scenario("large 8").record();
    let stored = case.path("trace/runs/replay.zst").metadata().unwrap().len();
    assert!((8 << 20..9 << 20).contains(&stored), "{stored}");
    case.cutape(&["bundle", "trace", "--out", "b.zip"]).exits(0);
    assert_keys(
        &replay(&case, "b.zip", 0),
        json!({"result": "identical", "copies_compared": 1}),
    );
}

#[test]
fn handles_that_no_call_gave_out_are_found_by_what_they_stand_for() {
    let case = scenario("unannounced")
        .env("DRIVER", build::driver("simulated"))
        .record();
    assert!(case.calls_of("cuModuleGetFunction").is_empty());
    assert_keys(
        &replay(&case, "trace", 0),
        json!({"result": "identical", "launches": 1}),
    );
}

#[test]
fn a_window_holds_a_global_whose_size_the_program_never_asked_for() {
    let case = scenario("global").flags(&["--from-profiler"]).record();
    assert_eq!(replay(&case, "trace", 0)["result"], "identical");
    assert_has!(
        replay_with(&case, "", "trace --out trace").exits(2).stderr,
        "another folder"
    );
}

#[test]
fn the_stored_sample_replays() {
    let expected = json!({"result": "identical", "graph_launches": 4, "copies_compared": 4});
    assert_keys(&replay(&Case::empty(), SAMPLE, 0), expected);
}

/// The launches that a trace shows, with their geometry and arguments.
fn launches(case: &Case, trace: &str) -> Vec<Value> {
    let calls = json_lines(
        &case
            .cutape(&["show", trace, "--json", "--only", "Launch|Node"])
            .stdout,
    );
    let brief = |call: &Value| {
        json!([
            call["function"],
            call["status"],
            call["kernel"],
            call["kernels"]
        ])
    };
    calls.iter().map(brief).collect()
}

#[test]
fn each_route_of_a_launch_is_taken_again() {
    let routes = "plain per_thread extra ex ex_extra cooperative library_kernel param_set node_v1 \
                  node_library_kernel node_tagged built_graph updated_graph reused_address";
    for route in routes.split_whitespace() {
        let case = Case::new("launches", route)
            .flags(&["--replayable"])
            .record();
        assert_keys(
            &replay(&case, "trace --out again", 0),
            json!({"first_difference": null, "relocated": 0}),
        );
        assert!(!launches(&case, "trace").is_empty(), "{route}");
        assert_eq!(
            launches(&case, "again"),
            launches(&case, "trace"),
            "{route}"
        );
    }
}

#[test]
fn each_route_of_a_load_is_taken_again() {
    for route in
        "load load_data_ex library_file library_wrapper enumerated slot_1 slot_8".split(' ')
    {
        let code = images::fatbin(&[images::plain(&images::ptx("nothing"))]);
        let case = Case::new("modules", route)
            .file("code", code)
            .flags(&["--replayable"])
            .record();
        assert_keys(
            &replay(&case, "trace --out again", 0),
            json!({"first_difference": null, "launches": 1}),
        );
        assert_eq!(case.extract("again"), case.extract("trace"), "{route}");
    }
}

#[test]
fn a_steady_difference_is_told_from_one_that_varies() {
    let case = scenario("chains f").record();
    let found = report(replay_with(&case, "FLIP_A_BIT=1", "trace --json"), 1);
    assert_keys(
        &found,
        json!({"result": "differs", "tries": 4, "copies_differing": 1}),
    );
    let copy = last_id(&case, "cuMemcpyDtoH_v2");
    assert_keys(
        &found["first_difference"],
        json!({"kind": "data", "call": copy, "varies": false}),
    );
    let text = replay_with(&case, "FLIP_A_BIT=1", "trace").exits(1).stdout;
    assert_has!(
        text,
        "differs: cuMemcpyDtoH_v2",
        &copy,
        "the same in 4 replays"
    );

    let found = replay(&scenario("chains r").record(), "trace", 0);
    assert_keys(&found, json!({"result": "non-deterministic", "tries": 2}));
}

#[test]
fn checksums_name_the_launch_that_another_driver_gets_wrong() {
    let case = scenario("chains f").flags(&["--checksums"]).record();
    let found = report(replay_with(&case, "FLIP_A_BIT=1", "trace --json"), 1);
    assert_keys(
        &found["first_output"],
        json!({"kernel": "arithmetic", "launch": 42}),
    );
    assert_keys(
        &replay(&case, &format!("trace {}", partial_driver()), 0),
        json!({"first_output": null}),
    );
}

#[test]
fn a_port_is_told_of_the_first_call_that_it_lacks_or_of_all() {
    let case = scenario("asynchronous").record();
    let found = replay(&case, &format!("trace {}", partial_driver()), 1);
    let first = json!({"call": case.call("cuEventQuery")["id"], "status": "CUDA_ERROR_NOT_SUPPORTED", "recorded_status": "CUDA_SUCCESS"});
    assert_keys(&found["first_difference"], first);
    assert_eq!(found["launches"], 2);
    let found = replay(
        &case,
        &format!("trace --keep-going {}", partial_driver()),
        1,
    );
    assert_eq!(
        column(list(&found["unsupported"]), "function"),
        ["cuEventQuery", "cuLaunchHostFunc"]
    );
    assert_keys(
        &found,
        json!({"launches": 3, "copies_compared": 3, "copies_differing": 0, "relocated": 1}),
    );
    assert_has!(found["remarks"][0].as_str().unwrap(), "relocated");
}

#[test]
fn a_fault_recurs_and_its_new_trace_names_the_launch() {
    let case = scenario("steps illegal").record();
    let expected =
        json!({"result": "failed", "status": "CUDA_ERROR_ILLEGAL_ADDRESS", "recurs": true});
    assert_keys(&replay(&case, "trace", 1), expected.clone());
    assert_keys(&replay(&case, "trace --sync --out again", 1), expected);
    let verdict = report(case.cutape(&["why", "again", "--json"]), 1);
    assert_keys(
        &only(list(&verdict["suspects"]).to_vec()),
        json!({"kernel": "illegal", "launch": 1}),
    );
}

#[test]
fn a_fault_that_the_replay_meets_in_a_call_of_its_own_is_in_the_new_trace() {
    let case = scenario("late_report").record();
    let wait = last_id(&case, "cuStreamSynchronize");
    replay(&case, &format!("trace --reduce {wait} --out small"), 0);
    assert_keys(
        &replay(&case, "small", 1),
        json!({"recurs": true, "process": "runs"}),
    );
}

#[test]
fn a_hang_meets_the_time_limit() {
    let case = scenario("steps spin_for_ever");
    let mut running = case.start(Mode::Run);
    running.wait_for("ready");
    // The first replay that finds the wait, and all the data, in the growing trace.
    let hung = std::iter::repeat_with(|| replay_with(&case, "", "trace --time-limit 1 --json"));
    let hung = hung
        .take(100)
        .find(|outcome| outcome.stdout.contains("hung"));
    running.signal(libc::SIGTERM);
    assert_keys(
        &report(hung.unwrap(), 1),
        json!({"result": "hung", "recurs": true}),
    );
}

#[test]
fn a_replay_stops_at_a_call() {
    let case = scenario("chains =").record();
    let second = case.calls_of("cuLaunchKernel")[1]["id"].clone();
    let found = replay(&case, &format!("trace --until {second}"), 0);
    assert_keys(&found, json!({"launches": 2, "copies_compared": 1}));
    assert_has!(
        replay_with(&case, "", "trace --until runs.9.1")
            .exits(2)
            .stderr,
        "no call runs.9.1"
    );
}

#[test]
fn a_window_starts_from_saved_memory() {
    let case = scenario("steps arithmetic")
        .flags(&["--from-profiler"])
        .record();
    let expected = json!({"result": "identical", "launches": 3, "copies_compared": 1});
    assert_keys(&replay(&case, "trace", 0), expected.clone());
    assert_keys(
        &replay(&case, "trace --addresses fresh", 0),
        expected.clone(),
    );
    assert_keys(&replay(&case, "trace --out again --marks all", 0), expected);
    assert_eq!(
        only(json_lines(
            &case.cutape(&["summary", "again", "--json"]).stdout
        ))["launches"],
        3
    );
}

#[test]
fn the_recording_of_a_replay_has_the_calls_and_tensors_of_the_original() {
    let case = Case::new("numbers", "logarithm")
        .arg("-1")
        .env("BLOCKS", "1");
    let case = with_torch(case, "-Wl,-z,lazy")
        .flags(&["--replayable"])
        .record();
    replay(
        &case,
        "trace --checksums --capture arithmetic@2 --out again",
        0,
    );
    let origin = report(case.cutape(&["nan", "again", "--json"]), 1);
    assert_keys(&origin, json!({"launch": 2, "offset": 84, "spreads": true}));
    let calls = |trace| {
        json_lines(
            &case
                .cutape(&["show", trace, "--json", "--only", "cuMem"])
                .stdout,
        )
    };
    assert_eq!(
        column(&calls("again"), "function"),
        column(&calls("trace"), "function")
    );
    let pointer = |trace| {
        json_lines(
            &case
                .cutape(&["show", trace, "--json", "--only", "Launch"])
                .stdout,
        )[0]["kernel"]["params"][0]
            .clone()
    };
    assert_has!(pointer("again").to_string(), "block");
    assert_eq!(pointer("again"), pointer("trace"));
    assert_eq!(
        replay(&case, "again/*/capsules/0001_*", 0)["result"],
        "identical"
    );
}

#[test]
fn a_module_is_swapped_if_its_kernels_fit() {
    let case = scenario("threads").record();
    let entry = |params| {
        format!(
            ".version 7.0\n.target sm_70\n.address_size 64\n// swapped\n.visible .entry arithmetic({params}) {{ ret; }}\n"
        )
    };
    case.write(
        "fits.ptx",
        entry(".param .u64 a, .param .u64 b, .param .u32 c, .param .u32 d"),
    );
    case.write("other.ptx", entry(".param .u64 a"));
    replay(&case, "trace --module 1=fits.ptx --out again", 0);
    assert!(
        case.extract("again")
            .iter()
            .any(|(_, code)| *code == case.read("fits.ptx").into_bytes())
    );
    for (module, complaint) in [
        ("1=other.ptx", "other parameters"),
        ("2=fits.ptx", "no module 2"),
        ("fits.ptx", "N=FILE"),
    ] {
        assert_has!(
            replay_with(&case, "", &format!("trace --module {module}"))
                .exits(2)
                .stderr,
            complaint
        );
    }
}

#[test]
fn a_reduction_keeps_only_what_a_copy_depends_on() {
    let case = scenario("chains s").record();
    let copy = last_id(&case, "cuMemcpyDtoH_v2");
    let found = replay(&case, &format!("trace --reduce {copy} --out small"), 0);
    assert_keys(
        &found,
        json!({"result": "identical", "launches": 2, "reduced_from": 42}),
    );
    assert_keys(
        &replay(&case, "small", 0),
        json!({"launches": 2, "copies_compared": 1}),
    );
    let again = replay_with(&case, "", &format!("trace --reduce {copy} --out small"));
    assert_has!(again.exits(2).stderr, "small is not empty");
}

#[test]
fn a_fault_in_a_late_step_reduces_to_that_step() {
    let case = scenario("steps illegal").record();
    let wait = last_id(&case, "cuStreamSynchronize");
    let found = replay(&case, &format!("trace --reduce {wait} --out small"), 0);
    assert_keys(
        &found,
        json!({"result": "failed", "launches": 3, "reduced_from": 150}),
    );
    assert_keys(&replay(&case, "small", 1), json!({"recurs": true}));
}

fn refused(case: &Case, variables: &str, words: &str, complaint: &str) {
    let outcome = replay_with(case, variables, &format!("{words} --out again")).exits(2);
    assert_has!(outcome.stderr, complaint);
    assert_lacks!(case.cutape(&["show", "again"]).stdout, "cuLaunchKernel");
}

#[test]
fn what_cannot_be_replayed_is_refused_before_any_kernel_runs() {
    refused(
        &Case::new("runs", "threads").record(),
        "",
        "trace",
        "without --replayable",
    );
    refused(
        &scenario("threads").flags(&["--keep", "1M"]).record(),
        "",
        "trace",
        "--keep",
    );
    let case = scenario("large 2").record();
    refused(
        &case,
        "FREE=1000",
        &format!("trace {}", partial_driver()),
        "needs 2.0 MiB of GPU memory",
    );
    case.cutape(&["bundle", "trace", "--redact", "--out", "b.zip"]);
    refused(&case, "", "b.zip", "redacted");
    for (file, complaint) in [
        ("replay.zst", "replay.zst is damaged"),
        ("replay.idx", "replay.idx is damaged"),
        ("images/*", "module 1 is damaged"),
    ] {
        let script = format!(
            "rm -rf bad; cp -r trace bad; printf xxxx | dd of=$(echo bad/runs/{file}) bs=1 seek=20 conv=notrunc"
        );
        case.shell(&script).exits(0);
        refused(&case, "", "bad", complaint);
    }
}

#[test]
fn a_spent_budget_is_said_while_recording_and_when_replaying() {
    let case = scenario("large 4")
        .flags(&["--replay-budget", "2M"])
        .record();
    assert_has!(case.outcome.stderr, "cannot be replayed", "--replay-budget");
    refused(&case, "", "trace", "replays the calls before it");
}

#[test]
fn shared_memory_is_said_while_recording_and_named_before_anything_runs() {
    let case = scenario("imported").driver("sharing").record();
    assert_has!(
        case.outcome.stderr,
        "cannot be replayed past a call of cuIpcOpenMemHandle_v2"
    );
    let earlier = last_id(&case, "cuMemcpyDtoH_v2");
    refused(
        &case,
        "",
        "trace",
        &format!("another process; --until {earlier} replays"),
    );
    assert_eq!(
        replay(&case, &format!("trace --until {earlier}"), 0)["result"],
        "identical"
    );
}

#[test]
fn damaged_calls_never_make_a_replay_panic() {
    let case = scenario("graph").record();
    let whole = std::fs::read(case.path("trace/runs/calls.bin")).unwrap();
    let used = whole[..8192].iter().rposition(|&byte| byte != 0).unwrap();
    let (mut random, mut refusals) = (Seeded(21), 0);
    for _ in 0..40 {
        let mut damaged = whole.clone();
        damaged[4096 + random.below(used as u64 - 4096) as usize] ^= 1 << random.below(8);
        case.write("trace/runs/calls.bin", damaged);
        let outcome = replay_with(&case, "", "trace --tries 1 --time-limit 10");
        refusals += u32::from(outcome.stderr.contains("cannot replay"));
    }
    assert!(refusals > 5, "{refusals}");
}
