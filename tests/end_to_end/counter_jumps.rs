//! Order and times stay right when the processor's counter jumps, as after a restore on another host.

use crate::harness::*;
use trace_format::read::{Runs, Trace};

/// The clocks are read some microseconds apart, since each reading of the counter is emulated.
const SLACK_NS: u64 = 5_000_000;

fn keeps_order_and_times(_: &str, jump: i64, speed: u64) {
    let case = Case::new("storage", "moved").arg(jump.to_string());
    let case = case.arg(speed.to_string()).record();
    let clock: Vec<u64> = case.outcome.stdout.lines().flat_map(str::parse).collect();
    if clock.is_empty() {
        return skip("reading the counter cannot be trapped here");
    }
    assert_counts(&marks(&case.calls()), 1..=8);

    let trace = Trace::open(&case.path("trace"), Runs::Newest).unwrap();
    let (start, mut calls, mut times) =
        (trace.processes[0].header.start, trace.calls(), Vec::new());
    while let Some(call) = calls.next_call() {
        times.push(call.at_ns - start.wall_ns + start.monotonic_ns);
    }
    for (time, around) in times[times.len() - 8..].iter().zip(clock.chunks(2)) {
        let expected = around[0] - SLACK_NS..around[1] + SLACK_NS;
        assert!(expected.contains(time), "{times:?} against {clock:?}");
    }
}

test_each!(keeps_order_and_times:
    no_jump(0, 1), a_second_back(-3_000_000_000, 1), to_before_the_start(-40_000_000_000, 1),
    an_hour_ahead(10_000_000_000_000, 1), to_a_faster_host(-9_000_000_000, 2),
);
