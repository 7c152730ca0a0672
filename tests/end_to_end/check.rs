//! `cutape check` finds each planted bug, and nothing in correct code that resembles one.

use crate::harness::*;

fn is_found(scenario: &str, kind: &str, function: &str) {
    let case = Case::new("misuse", scenario).record();
    let finding = only(json_lines(
        &case.cutape(&["check", "trace", "--json"]).exits(1).stdout,
    ));
    assert_eq!([&finding["kind"], &finding["function"]], [kind, function]);
    assert!(finding["message"].is_string());
    assert_has!(
        case.cutape(&["check", "trace"]).exits(1).stdout,
        kind,
        function
    );
}

test_each!(is_found:
    copy_after_free("use-after-free", "cuMemcpyHtoD_v2"),
    launch_after_free("use-after-free", "cuLaunchKernel"),
    launch_after_unmap("use-after-free", "cuLaunchKernel"),
    double_free("double-free", "cuMemFree_v2"),
    copy_too_long("out-of-bounds", "cuMemcpyDtoH_v2"),
    memset_too_long("out-of-bounds", "cuMemsetD32_v2"),
    too_many_rows("out-of-bounds", "cuMemcpy2D_v2"),
    host_pointer("invalid-pointer", "cuLaunchKernel"),
    destroyed_stream("stale-handle", "cuStreamSynchronize"),
    destroyed_event("stale-handle", "cuEventRecord"),
    unloaded_kernel("stale-handle", "cuLaunchKernel"),
    never_written("uninitialized-read", "cuMemcpyDtoH_v2"),
    never_written_at_reused_address("uninitialized-read", "cuMemcpyDtoH_v2"),
);

fn is_no_finding(scenario: &str) {
    let case = Case::new("misuse", scenario).record();
    assert_eq!(case.json(&["check", "trace"]), [Value::Null; 0]);
}

test_each!(is_no_finding:
    null_pointer, one_past_the_end, one_past_the_end_beside_freed, stale_pointer_in_struct,
    large_number, reused_address, reused_stream, exact_fits, across_mappings, written_by_kernel,
    written_through_table, written_elsewhere,
);

#[test]
fn a_finding_comes_with_the_allocations_history() {
    let case = Case::new("misuse", "launch_after_free").record();
    assert_has!(
        case.cutape(&["check", "trace"]).exits(1).stdout,
        "touch",
        "256",
        "cuMemAlloc_v2",
        "cuMemFree_v2"
    );
}

#[test]
fn memory_held_at_exit_is_a_leak_only_when_asked() {
    let case = Case::new("misuse", "held_at_exit").record();
    assert_has!(case.cutape(&["check", "trace"]).exits(0).all(), "--leaks");
    let leak = only(json_lines(
        &case
            .cutape(&["check", "trace", "--leaks", "--json"])
            .exits(1)
            .stdout,
    ));
    assert_eq!(
        [&leak["kind"], &leak["function"]],
        ["leak", "cuMemAlloc_v2"]
    );
    Case::new("misuse", "all_freed")
        .record()
        .cutape(&["check", "trace", "--leaks"])
        .exits(0);
}

/// Checks a scenario on the driver whose kernel `faulting` faults.
fn check_with_faults(scenario: &str, flags: &[&str]) -> Outcome {
    let case = Case::new("misuse", scenario).driver("running").flags(flags);
    case.record().cutape(&["check", "trace"])
}

#[test]
fn a_pointer_between_live_and_freed_memory_is_a_remark_unless_a_fault_decides() {
    let check = |scenario| check_with_faults(scenario, &[]);
    for scenario in [
        "one_past_the_end_beside_freed",
        "range_beside_freed",
        "end_pointer_outlives_neighbour",
    ] {
        assert_has!(
            check(scenario).exits(0).stderr,
            "has been freed, or one past the end"
        );
    }
    let faulted = check("fault_beside_live").exits(1);
    assert_has!(faulted.stdout, "use-after-free", "a GPU fault followed");
    assert_lacks!(faulted.stderr, "one past the end");
    assert_lacks!(
        check("one_past_the_end").exits(0).stderr,
        "one past the end"
    );
}

#[test]
fn a_fault_that_another_kernel_may_have_caused_is_a_remark_with_both_readings() {
    for scenario in [
        "fault_of_another_kernel",
        "fault_after_doubtful_pointer",
        "fault_among_others",
    ] {
        assert_has!(
            check_with_faults(scenario, &[]).exits(0).stderr,
            "either it caused the GPU fault",
            "another kernel did"
        );
    }
}

#[test]
fn sync_decides_whose_fault_it_is() {
    let guilty = check_with_faults("fault_among_others", &["--sync"]).exits(1);
    assert_has!(guilty.stdout, "use-after-free", "kernel faulting");
    let innocent = check_with_faults("fault_after_doubtful_pointer", &["--sync"]).exits(0);
    assert_lacks!(innocent.all(), "touch");
}

#[test]
fn an_argument_that_has_run_cleanly_is_not_blamed_for_a_later_fault() {
    for scenario in ["fault_after_clean_run", "fault_after_clean_graph"] {
        let outcome = check_with_faults(scenario, &[]).exits(0);
        assert_has!(
            outcome.stderr,
            "1 kernel argument lay in no live allocation"
        );
        assert_lacks!(outcome.all(), "touch");
    }
}
