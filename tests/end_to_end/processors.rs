//! What differs between processors: the size of a page, the counter's steps, and the other's traces.

use crate::harness::build::succeed;
use crate::harness::*;

/// Records the scenario as if its kernel's pages had 64 KiB.
fn record_with_large_pages(case: Case) -> Case {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/large_pages.c");
    succeed((case.tool("cc")).args(["-shared", "-fPIC", "-o", "large_pages.so", source]));
    let case = case.env("LD_PRELOAD", "./large_pages.so");
    case.record_in(Mode::DropInBinary)
}

fn long_job(calls: u32) -> Case {
    Case::new("launches", "long_job").arg(calls.to_string())
}

#[test]
fn with_large_pages_the_file_grows_and_loses_nothing() {
    let case = record_with_large_pages(long_job(30_000));
    assert_eq!(case.outcome.stderr, "");
    assert_counts(&marks(&case.calls()), 1..=30_000);
}

#[test]
fn with_large_pages_keep_uses_old_space_again() {
    let case = record_with_large_pages(long_job(100_000).env("CUTAPE_KEEP", "256K"));
    let numbers = marks(&case.calls());
    assert!(numbers.len() > 5000 && numbers[0] > 1);
    assert_counts(&numbers, numbers[0]..=100_000);
}

#[test]
fn with_large_pages_a_read_only_table_is_wrapped() {
    let case = Case::new("lookups", "tables").driver("newer");
    let case = record_with_large_pages(case.env("CUTAPE_PRIVATE_CALLS", "1"));
    assert_eq!(case.calls_of("01234567[2]").len(), 1);
}

#[test]
fn threads_that_take_turns_are_shown_in_turn() {
    let case = Case::new("turns", "two_threads").arg("2000").record();
    assert_counts(&marks(&case.calls()), 1..=2000);
}

#[cfg(not(target_arch = "x86_64"))]
#[test]
fn offload_says_that_it_needs_another_processor() {
    let case = Case::empty();
    let outcome = case.cutape(&["offload", "--", "touch", "ran"]).exits(2);
    assert_has!(outcome.stderr, "only on x86-64");
    assert!(!case.path("ran").exists());
}
