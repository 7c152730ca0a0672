//! Pairs the buffers that both runs saved, and compares them.
//!
//! Copies are paired in their order. The buffers of a launch are paired through its arguments.

mod arguments;
mod bytes;
mod launches;
mod words;

pub use launches::SavedLaunches;

use crate::caveats::{Reason, Shortfall};
use crate::diff::comparison::{Ambiguity, Comparison, Difference, Field, Kind};
use crate::diff::landmarks::Landmarks;
use crate::diff::step::SEGMENT_BYTES;
use arguments::{Arguments, Tensor};
use bytes::{Comparer, Differing, Start, Wanted};
use foldhash::{HashMap, HashSet};
use launches::{Argument, Memory, SavedLaunch};
use std::collections::VecDeque;
use std::ops::Range;
use trace_format::buffers::{self, Buffer, ReadError, When};
use trace_format::read::Process;

/// A kernel's id, and where its arguments pointed in each buffer.
type GraphKernel = (u32, Vec<Vec<u64>>);

/// The buffers of one process.
pub struct Index<'a> {
    process: &'a Process,
    /// Each with its number in `cutape buffer`.
    buffers: Vec<(usize, Buffer)>,
    /// The places of each launch's buffers, by the kernel's id and the launch's number.
    launches: HashMap<(u32, u64), Vec<usize>>,
}

fn damage(process: &Process, error: &ReadError) -> Shortfall {
    Shortfall::about(process, Reason::Damage, error)
}

impl<'a> Index<'a> {
    /// `earlier` counts the buffers of the run's earlier processes.
    pub fn read(process: &'a Process, earlier: usize, shortfalls: &mut Vec<Shortfall>) -> Self {
        let (mut all, mut launches) = (Vec::new(), HashMap::<_, Vec<_>>::default());
        for (number, buffer) in (earlier + 1..).zip(buffers::list(&process.folder)) {
            match buffer {
                Ok(buffer) => {
                    if let Some(launch) = buffer.kernel.zip(buffer.launch) {
                        launches.entry(launch).or_default().push(all.len());
                    }
                    all.push((number, buffer));
                }
                Err(error) => shortfalls.push(damage(process, &error)),
            }
        }
        Self {
            process,
            buffers: all,
            launches,
        }
    }

    /// Ready to be told which launches of the other run its launches are.
    pub fn saved_launches(&self) -> SavedLaunches {
        SavedLaunches::of(self.launches.keys().copied())
    }

    /// The buffer that holds an address at one moment of a launch, with its number.
    fn holder(&self, launch: (u32, u64), when: When, address: u64) -> Option<(usize, Start<'_>)> {
        self.launches.get(&launch)?.iter().find_map(|&place| {
            let (number, buffer) = &self.buffers[place];
            let offset = address.wrapping_sub(buffer.address);
            (buffer.when == when && offset < buffer.bytes)
                .then_some((*number, Start { buffer, offset }))
        })
    }

    fn kernel_name(&self, id: u32) -> Option<&str> {
        Some(&self.process.catalog.kernels.get(&id)?.name)
    }

    /// The launches that ran in graphs, by name and number.
    fn launches_in_graphs(&self) -> HashMap<(&str, u64), GraphKernel> {
        let mut launches = HashMap::<_, (_, Vec<_>)>::default();
        for (_, buffer) in &self.buffers {
            if buffer.when == When::Before
                && buffer.function.starts_with("cuGraphLaunch")
                && let Some((id, number)) = buffer.kernel.zip(buffer.launch)
                && let Some(name) = self.kernel_name(id)
            {
                let addresses = buffer
                    .offsets
                    .iter()
                    .map(|at| buffer.address.wrapping_add(*at));
                let launch = launches.entry((name, number)).or_insert((id, Vec::new()));
                launch.1.push(addresses.collect());
            }
        }
        launches
    }

    fn copies(&self) -> impl Iterator<Item = &(usize, Buffer)> {
        (self.buffers.iter()).filter(|(_, buffer)| buffer.when == When::Copy)
    }

    fn moment(&self, buffer: &Buffer) -> String {
        let kernel = (buffer.kernel).and_then(|id| self.process.catalog.kernels.get(&id));
        let name = kernel.map_or(buffer.function.clone(), cuda_api::names::shown);
        let launch = buffer.launch.unwrap_or(0);
        match buffer.when {
            When::Before => format!("before launch {launch} of {name}"),
            When::After => format!("after launch {launch} of {name}"),
            When::Copy => format!("copied by {name}"),
        }
    }
}

/// What differs in a pair of buffers, and for a remark its reason.
type Outcome = Result<Option<(Field, Option<Ambiguity>)>, ReadError>;

fn outcome(
    buffer: &Buffer,
    written: Differing,
    any: impl FnOnce() -> Result<Differing, ReadError>,
) -> Outcome {
    Ok(match written.field(buffer) {
        Some(field) => Some((field, None)),
        None => any()?
            .field(buffer)
            .map(|field| (field, Some(Ambiguity::Unwritten))),
    })
}

fn other_size([a, b]: [Start; 2]) -> Option<(Field, Option<Ambiguity>)> {
    let sizes = [a.buffer.bytes, b.buffer.bytes];
    (sizes[0] != sizes[1]).then(|| (Field::new("size", sizes), None))
}

struct Contents<'a> {
    indices: &'a [Index<'a>; 2],
    bytes: Comparer<'a>,
    out: &'a mut Comparison,
    /// The numbers of the buffers that were compared.
    paired: [HashSet<usize>; 2],
    /// The allocations of the first run whose unwritten bytes have differed, with what was written
    /// then. A kernel that writes part of one leaves the rest different.
    unfilled: HashMap<Option<u64>, Vec<Range<u64>>>,
}

impl<'a> Contents<'a> {
    fn report(&mut self, numbers: [usize; 2], buffer: &Buffer, outcome: Outcome) {
        let index = &self.indices[0];
        self.out.buffers += 1;
        for (paired, number) in self.paired.iter_mut().zip(numbers) {
            paired.insert(number);
        }
        match outcome {
            Ok(None) => {}
            Ok(Some((field, reason))) => {
                let ([a, b], moment) = (numbers, index.moment(buffer));
                let subject = format!("buffer {a} of A and {b} of B, {moment}");
                let kind = reason.map_or(Kind::Buffer, |_| Kind::Remark);
                let found = Difference::in_field(kind, index.process.name.clone(), subject, field);
                self.out.add(Difference { reason, ..found });
            }
            Err(error) => {
                let side = usize::from(!error.is_in(&index.process.folder));
                let shortfall = damage(self.indices[side].process, &error);
                if self.out.shortfalls[side].last() != Some(&shortfall) {
                    self.out.shortfalls[side].push(shortfall);
                }
            }
        }
    }

    fn copy(&mut self, [a, b]: [&'a (usize, Buffer); 2]) {
        let starts = [a, b].map(|(_, buffer)| Start { buffer, offset: 0 });
        let outcome = other_size(starts)
            .map(|found| Ok(Some(found)))
            .unwrap_or_else(|| {
                let written = self.bytes.compare(starts, u64::MAX, Wanted::All)?;
                outcome(&a.1, written, || {
                    self.bytes.compare(starts, u64::MAX, Wanted::AnyOne)
                })
            });
        self.report([a.0, b.0], &a.1, outcome);
    }

    fn tensor(
        &self,
        launches: [(u32, u64); 2],
        when: When,
        argument: &Argument,
    ) -> Option<([usize; 2], Tensor<'a>)> {
        let holders = |when| {
            let [a, b] = [0, 1].map(|side| {
                self.indices[side].holder(launches[side], when, argument.addresses[side])
            });
            Some([a?, b?])
        };
        let found = holders(when)?;
        let (mut starts, buffer) = (found.map(|(_, start)| start), found[0].1.buffer);
        let is_block = found.iter().any(|(_, start)| start.buffer.block.is_some());
        let memory = match (
            argument.memory.clone(),
            self.unfilled.get(&buffer.allocation),
        ) {
            // A block is rounded up, and starts with what its last holder left.
            (None | Some(Memory::Whole { .. }), _) if is_block => Memory::Shared { written: 0 },
            (Some(Memory::Whole { only_written: None }), ranges) => Memory::Whole {
                only_written: ranges.cloned(),
            },
            (Some(memory), _) => memory,
            (None, _)
                if buffer.bytes.is_multiple_of(SEGMENT_BYTES)
                    || starts[0].offset != starts[1].offset =>
            {
                Memory::Shared { written: 0 }
            }
            (None, _) => Memory::Whole { only_written: None },
        };
        if matches!(memory, Memory::Whole { .. }) {
            starts = starts.map(|start| Start { offset: 0, ..start });
        }
        let before = holders(When::Before).filter(|_| when == When::After);
        let tensor = Tensor {
            starts,
            before: before.map(|both| both.map(|(_, start)| start.buffer)),
            memory,
        };
        Some((found.map(|(number, _)| number), tensor))
    }

    fn launch(&mut self, own: (u32, u64), launch: &SavedLaunch, when: When) {
        let arguments = launch.arguments.iter();
        let mut found: Vec<_> = arguments
            .filter_map(|argument| self.tensor([own, launch.partner], when, argument))
            .collect();
        let place = |(numbers, tensor): &([usize; 2], Tensor)| {
            (*numbers, tensor.starts.map(|start| start.offset))
        };
        found.sort_by_key(place);
        found.dedup_by_key(|one| place(one));
        let (numbers, tensors): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let mut rest = &tensors[..];
        for numbers in numbers.chunk_by(|a, b| a == b) {
            let arguments = Arguments {
                tensors: &tensors,
                bytes: &self.bytes,
            };
            let group;
            (group, rest) = rest.split_at(numbers.len());
            let (first, buffer) = (&group[0], group[0].starts[0].buffer);
            let sum = |each: &dyn Fn(&Tensor) -> Result<Differing, ReadError>| {
                group
                    .iter()
                    .try_fold(Differing::default(), |mut sum, tensor| {
                        sum.add(each(tensor)?);
                        Ok(sum)
                    })
            };
            let outcome = match other_size(first.starts) {
                Some(found) if matches!(first.memory, Memory::Whole { .. }) => Ok(Some(found)),
                _ => sum(&|tensor| arguments.written(tensor)).and_then(|written| {
                    outcome(buffer, written, || sum(&|tensor| arguments.any(tensor)))
                }),
            };
            if let (
                Ok(Some((_, Some(_)))),
                Memory::Whole {
                    only_written: Some(ranges),
                },
            ) = (&outcome, &first.memory)
            {
                self.unfilled.insert(buffer.allocation, ranges.clone());
            }
            self.report(numbers[0], buffer, outcome);
        }
    }
}

/// No call shows the arguments of a kernel in a graph, so its buffers are paired in their order.
fn pairs_in_graphs(indices: &[Index; 2]) -> HashMap<(u32, u64), SavedLaunch> {
    let [ours, mut theirs] = indices.each_ref().map(Index::launches_in_graphs);
    let pair = |(key, (id, a)): ((_, u64), (u32, Vec<Vec<u64>>))| {
        let (partner, b) = theirs.remove(&key)?;
        (a.iter().map(Vec::len).eq(b.iter().map(Vec::len))).then_some(())?;
        let argument = |(a, b)| Argument {
            addresses: [a, b],
            memory: Some(Memory::Shared { written: 0 }),
        };
        let arguments = a.concat().into_iter().zip(b.concat()).map(argument);
        let (partner, arguments) = ((partner, key.1), arguments.collect());
        Some(((id, key.1), SavedLaunch { partner, arguments }))
    };
    ours.into_iter().filter_map(pair).collect()
}

/// Compares the buffers of a pair of processes, in the order in which the first saved them.
pub fn compare(
    indices: &[Index; 2],
    mut saved: SavedLaunches,
    landmarks: &[Landmarks; 2],
    out: &mut Comparison,
) {
    if indices.iter().all(|index| index.buffers.is_empty()) {
        return;
    }
    let mut copies: HashMap<&str, VecDeque<_>> = HashMap::default();
    for copy in indices[1].copies() {
        copies.entry(&copy.1.function).or_default().push_back(copy);
    }
    let mut contents = Contents {
        indices,
        bytes: Comparer::new(
            indices.each_ref().map(|index| &*index.process.folder),
            landmarks,
        ),
        out,
        paired: Default::default(),
        unfilled: HashMap::default(),
    };
    let mut in_graphs = pairs_in_graphs(indices);
    crate::cores::share(2, || {
        for own @ (_, buffer) in &indices[0].buffers {
            if let Some(key) = buffer.kernel.zip(buffer.launch) {
                if let Some(launch) = in_graphs.remove(&key).or(saved.remove(key)) {
                    contents.launch(key, &launch, When::Before);
                    contents.launch(key, &launch, When::After);
                }
            } else if let Some(other) = copies
                .get_mut(&*buffer.function)
                .and_then(VecDeque::pop_front)
            {
                contents.copy([own, other]);
            }
        }
    });
    let alone = |side: usize| indices[side].buffers.len() - contents.paired[side].len();
    if let alone @ 1.. = alone(0) + alone(1) {
        out.notes.push(format!(
            "saved buffers that have no counterpart, and were not compared: {alone}"
        ));
    }
}
