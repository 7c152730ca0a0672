//! Lists the calls of a trace that is still being written.

use super::lines::{Listing, Options};
use crate::describe::Describer;
use crate::ending;
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::time::Duration;
use trace_format::read::{Calls, Entry, Position, Process, Trace};
use trace_model::{Event, State};

const POLL: Duration = Duration::from_millis(200);

/// Opens the trace again and again until its processes have ended, and returns it as it was then.
/// Times count from `origin_ns`.
pub fn follow<E: From<io::Error>>(
    open: impl Fn() -> Result<Trace, E>,
    origin_ns: u64,
    options: &Options,
    out: &mut dyn Write,
) -> Result<Trace, E> {
    let mut position = Position::new();
    let mut earlier = HashMap::<String, (State, Describer)>::new();
    let mut ended = false;
    loop {
        let trace = open()?;
        let processes = &trace.processes;
        let may_grow = processes
            .iter()
            .any(|process| process.is_running() || ending::is_unknown(process));
        // A process may have written more between the opening and its end, so look once more.
        let last_round = ended && !may_grow;
        ended = !may_grow;

        let resume = |process: &Process| match earlier.remove(&process.name) {
            Some((state, describer)) => (state.resumed(), describer),
            None => (State::new(process), Describer::default()),
        };
        let mut listing = Listing::new(processes, origin_ns, options, out);
        let mut states: Vec<_>;
        (states, listing.describers) = processes.iter().map(resume).unzip();
        let (mut waiting, mut reached) = (HashSet::new(), HashMap::new());
        let calls = Calls::after(processes, &position);
        trace_model::read_part(processes, calls, &mut states, &mut listing, |entry| {
            let (thread, place) = entry.place();
            if let Entry::Call(raw) = entry
                && !last_round
                && !is_complete(&Event::new(processes, raw))
            {
                waiting.insert(thread);
            }
            let is_due = !waiting.contains(&thread);
            reached.extend(is_due.then_some((thread, place)));
            is_due
        });
        let names = processes.iter().map(|process| process.name.clone());
        earlier = names
            .zip(states.into_iter().zip(listing.describers.drain(..)))
            .collect();
        listing.finish()?;
        out.flush()?;
        if last_round {
            return Ok(trace);
        }
        for ((process, thread), place) in reached {
            position.insert((processes[process].name.clone(), thread), place);
        }
        if !ended {
            std::thread::sleep(POLL);
        }
    }
}

/// Whether a call has returned, and what it names was in the catalog when that was read.
fn is_complete(event: &Event) -> bool {
    let catalog = &event.process.catalog;
    let is_named = |call: cuda_api::Call| {
        call.kernels()
            .all(|launch| catalog.kernels.contains_key(&launch.kernel))
            && call
                .module()
                .is_none_or(|number| catalog.modules.contains_key(&number))
    };
    !event.is_unfinished() && (!catalog.warnings.is_empty() || event.call().is_none_or(is_named))
}
