//! Follows NaNs and infinities from tensor to tensor, through the scanned work of one process.

use super::element_types::{Declared, KernelTypes, Reading, Types};
use super::origin::{Making, Nans, Origin};
use super::ranges::Ranges;
use super::site::Place;
use crate::caveats::{Reason, Shortfall};
use crate::limits::NAN_ORIGINS;
use cuda_api::text::counted;
use foldhash::HashMap;
use std::ops::Range;
use std::rc::Rc;
use trace_format::checksums::{Action, Assembler, Change, Float, History, Lack, Tensor, Work};
use trace_format::note::Note;
use trace_format::read::Process;
use trace_model::{Consumer, Event, State, Visit};

/// The most origins that the NaNs of one tensor are put down to.
const MIXED_ORIGINS: usize = 4;

/// NaNs that lie in some memory.
#[derive(Clone)]
struct Taint {
    float: Float,
    /// Their indices, the earliest first.
    origins: Vec<usize>,
    /// The id of the kernel that wrote them.
    writer: u32,
    /// That kernel fills memory with a constant, so they may only mark it as unwritten.
    is_fill: bool,
    is_passed_on: bool,
    /// A loss scaler has found them, or those that they come from.
    is_caught: bool,
    is_piece: bool,
    /// Later work has been given them.
    is_used: bool,
}

/// The NaNs of each type among the bytes of a block that were never seen to change.
#[derive(Clone, Copy, Default)]
struct Stale {
    nans: [u32; 5],
    /// Its first writer had no NaNs to pass on, so it did not write these over equal ones.
    is_sure: bool,
}

#[derive(Clone)]
struct Infinity {
    float: Float,
    /// Where it began, and how many works came before that.
    source: Rc<(Place, u64)>,
}

/// An [`Origin`] without its names.
struct Source {
    place: Place,
    making: Making,
    reading: Reading,
    /// How many, and the offset of the first.
    found: Option<(u32, u64)>,
    is_fill: bool,
    infinity: Option<Place>,
    unwritten: Option<Place>,
    at_ns: u64,
    passed_on: u64,
    to_host: Option<Place>,
    is_caught: bool,
    is_alive: bool,
}

/// What some work was given.
#[derive(Default)]
struct Inputs {
    nans: Option<Taint>,
    infinity: Option<Rc<(Place, u64)>>,
    /// The type of an input, as far as its writer told.
    hint: Option<Float>,
}

#[derive(Default)]
pub struct Flow {
    assembler: Assembler,
    types: Types,
    tensors: Tensors,
    last_work_ns: u64,
    launches: u64,
    /// How many works the budget cut short, and how many lack results.
    lacks: [u64; 2],
    /// Some launches were not counted, so the later ones have no numbers.
    are_numbers_lost: bool,
}

#[derive(Default)]
struct Tensors {
    nans: Ranges<Taint>,
    infinities: Ranges<Infinity>,
    likely: Ranges<Float>,
    /// By the address of each block that has any.
    stale: HashMap<u64, Stale>,
    sources: Vec<Source>,
    /// The last source of each kernel and pointer.
    alike: HashMap<(u32, u32), usize>,
    merged: u64,
    infinity_on_host: Option<Place>,
    works: u64,
    now_ns: u64,
}

fn written_range(tensor: &Tensor, change: &Change) -> Range<u64> {
    match tensor.is_piece {
        true => tensor.address..tensor.address.saturating_add(change.end.into()),
        false => tensor.range(),
    }
}

fn is_destination(work: &Work, tensor: &Tensor) -> bool {
    work.action != Action::Launch && tensor.word == 1
}

/// Whether the recorder looked at what a tensor held before its work.
fn was_looked_at(work: &Work, tensor: &Tensor) -> bool {
    work.action == Action::Launch || tensor.before.is_some()
}

impl Inputs {
    fn add(&mut self, taint: &Taint) {
        let all = self.nans.get_or_insert_with(|| taint.clone());
        all.origins.extend(&taint.origins);
        all.origins.sort_unstable();
        all.origins.dedup();
        all.origins.truncate(MIXED_ORIGINS);
        all.is_caught &= taint.is_caught;
    }
}

impl Tensors {
    fn take(&mut self, work: &Work, types: &KernelTypes) {
        self.works += 1;
        let (mut inputs, mut former) = (Inputs::default(), Vec::new());
        for tensor in &work.tensors {
            let is_new = tensor.history == History::New && work.action != Action::ToHost;
            former.push(is_new.then(|| self.renew(tensor)).flatten());
            if !is_new && !is_destination(work, tensor) {
                self.read(work, tensor, types, &mut inputs);
            }
        }
        if work.action == Action::ToHost {
            return self.reach_host(work, inputs);
        }
        let (mut is_passed_on, mut made) = (false, None);
        let seems_idle = work.tensors.iter().all(|tensor| tensor.change.is_none());
        for (tensor, former) in work.tensors.iter().zip(former) {
            let declared = types.declared(tensor.word);
            let taint = match (&tensor.change, &inputs.nans) {
                (Some(change), Some(given)) => {
                    let stale = Some(self.stale_in(tensor)).filter(|stale| stale.is_sure);
                    let nans = Float::ALL.map(|float| {
                        let stale = stale.unwrap_or_default().nans[float as usize];
                        change.counts[float as usize].nans().saturating_sub(stale)
                    });
                    (declared.of_inherited(change, nans, given.float)).map(|float| Taint {
                        float,
                        is_passed_on: true,
                        ..given.clone()
                    })
                }
                (Some(change), None) => {
                    self.origin(work, tensor, change, types, &inputs, &mut made)
                }
                // The same NaNs lay there before: a graph's from its last launch, or a freed input's.
                (None, given) => (given.clone())
                    .filter(|given| {
                        tensor.history == History::New && tensor.held.nans.has(given.float)
                    })
                    .filter(|_| {
                        seems_idle || former.as_ref().is_some_and(|old| old.writer == work.kernel)
                    })
                    .map(|given| Taint {
                        is_passed_on: true,
                        ..given
                    }),
            };
            is_passed_on |= taint.is_some() && inputs.nans.is_some();
            let is_again = |old: &Taint| {
                let kept = |change: Change| change.counts[old.float as usize].kept.nans > 0;
                old.writer == work.kernel
                    && tensor.change.map_or(tensor.held.nans.has(old.float), kept)
            };
            let taint = taint.or(former.filter(is_again)).map(|taint| Taint {
                writer: work.kernel,
                is_fill: taint.is_fill && inputs.nans.is_none(),
                is_piece: tensor.is_piece || work.action != Action::Launch,
                is_used: false,
                ..taint
            });
            match &tensor.change {
                Some(change) => self.write(work, tensor, change, declared, taint, &inputs),
                None if taint.is_some() => self.nans.set(tensor.range(), taint),
                None => {}
            }
        }
        let origins = inputs.nans.iter().flat_map(|given| &given.origins);
        for &origin in origins {
            self.sources[origin].passed_on += u64::from(is_passed_on);
            self.sources[origin].is_caught |= types.is_scaler_check;
        }
    }

    fn stale_in(&self, tensor: &Tensor) -> Stale {
        let known = self.stale.get(&tensor.address).copied();
        (known.filter(|_| tensor.history == History::Unchanged)).unwrap_or_default()
    }

    /// Forgets the blocks that lay where a new one does, and gives the NaNs of one of them.
    fn renew(&mut self, tensor: &Tensor) -> Option<Taint> {
        self.infinities.remove_if(tensor.range(), |_| true);
        self.stale.remove(&tensor.address);
        self.nans.remove_if(tensor.range(), |_| true).pop()
    }

    fn read(&mut self, work: &Work, tensor: &Tensor, types: &KernelTypes, inputs: &mut Inputs) {
        let (range, held, start) = (tensor.range(), tensor.held, tensor.address);
        let is_there = |floats: trace_format::checksums::Floats, float| {
            !was_looked_at(work, tensor) || floats.has(float)
        };
        if work.action == Action::Launch && !tensor.is_piece {
            self.nans
                .remove_if(range.clone(), |taint| !held.nans.has(taint.float));
            self.infinities
                .remove_if(range.clone(), |one| !held.infinities.has(one.float));
        }
        let mut is_explained = false;
        for (at, taint) in self.nans.overlapping(range.clone()) {
            // A piece takes in its neighbours, which count only until something else has used them.
            let is_neighbour =
                tensor.is_piece && at > start && (taint.is_used || tensor.change.is_some());
            let is_overwritten = tensor.change.is_some_and(|change| {
                change.counts[taint.float as usize].kept.nans == 0
                    && (taint.is_fill || (tensor.is_piece && taint.is_used))
            });
            is_explained = true;
            if is_there(held.nans, taint.float) && !is_neighbour && !is_overwritten {
                taint.is_caught |= types.is_scaler_check;
                taint.is_used = true;
                inputs.add(taint);
            }
        }
        if !is_explained && tensor.history == History::Unseen && !tensor.is_piece {
            self.earlier(work, tensor, types)
                .inspect(|taint| inputs.add(taint));
        }
        let own = if tensor.is_piece {
            start..start.saturating_add(1)
        } else {
            range
        };
        for (_, infinity) in self.infinities.overlapping(own.clone()) {
            let is_later = inputs
                .infinity
                .as_ref()
                .is_none_or(|known| known.1 < infinity.source.1);
            if is_later && is_there(held.infinities, infinity.float) {
                inputs.infinity = Some(infinity.source.clone());
            }
        }
        if tensor.change.is_none() && inputs.hint.is_none() {
            inputs.hint = self.likely.overlapping(own).next().map(|found| *found.1);
        }
    }

    /// Takes the NaNs of an input whose writer was not scanned.
    fn earlier(&mut self, work: &Work, tensor: &Tensor, types: &KernelTypes) -> Option<Taint> {
        let declared = types.declared(tensor.word);
        let float = declared
            .likely()
            .filter(|float| tensor.held.nans.has(*float))?;
        let is_guess = !matches!(declared, Declared::Exactly(_));
        let reading = Reading {
            float,
            is_guess,
            is_weak: true,
        };
        let taint = self.add(Place::new(work, tensor), Making::Earlier, reading, |_| {});
        self.nans.set(tensor.range(), Some(taint.clone()));
        Some(taint)
    }

    fn add(
        &mut self,
        place: Place,
        making: Making,
        reading: Reading,
        complete: impl FnOnce(&mut Source),
    ) -> Taint {
        let is_full = self.sources.len() >= NAN_ORIGINS;
        let index = match self.alike.get(&place.likeness()).filter(|_| is_full) {
            Some(index) => {
                self.merged += 1;
                *index
            }
            None => {
                self.alike.insert(place.likeness(), self.sources.len());
                let mut source = Source {
                    place,
                    making,
                    reading,
                    found: None,
                    is_fill: false,
                    infinity: None,
                    unwritten: None,
                    at_ns: self.now_ns,
                    passed_on: 0,
                    to_host: None,
                    is_caught: false,
                    is_alive: false,
                };
                complete(&mut source);
                self.sources.push(source);
                self.sources.len() - 1
            }
        };
        Taint {
            float: reading.float,
            origins: vec![index],
            writer: 0,
            is_fill: self.sources[index].is_fill,
            is_passed_on: false,
            is_caught: false,
            is_piece: false,
            is_used: false,
        }
    }

    /// Takes the NaNs in an output of work that was given none. Those of all its outputs are `made` once.
    fn origin(
        &mut self,
        work: &Work,
        tensor: &Tensor,
        change: &Change,
        types: &KernelTypes,
        inputs: &Inputs,
        made: &mut Option<Taint>,
    ) -> Option<Taint> {
        // Most of a large block that was known is not compared, so its stale NaNs count as written.
        let stale = self.stale_in(tensor).nans;
        let nans = Float::ALL.map(|float| {
            let (counts, stale) = (&change.counts[float as usize], stale[float as usize]);
            counts
                .written
                .nans
                .saturating_sub(stale.saturating_sub(counts.kept.nans))
        });
        let reading = types
            .declared(tensor.word)
            .of_nans(change, nans, inputs.hint)?;
        let float = reading.float;
        if let Some(made) = made.as_ref() {
            return Some(Taint {
                float,
                ..made.clone()
            });
        }
        let making = match work.action {
            Action::Launch => Making::Made,
            Action::ToDevice => Making::FromHost,
            _ => Making::Earlier,
        };
        // A very large block is scanned in parts.
        let parts = work
            .tensors
            .iter()
            .filter(|other| other.word == tensor.word);
        let start = parts
            .map(|part| part.address)
            .min()
            .unwrap_or(tensor.address);
        let offset =
            (tensor.address - start).saturating_add(change.counts[float as usize].first.into());
        let unwritten = work.tensors.iter().find(|other| {
            let is_typed = types.declared(other.word).likely() == Some(float);
            let is_suspect = if other.is_piece {
                other.history == History::Unseen
            } else {
                other.history == History::New || self.stale_in(other).nans[float as usize] > 0
            };
            other.change.is_none() && other.held.nans.has(float) && is_typed && is_suspect
        });
        let taint = self.add(Place::new(work, tensor), making, reading, |source| {
            source.found = (making != Making::Earlier).then_some((nans[float as usize], offset));
            source.is_fill = types.is_fill;
            source.infinity = inputs.infinity.as_ref().map(|found| found.0.clone());
            source.unwritten = unwritten.map(|other| Place::new(work, other));
        });
        Some(made.insert(taint).clone())
    }

    fn write(
        &mut self,
        work: &Work,
        tensor: &Tensor,
        change: &Change,
        declared: Declared,
        taint: Option<Taint>,
        inputs: &Inputs,
    ) {
        let range = written_range(tensor, change);
        let kept = change.counts.map(|counts| counts.kept.nans);
        if tensor.history != History::Unchanged && !tensor.is_piece && kept != [0; 5] {
            let (nans, is_sure) = (kept, taint.is_none());
            self.stale.insert(tensor.address, Stale { nans, is_sure });
        } else if let Some(stale) = self.stale.get_mut(&tensor.address) {
            for (stale, counts) in stale.nans.iter_mut().zip(&change.counts) {
                *stale = counts.nans().min(*stale);
            }
        }
        self.nans.set(range.clone(), taint);
        let infinity = declared.of_infinities(change).and_then(|float| {
            let is_written = change.counts[float as usize].written.infinities > 0;
            let own = || is_written.then(|| Rc::new((Place::new(work, tensor), self.works)));
            let source = inputs.infinity.clone().or_else(own)?;
            Some(Infinity { float, source })
        });
        self.infinities.set(range.clone(), infinity);
        self.likely.set(range, declared.likely().or(inputs.hint));
    }

    fn reach_host(&mut self, work: &Work, inputs: Inputs) {
        let taint = inputs.nans.filter(|taint| !taint.is_caught);
        for &origin in taint.iter().flat_map(|taint| &taint.origins) {
            let copy = &mut self.sources[origin].to_host;
            *copy = copy
                .take()
                .or_else(|| Some(Place::new(work, work.tensors.first()?)));
        }
        if self.infinity_on_host.is_none() {
            self.infinity_on_host = inputs.infinity.map(|found| found.0.clone());
        }
    }
}

impl Source {
    /// Bits that may be no NaNs, or that are only a filling, count once something takes them for numbers.
    fn is_listed(&self) -> bool {
        match self.making {
            Making::Made if self.reading.is_weak || self.is_fill => {
                self.passed_on > 0 || self.to_host.is_some()
            }
            Making::Made => true,
            Making::FromHost | Making::Earlier => self.passed_on > 0,
        }
    }

    fn origin(self, process: &Process) -> Origin {
        Origin {
            site: self.place.site(process),
            making: self.making,
            float: self.reading.float,
            guessed: self.reading.is_guess,
            count: self.found.map(|found| found.0),
            offset: self.found.map(|found| found.1),
            spreads: self.to_host.is_some() || (self.is_alive && !self.is_caught),
            passed_on: self.passed_on,
            to_host: self.to_host.map(|place| place.site(process)),
            caught: self.is_caught,
            infinity: self.infinity.map(|place| place.site(process)),
            unwritten_argument: self
                .unwritten
                .and_then(|place| place.site(process).argument),
            at_ns: self.at_ns,
        }
    }
}

impl Flow {
    pub fn finish(self, process: &Process, state: &State) -> Nans {
        let mut tensors = self.tensors;
        for (address, taint) in tensors
            .nans
            .all()
            .filter(|one| one.1.is_passed_on && !one.1.is_caught)
        {
            let freed = state
                .model()
                .and_then(|model| model.freed_block(address)?.0.freed);
            let is_alive = match freed {
                Some(freed) => freed.at >= self.last_work_ns,
                None => !(taint.is_piece && taint.is_used),
            };
            for &origin in &taint.origins {
                tensors.sources[origin].is_alive |= is_alive;
            }
        }
        let what = [
            "wrote up to the end of what is scanned of an allocation",
            "could not be scanned",
        ];
        let lacks = self
            .lacks
            .into_iter()
            .zip(what)
            .filter(|(count, _)| *count > 0);
        let shortfall = |(count, what)| {
            Shortfall::about(
                process,
                Reason::Unscanned,
                format!("{} {what}", counted(count, "call")),
            )
        };
        Nans {
            origins: (tensors.sources.into_iter().filter(Source::is_listed))
                .map(|one| one.origin(process))
                .collect(),
            launches: self.launches,
            merged: tensors.merged,
            infinity_on_host: tensors.infinity_on_host.map(|place| place.site(process)),
            shortfalls: lacks.map(shortfall).collect(),
        }
    }
}

impl Consumer for Flow {
    const NEEDS_GRAPHS: bool = false;

    fn before(&mut self, Visit { event, .. }: Visit) {
        if event.concerns.launches || event.concerns.transfers {
            self.last_work_ns = event.raw.at_ns;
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
        self.tensors.now_ns = note.at_ns;
        self.tensors
            .take(&work, self.types.of(process, work.kernel));
    }
}
