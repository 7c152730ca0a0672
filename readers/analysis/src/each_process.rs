//! Reads the processes of a job on all cores, for consumers that look at each by itself.

use rayon::prelude::*;
use std::sync::Mutex;
use trace_format::read::Process;
use trace_model::{Consumer, State};

/// Gives each process's result. `progress` is told now and then what share is done.
pub fn read<C: Consumer, R: Send>(
    processes: &[Process],
    progress: impl FnMut(f64) + Send,
    start: impl Fn(&Process) -> C + Sync,
    finish: impl Fn(C, &Process, &State) -> R + Sync,
) -> Vec<R> {
    let shared = Mutex::new((0.0, progress));
    let read_one = |index| {
        let (process, mut own) = (&processes[index], 0.0);
        let mut advance = |share: f64| {
            if let Ok((done, progress)) = shared.lock().as_deref_mut() {
                *done += (share - std::mem::replace(&mut own, share)) / processes.len() as f64;
                progress(*done);
            }
        };
        let mut consumer = start(process);
        let state = trace_model::read_one(processes, index, &mut consumer, &mut advance);
        if processes.len() > 1 {
            advance(1.0);
        }
        finish(consumer, process, &state)
    };
    match processes.len() {
        ..=1 => (0..processes.len()).map(read_one).collect(),
        count => crate::cores::share(count, || (0..count).into_par_iter().map(read_one).collect()),
    }
}
