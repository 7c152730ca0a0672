//! Under `--keep`, the recorder leaves checkpoints from which a reader can go on.

use crate::harness::*;
use cuda_api::{Argument, Call, id};
use std::collections::HashMap;
use trace_format::read::{Calls, Process, What};
use trace_model::Checkpoint;

/// The size that each thread held at a time, by its last call that had returned.
/// A thread that was inside a free is left out: the other may already have had that address.
fn held_by_the_calls(process: &Process, at_ns: u64) -> HashMap<u32, Option<u64>> {
    let (mut calls, mut held) = (Calls::new(std::slice::from_ref(process)), HashMap::new());
    while let Some(raw) = calls.next_call() {
        if let What::Known { call, outcome } = raw.what
            && raw.at_ns <= at_ns
        {
            let call = Call::decode(call, outcome).unwrap();
            let allocates = call.function.id == id::cuMemAlloc_v2;
            if raw.at_ns + raw.duration_ns.unwrap() <= at_ns {
                held.insert(raw.tid, allocates.then(|| call.word(Argument(1))));
            } else if !allocates {
                held.remove(&raw.tid);
            }
        }
    }
    held
}

/// Records a run, and gives how often a checkpoint could be compared with a thread's calls.
fn compare_checkpoints_with_calls() -> usize {
    let case = Case::new("waits", "churning")
        .flags(&["--keep", "256K"])
        .record();
    let process = Process::open(&case.path("trace/waits")).unwrap();
    assert!(process.cut());
    let from = |ticks| Checkpoint::first_from(&process.folder, ticks);
    let first = from(process.header.horizon).expect("a checkpoint follows the dropped calls");
    let checkpoints = std::iter::successors(Some(first), |last| from(last.ticks + 1));
    let mut compared = 0;
    for checkpoint in checkpoints {
        for (tid, held) in held_by_the_calls(&process, process.wall_ns(checkpoint.ticks)) {
            let own = checkpoint.model.live().filter(|one| one.made.tid == tid);
            assert_eq!(
                Vec::from_iter(own.flat_map(|one| one.size)),
                Vec::from_iter(held)
            );
            compared += 1;
        }
    }
    compared
}

#[test]
fn checkpoints_follow_the_oldest_call_and_agree_with_the_calls() {
    // If the threads were held up, all checkpoints may lie before or inside the first kept calls.
    assert!((0..5).any(|_| compare_checkpoints_with_calls() > 0));
}

#[test]
fn one_small_file_follows_allocations_that_turn_over() {
    // The second option has the recorder keep a model too, which takes another path.
    for flags in [
        &["--keep", "256K"][..],
        &["--keep", "256K", "--snapshot", "none"],
    ] {
        let case = Case::new("driver_rules", "turnover")
            .driver("instant")
            .flags(flags)
            .record();
        let mut files = files_under(&case.path("trace"));
        files.retain(|path| path.to_string_lossy().contains("allocations"));
        let size = only(files).metadata().unwrap().len();
        assert!(size < 32 * 5000, "{size}");

        let memory = &case.summary()["memory"];
        assert_eq!(
            [&memory["allocations"], &memory["peak_bytes"]],
            [100_000, 5000 * 256]
        );
        let copies = case.calls_of("cuMemcpyHtoD_v2");
        let [.., oldest, freed] = &copies[..] else {
            panic!()
        };
        assert_eq!(oldest["transfers"][0]["to"]["allocation"], 95_001);
        let freed = &freed["transfers"][0]["to"];
        assert_eq!(
            json!([freed["allocation"], freed["freed"]]),
            json!([95_000, true])
        );
    }
}
