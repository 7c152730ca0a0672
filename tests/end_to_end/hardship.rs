//! Little stack, no memory, signal handlers and wild pointers may cost records, never the program.

use crate::harness::*;

/// Between them, these take the fast paths, write the live log, and run hooks and the model.
const WAYS: [&[&str]; 3] = [
    &[],
    &["--text"],
    &[
        "--sync",
        "--backtrace=Launch",
        "--keep=4M",
        "--kernels=.",
        "--snapshot=.",
    ],
];

fn lean(scenario: &str) -> Case {
    Case::new("hardship", scenario).driver("lean")
}

fn needs_little_stack(scenario: &str) {
    // Frames are three times as large without optimisation.
    let is_optimised = !build::CUTAPE.parent().unwrap().ends_with("debug");
    for flags in WAYS {
        let case = lean(scenario).arg(if is_optimised { "16" } else { "28" });
        let case = case.flags(flags).record();
        let summary = case.summary();
        assert_eq!(count_in(&summary, MARK), 5000, "{flags:?}");
        assert_eq!(summary["lost"], 0);
        assert_has!(summary["kernels"], "touch");
    }
}

test_each!(needs_little_stack: small_thread, small_fiber, signal_stack);

/// Recording goes on once there is memory again, and each call is either recorded or counted.
fn survives_without_memory(scenario: &str) {
    let calls = 3 + 2 + 300 + 2 + 1 + 51 * 7;
    for flags in WAYS {
        let case = lean(scenario).flags(flags).record();
        assert_eq!(case.outcome.stdout, "finished\n");
        let (recorded, lost) = (case.calls(), case.summary()["lost"].as_u64().unwrap());
        assert_eq!(recorded.len() as u64 + lost, calls, "{flags:?}");
        assert!(lost > 0, "{flags:?}: memory never ran out");
        let marks = marks(&recorded);
        assert_eq!([marks[0], marks[marks.len() - 1]], [1, 2]);
    }
}

test_each!(survives_without_memory: no_addresses, few_addresses, no_data);

/// Only the work that is under way when a signal first interrupts us may cost its handler's calls.
/// The signal can come any number of times before that work ends.
#[track_caller]
fn assert_misses_lie_in_one_launch(case: &Case) {
    let (launches, met): (u64, Vec<u64>) = serde_json::from_str(&case.outcome.stdout).unwrap();
    let allocations = case.json(&["show", "trace", "--only=cuMemAlloc"]);
    let is_recorded = |run: u64| {
        allocations
            .iter()
            .any(|call| call["args"]["bytesize"] == run)
    };
    let missed: Vec<_> = (1..).zip(&met).filter(|run| !is_recorded(run.0)).collect();
    let is_one_launch = missed.iter().all(|run| run.1 == missed[0].1);
    assert!(is_one_launch, "runs, and the launches they met: {missed:?}");

    let (summary, missed) = (case.summary(), missed.len() as u64);
    let [asked, allocated, freed] =
        ["cuDeviceGet", "cuMemAlloc_v2", "cuMemFree_v2"].map(|name| count_in(&summary, name));
    let recorded = met.len() as u64 - missed;
    assert_eq!([asked, allocated - 1, freed], [recorded; 3]);
    assert!(recorded > 0);
    assert_eq!(count_in(&summary, "cuLaunchKernel"), launches);
    assert_eq!(summary["unfinished"], json!([]));
    // A missed run's query is not counted as lost.
    assert_eq!(summary["lost"], 2 * missed);
}

#[test]
fn calls_from_a_signal_handler_are_recorded() {
    for flags in [&[][..], &["--text"], &["--keep=256M"]] {
        assert_misses_lie_in_one_launch(&lean("handler").flags(flags).record());
    }
}

#[test]
fn a_signal_that_has_interrupted_us_waits_for_the_locks_of_the_fast_paths() {
    let case = lean("handler_at_the_clock").env("LD_PRELOAD", build::driver("interrupting"));
    assert_misses_lie_in_one_launch(&case.record_in(Mode::DropInBinary));
}

#[test]
fn a_query_that_interrupts_a_lock_leaves_check_its_answer() {
    let case = lean("handler_under_lock").env("LD_PRELOAD", build::driver("interrupting"));
    let case = case.record_in(Mode::DropInBinary);
    assert_eq!(case.outcome.stdout, "interrupted\n");
    assert_eq!(case.summary()["lost"], 0);
    case.cutape(&["check", "trace"]).exits(0);
}

#[test]
fn a_wild_pointer_that_the_driver_refuses_is_not_followed() {
    for flags in WAYS {
        let case = lean("wild_pointers").flags(flags).record();
        assert_eq!(case.json(&["show", "trace", "--failed"]).len(), 10);
    }
}

#[test]
fn memory_is_checked_in_a_sandbox_that_refuses_the_usual_probe() {
    for error in [libc::EPERM, libc::ENOSYS, libc::EINVAL] {
        let case = lean("sandboxed").arg(error.to_string()).record();
        assert_eq!(only(case.kernels())["name"], "touch");
        assert_eq!(only(case.extract("trace")).1, images::KERNELS.as_bytes());
    }
}

#[test]
fn a_module_that_fails_to_unload_keeps_its_kernels() {
    let kernels = lean("refused_unload").record().kernels();
    assert_eq!(column(&kernels, "name"), ["touch"; 3]);
    assert_eq!(column(&kernels, "module"), [1; 3]);
}

#[test]
fn a_kernel_filter_drops_the_first_launch_of_an_inherited_handle() {
    let case = Case::new("hardship", "inherited_kernels");
    let case = case.flags(&["--skip-kernels=nothing", "--text"]).record();
    let calls = case.json(&["show", "trace/hardship_1"]);
    assert_eq!(column(&calls, "function"), ["cuLaunchKernel", MARK]);
    assert_eq!(calls[0]["kernel"]["name"], "number");
    assert_lacks!(case.read("trace/hardship_1/log.txt"), "nothing");
}

#[test]
fn snapshots_capsules_and_dumped_modules_use_high_descriptors() {
    let case = Case::new("hardship", "next_descriptor")
        .env("LD_PRELOAD", build::driver("watching_writes"))
        .env("CUTAPE_SNAPSHOT", ".")
        .env("CUTAPE_CAPTURE", ".")
        .record_in(Mode::DropIn);
    let said = &case.outcome.stdout;
    assert_has!(said, "high buffers.", ".capsule", "high module_0001_01.ptx");
    assert_lacks!(said, "low ");
}

#[test]
fn the_connection_to_a_second_driver_takes_no_number_from_the_program() {
    Case::new("hardship", "next_descriptor")
        .env("CUTAPE_SIDE_BY_SIDE", build::driver("simulated"))
        .record_unchanged(Mode::Run);
}

#[test]
fn the_command_copes_where_no_thread_can_be_started() {
    let program = build::program("calls");
    let script = "RUST_MIN_STACK= \"$0\" axpy; RUST_MIN_STACK= \"$0\" axpy; exit 7";
    let case = Case::empty().arg("sh").arg("-c").arg(script).arg(program);
    let case = case.env("RUST_MIN_STACK", (1u64 << 60).to_string());
    case.play(Mode::Run).exits(7);
    let without_threads =
        |command| case.shell(&format!("RUST_MIN_STACK={} $CUTAPE {command}", 1u64 << 60));
    for command in ["summary trace", "bundle trace --out b.zip --max-size 10M"] {
        without_threads(command).exits(0);
    }
    assert_has!(without_threads("ptx check trace").stdout, "of 4 modules");
    for command in ["diff trace trace", "export trace --out calls.parquet"] {
        assert_has!(without_threads(command).exits(2).stderr, "thread");
    }
}

#[test]
fn our_threads_have_a_stack_however_large_the_programs_thread_local_variables_are() {
    for flags in WAYS
        .into_iter()
        .chain([&["--gpu-time"][..], &["--checksums"]])
    {
        let case = Case::new("locals", "work").flags(flags).record();
        let summary = case.summary();
        assert_eq!(summary["launches"], 3, "{flags:?}");
        assert_eq!(summary["modules"][0]["bytes"], 3 << 20, "{flags:?}");
    }
}

#[test]
fn a_large_buffer_is_saved_while_a_constructor_has_the_loaders_lock() {
    let case = Case::new("constructed", "open").arg(build::program_as_library("constructed"));
    let case = case.flags(&["--snapshot=."]).record();
    assert_has!(case.outcome.stderr, "saved 2 buffers");
}

#[test]
fn a_forked_childs_first_call_leaves_the_loader_alone() {
    Case::new("constructed", "child_keeps_its_error").record_unchanged(Mode::Run);
}
