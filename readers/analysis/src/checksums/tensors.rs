//! Follows NaNs and infinities from tensor to tensor.

use super::element_types::{Declared, KernelTypes, Reading};
use super::origin::Making;
use super::ranges::{MANY, Ranges};
use super::site::Place;
use super::sources::{Source, Sources};
use foldhash::HashMap;
use std::ops::Range;
use std::rc::Rc;
use trace_format::checksums::{Action, Change, Float, Floats, History, Tensor, Work};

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

/// What some work was given.
#[derive(Default)]
struct Inputs {
    nans: Option<Taint>,
    infinity: Option<Rc<(Place, u64)>>,
    /// The type of an input, as far as its writer told.
    hint: Option<Float>,
}

#[derive(Default)]
pub struct Tensors {
    nans: Ranges<Taint>,
    infinities: Ranges<Infinity>,
    likely: Ranges<Float>,
    /// By the address of each block that has any.
    stale: HashMap<u64, Stale>,
    /// The memory that scanned work wrote, and the types for which it then had the bits of NaNs.
    written: Ranges<Floats>,
    pub sources: Sources,
    pub infinity_on_host: Option<Place>,
    /// Copies to the host that may have held NaNs from work that was not scanned.
    pub unexplained_copies: u64,
    /// The trace lacks some work that was scanned.
    pub is_cut: bool,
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
    pub fn take(&mut self, work: &Work, types: &KernelTypes, now_ns: u64) {
        (self.works, self.now_ns) = (self.works + 1, now_ns);
        let in_memory = || self.nans.all().flat_map(|(_, taint)| taint.origins.clone());
        self.sources.thin_out(in_memory);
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
        let origins = inputs.nans.map(|given| given.origins).unwrap_or_default();
        self.sources.change(&origins, |source| {
            source.passed_on += u64::from(is_passed_on);
            source.is_caught |= types.is_scaler_check;
        });
    }

    /// Marks the origins whose NaNs are still in use. `was_live` answers for the block at an address.
    pub fn finish(&mut self, was_live: impl Fn(u64) -> Option<bool>) {
        for (address, taint) in self.nans.all() {
            let is_alive = was_live(address).unwrap_or(!(taint.is_piece && taint.is_used));
            if is_alive && taint.is_passed_on && !taint.is_caught {
                (self.sources).change(&taint.origins, |source| source.is_alive = true);
            }
        }
    }

    /// The types for which a tensor held NaNs that no scanned work put there, and that are not stale.
    fn unexplained(&self, tensor: &Tensor) -> Floats {
        let held = match tensor.history {
            History::New => Floats::default(),
            History::Unchanged if !self.is_cut => Floats::default(),
            // An output may start with whatever lay there.
            History::Rewritten if tensor.change.is_some() => Floats::default(),
            _ if tensor.is_piece && tensor.change.is_some() => Floats::default(),
            _ => tensor.held.nans,
        };
        match self.written.at(tensor.address) {
            Some((end, known)) if end >= tensor.range().end => Floats(held.0 & !known.0),
            Some(_) if tensor.is_piece || tensor.history != History::Unseen => Floats::default(),
            _ => held,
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
        self.written.set(tensor.range(), Some(tensor.held.nans));
        self.nans.remove_if(tensor.range(), |_| true).pop()
    }

    fn read(&mut self, work: &Work, tensor: &Tensor, types: &KernelTypes, inputs: &mut Inputs) {
        let (range, held, start) = (tensor.range(), tensor.held, tensor.address);
        let is_there = |floats: Floats, float| !was_looked_at(work, tensor) || floats.has(float);
        if work.action == Action::Launch && !tensor.is_piece {
            self.nans
                .remove_if(range.clone(), |taint| !held.nans.has(taint.float));
            self.infinities
                .remove_if(range.clone(), |one| !held.infinities.has(one.float));
        }
        let mut taints = 0;
        for (at, taint) in self.nans.overlapping(range.clone()) {
            // A piece takes in its neighbours, which count only until something else has used them.
            let is_neighbour =
                tensor.is_piece && at > start && (taint.is_used || tensor.change.is_some());
            let is_overwritten = tensor.change.is_some_and(|change| {
                change.counts[taint.float as usize].kept.nans == 0
                    && (taint.is_fill || (tensor.is_piece && taint.is_used))
            });
            taints += 1;
            if is_there(held.nans, taint.float) && !is_neighbour && !is_overwritten {
                taint.is_caught |= types.is_scaler_check;
                taint.is_used = true;
                inputs.add(taint);
            }
        }
        // Otherwise each reader would go through them all again.
        if taints > MANY {
            self.nans.set(range.clone(), inputs.nans.clone());
        }
        if taints == 0 && tensor.history == History::Unseen && !tensor.is_piece {
            self.earlier(work, tensor, types)
                .inspect(|taint| inputs.add(taint));
        }
        let own = if tensor.is_piece {
            start..start.saturating_add(1)
        } else {
            range
        };
        self.infinities
            .merge_many(own.clone(), |one| std::cmp::Reverse(one.source.1));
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
        Some(self.add_earlier(work, tensor, reading, 0))
    }

    fn add_earlier(
        &mut self,
        work: &Work,
        tensor: &Tensor,
        reading: Reading,
        passed_on: u64,
    ) -> Taint {
        let source = Source::new(
            Place::new(work, tensor),
            Making::Earlier,
            reading,
            self.now_ns,
        );
        let taint = self.add(Source {
            passed_on,
            ..source
        });
        let bytes = if tensor.is_piece { 1 } else { tensor.bytes };
        let own = tensor.address..tensor.address.saturating_add(bytes);
        self.nans.set(own, Some(taint.clone()));
        taint
    }

    fn add(&mut self, source: Source) -> Taint {
        Taint {
            float: source.reading.float,
            is_fill: source.is_fill,
            origins: vec![self.sources.add(source)],
            writer: 0,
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
        let brought_them = |other: &&Tensor| {
            let is_numbers = match types.declared(other.word) {
                Declared::Integers => false,
                // Wider numbers are full of such bytes, and their writer did not count them.
                declared => float != Float::Fp8 || declared.likely() == Some(float),
            };
            is_numbers && self.unexplained(other).has(float)
        };
        if let Some(given) = work.tensors.iter().find(brought_them) {
            let taint = Taint {
                is_passed_on: true,
                ..self.add_earlier(work, given, reading, 1)
            };
            return Some(made.insert(taint).clone());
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
        let taint = self.add(Source {
            found: (making != Making::Earlier).then_some((nans[float as usize], offset)),
            is_fill: types.is_fill,
            infinity: inputs.infinity.as_ref().map(|found| found.0.clone()),
            unwritten: unwritten.map(|other| Place::new(work, other)),
            ..Source::new(Place::new(work, tensor), making, reading, self.now_ns)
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
        let has_bits =
            |float: &Float| change.counts[*float as usize].nans() > 0 || change.odd.has(*float);
        let bits = Floats::from_iter(Float::ALL.into_iter().filter(has_bits));
        let known = Floats(bits.0 & !self.unexplained(tensor).0);
        self.written.set(range.clone(), Some(known));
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
        let is_doubtful = |tensor: &Tensor| {
            (self.is_cut || tensor.history == History::Unseen)
                && self.unexplained(tensor).has(Float::F32)
        };
        match inputs.nans {
            None => self.unexplained_copies += u64::from(work.tensors.iter().any(is_doubtful)),
            Some(taint) if taint.is_caught => {}
            Some(taint) => self.sources.change(&taint.origins, |source| {
                let here = || Some(Place::new(work, work.tensors.first()?));
                source.to_host = source.to_host.take().or_else(here);
            }),
        }
        if self.infinity_on_host.is_none() {
            self.infinity_on_host = inputs.infinity.map(|found| found.0.clone());
        }
    }
}
