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

#[test]
fn a_few_checkpoints_follow_the_oldest_call_and_agree_with_the_calls() {
    let case = Case::new("waits", "churning")
        .flags(&["--keep", "256K"])
        .record();
    let process = Process::open(&case.path("trace/waits")).unwrap();
    let names = names_in(&process.folder);
    let names = names
        .iter()
        .filter(|name| Checkpoint::number_in(name).is_some());
    let read = |name| serde_json::from_str(&case.read(&format!("trace/waits/{name}"))).unwrap();
    let checkpoints: Vec<Checkpoint> = names.map(read).collect();
    assert!(
        process.cut() && checkpoints.len() <= 8,
        "{}",
        checkpoints.len()
    );

    assert!(
        checkpoints
            .iter()
            .any(|one| one.ticks >= process.header.horizon)
    );
    let mut compared = 0;
    for checkpoint in checkpoints
        .iter()
        .filter(|one| one.ticks >= process.header.horizon)
    {
        for (tid, held) in held_by_the_calls(&process, process.wall_ns(checkpoint.ticks)) {
            let own = checkpoint.model.live().filter(|one| one.made.tid == tid);
            assert_eq!(
                Vec::from_iter(own.flat_map(|one| one.size)),
                Vec::from_iter(held)
            );
            compared += 1;
        }
    }
    assert!(compared > 0);
}
