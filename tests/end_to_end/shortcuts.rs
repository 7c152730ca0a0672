//! A reader that only glances at launches sees the same trace as one that decodes them.

use crate::harness::*;
use cuda_api::Launched;
use std::fs;
use trace_format::note::Note;
use trace_format::read::{Process, Runs, Trace};
use trace_model::{Consumer, Event, State, Visit};

/// A line for each call and note.
#[derive(Default)]
struct Lines<const GLANCES: bool> {
    all: Vec<String>,
    glanced: usize,
}

impl<const GLANCES: bool> Consumer for Lines<GLANCES> {
    const GLANCES_AT_LAUNCHES: bool = GLANCES;

    fn wants_arguments(&self, event: &Event) -> bool {
        event.concerns.launches
    }

    fn before(&mut self, Visit { event, call, .. }: Visit) {
        let launch = call.filter(|_| event.concerns.launches).and_then(|call| {
            let (kernel, stream) = (call.kernels().next()?.kernel, call.stream());
            Some(Launched { kernel, stream })
        });
        self.all.push(format!("{:?} {launch:?}", event.raw));
    }

    fn launched(&mut self, event: &Event, launch: Launched, _: &State) {
        self.all.push(format!("{:?} {:?}", event.raw, Some(launch)));
        self.glanced += 1;
    }

    fn note(&mut self, note: &Note, _: &Process, _: &State) {
        self.all.push(format!("{note:?}"));
    }
}

/// The damage that was found comes last.
fn read<const GLANCES: bool>(case: &Case) -> Lines<GLANCES> {
    let trace = Trace::open(&case.path("trace"), Runs::Newest).unwrap();
    let (process, mut lines) = (&trace.processes[0], Lines::default());
    trace_model::read(&trace.processes, &mut lines, |_| {});
    lines.all.extend(process.problems());
    lines.all.push(format!("{:?}", process.catalog.lacks));
    lines
}

/// Gives how many launches were only glanced at.
fn assert_same(case: &Case, what: &str) -> usize {
    let (quick, whole) = (read::<true>(case), read::<false>(case));
    for (quick, whole) in quick.all.iter().zip(&whole.all) {
        assert_eq!(quick, whole, "{what}");
    }
    assert_eq!(quick.all.len(), whole.all.len(), "{what}");
    quick.glanced
}

#[test]
fn launches_by_both_routes_with_changing_arguments() {
    let case = Case::new("repeats", "seeded_steps").arg("12").record();
    assert!(assert_same(&case, "whole") > 5000);
}

#[test]
fn threads_streams_marks_and_captures_also_when_damaged() {
    const CALLS: &str = "trace/marks/calls.bin";
    let script = "a*20 @1 b*20 +a*5 ^b*3 record @2 follow a*9 copy capture b*4 replay a*20 wait";
    let case = Case::new("marks", "script").arg(script).record();
    assert!(assert_same(&case, "whole") > 50);
    let whole = fs::read(case.path(CALLS)).unwrap();
    let records = (trace_format::block::PAGE..whole.len()).filter(|&at| whole[at] != 0);
    for (turn, at) in records.step_by(7).enumerate() {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (turn % 8);
        case.write(CALLS, damaged);
        assert_same(&case, &format!("bit {} of byte {at}", turn % 8));
    }
}
