//! Reads the scanned work of one process, and says what its NaNs came to.

use super::element_types::Types;
use super::origin::Nans;
use super::tensors::Tensors;
use crate::caveats::{Reason, Shortfall};
use cuda_api::text::counted;
use trace_format::checksums::{Action, Assembler, Lack};
use trace_format::note::Note;
use trace_format::read::Process;
use trace_model::{Consumer, Event, State, Visit};

#[derive(Default)]
pub struct Flow {
    assembler: Assembler,
    types: Types,
    tensors: Tensors,
    last_work_ns: u64,
    has_launched: bool,
    /// Those that were scanned.
    launches: u64,
    /// How many works the budget cut short, and how many lack results.
    lacks: [u64; 2],
    /// Some launches were not counted, so the later ones have no numbers.
    are_numbers_lost: bool,
}

impl Flow {
    pub fn finish(self, process: &Process, state: &State) -> Nans {
        let mut tensors = self.tensors;
        tensors.finish(|address| {
            let freed = state.model()?.freed_block(address)?.0.freed?;
            Some(freed.at >= self.last_work_ns)
        });
        let [cut_short, unscanned] = self.lacks;
        let counts = [
            (
                cut_short,
                "wrote up to the end of what is scanned of an allocation",
            ),
            (unscanned, "could not be scanned"),
            (
                tensors.unexplained_copies,
                "copied what may be NaNs to the host, from work that has no scan in the trace",
            ),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let lacks = counts.map(|(count, what)| format!("{} {what}", counted(count, "call")));
        let is_blind = self.has_launched && self.launches == 0 && unscanned == 0;
        let lacks = lacks.chain(is_blind.then(|| "none of its launches was scanned".to_owned()));
        Nans {
            launches: self.launches,
            dropped: tensors.sources.dropped,
            origins: tensors.sources.origins(process),
            infinity_on_host: tensors.infinity_on_host.map(|place| place.site(process)),
            shortfalls: (lacks.map(|what| Shortfall::about(process, Reason::Unscanned, what)))
                .collect(),
        }
    }
}

impl Consumer for Flow {
    const NEEDS_GRAPHS: bool = false;

    fn before(&mut self, Visit { event, .. }: Visit) {
        if event.concerns.works() {
            self.last_work_ns = event.raw.at_ns;
            self.has_launched |= event.launches();
        }
    }

    fn skips_repeats(&self, _: usize, _: u16) -> bool {
        true
    }

    fn skips_polls(&self, _: &Event) -> bool {
        true
    }

    fn note(&mut self, note: &Note, process: &Process, _: &State) {
        let Some(mut work) = self.assembler.take(note) else {
            return;
        };
        let is_launch = work.action == Action::Launch;
        self.lacks[0] += u64::from(work.lack == Some(Lack::Budget));
        self.lacks[1] += u64::from(work.lack == Some(Lack::Results));
        self.launches += u64::from(is_launch && work.lack != Some(Lack::Results));
        self.are_numbers_lost |= is_launch && work.kernel == 0;
        if self.are_numbers_lost {
            work.number = 0;
        }
        self.tensors.is_cut = process.cut();
        let types = self.types.of(process, work.kernel);
        self.tensors.take(&work, types, note.at_ns);
    }
}
