//! Decides which memory goes into a capsule, following pointers as it is written.

use crate::hooks::capture::margins;
use crate::hooks::capture::objects::{Backing, Made, Objects};
use crate::hooks::capture::refusal::Refusal;
use crate::hooks::capture::source::{Reader, Source};
use crate::hooks::shared::span::{Clue, Span};
use crate::hooks::shared::{launches::Launch, stream::Stream};
use crate::store::space::{Claim, Space};
use crate::track::{Tracker, driver::Real};
use cuda_driver::{DriverApi, output};
use std::collections::{BTreeMap, BTreeSet};
use trace_format::capsule::{Object, Resource, Writer};
use trace_format::size;
use trace_model::limits::SMALL_PARAMETER_BYTES;
use trace_model::{MemoryKind, Model};

/// No mipmap has more levels.
const LEVELS: u32 = 32;

#[derive(Default)]
pub struct Plan {
    /// A copy, so that no lock is held while the driver is asked.
    model: Model,
    /// Those before `written.len()` were tried already.
    sources: Vec<Source>,
    /// For each that was tried: its index in the capsule, if it could be read.
    written: Vec<Option<usize>>,
    /// The end of each range of addresses that was decided on, by its start.
    settled: BTreeMap<u64, u64>,
    /// Their arrays are indexes of `sources`.
    objects: Vec<Object>,
    /// Whether allocations are taken whole, whatever blocks they hold.
    ignores_blocks: bool,
    /// See [`Launch::node_kernel`].
    node_kernel: Option<u32>,
    /// The surroundings of blocks, which are added last.
    margins: Vec<Span>,
    bytes: u64,
    budget: u64,
    /// How many buffers were left out for the budget, and their size.
    left_out: (u64, u64),
    remarks: Vec<String>,
}

impl Plan {
    /// Starts with what the launch names. If that alone is over the budget, there is no capsule.
    pub fn new(
        tracker: &Tracker,
        objects: &Objects,
        launch: &Launch,
        globals: Vec<(String, Span)>,
    ) -> Result<Self, Refusal> {
        let settings = tracker.settings;
        let mut plan = Self {
            model: tracker.allocations.read(Model::clone),
            budget: u64::MAX,
            node_kernel: launch.node_kernel(),
            ignores_blocks: settings.options.capture_all_memory,
            ..Self::default()
        };
        let words: Vec<_> = trace_model::words(&launch.arguments, 0)
            .map(|(_, word)| word)
            .collect();
        let is_named = |object: &Made| words.contains(&object.handle);
        let (named, others): (Vec<_>, Vec<_>) = objects.current().into_iter().partition(is_named);

        for (name, mut span) in globals {
            span.allocation = plan.model.find(span.address).map(|found| found.0.id);
            plan.settled.insert(span.address, span.address + span.bytes);
            plan.add(Source::Global(name, span));
        }
        for &word in &words {
            plan.add_pointee(word, !settings.errors_are_watched());
        }
        for parameter in launch.kernel.entry.params.iter().flatten() {
            let bytes = launch.arguments.get(parameter.range()).unwrap_or_default();
            for (_, word) in trace_model::words(bytes, parameter.range().start) {
                plan.add_spare(word, bytes.len() <= SMALL_PARAMETER_BYTES);
            }
        }
        for object in named {
            if let Err(why) = plan.add_object(&object) {
                let handle = object.handle;
                plan.remarks
                    .push(format!("the texture or surface object {handle}: {why}"));
            }
        }
        if settings.options.capture_all_memory {
            let live = plan
                .model
                .live()
                .filter(|one| !matches!(one.kind, MemoryKind::Array | MemoryKind::Graph));
            for address in Vec::from_iter(live.map(|allocation| allocation.address)) {
                plan.add_pointee(address, false);
            }
        }
        plan.budget = settings.options.capture_budget.0;
        if plan.bytes > plan.budget {
            let Self { bytes, budget, .. } = plan;
            return Err(Refusal::OverBudget { bytes, budget });
        }
        // A handle is a small number that any buffer or variable could hold.
        let failed = others
            .iter()
            .filter(|object| plan.add_object(object).is_err())
            .count();
        if failed > 0 {
            plan.remarks.push(format!(
                "texture or surface objects that no argument names: {failed}"
            ));
        }
        Ok(plan)
    }

    /// Claims disk space for the buffers so far, before and after. Those that are found later may
    /// take half of what the run has left.
    pub fn claim(&mut self, space: &Space, code_bytes: usize) -> std::io::Result<Claim> {
        let claim = space.claim_bulk(2 * self.bytes + code_bytes as u64)?;
        self.budget = self.budget.min(self.bytes + space.left() / 4);
        Ok(claim)
    }

    /// Gives its index, if it fits the budget.
    fn add(&mut self, source: Source) -> Option<usize> {
        let bytes = self.bytes.saturating_add(source.bytes());
        if bytes > self.budget {
            self.left_out = (self.left_out.0 + 1, self.left_out.1 + source.bytes());
            return None;
        }
        self.bytes = bytes;
        self.sources.push(source);
        Some(self.sources.len() - 1)
    }

    fn is_settled(&self, address: u64) -> bool {
        let below = self.settled.range(..=address).next_back();
        below.is_some_and(|(_, &end)| address < end)
    }

    /// Adds what a word points into, or else just past the end of.
    fn add_pointee(&mut self, word: u64, may_fail: bool) {
        if self.is_settled(word) {
            return;
        }
        let before = word.wrapping_sub(1);
        // An old pointer to a freed block is far likelier than an end pointer.
        if self.add_clue(&self.clue(word), may_fail).is_none()
            && self.model.freed_block(word).is_none()
            && self.model.graph_pool(word).is_none()
            && !self.is_settled(before)
        {
            self.add_clue(&self.clue(before), false);
        }
    }

    fn clue(&self, word: u64) -> Clue {
        match self.ignores_blocks {
            true => Clue::of_allocation(&self.model, word),
            false => Clue::in_launch(&self.model, self.node_kernel, word),
        }
    }

    /// Gives nothing if it leads to no memory.
    fn add_clue(&mut self, clue: &Clue, may_fail: bool) -> Option<()> {
        let span = clue.span(may_fail)?;
        let end = span.address + span.bytes;
        if self.settled.get(&span.address) < Some(&end) {
            self.settled.insert(span.address, end);
            if self.add(Source::Memory(span)).is_some() {
                self.margins.extend(clue.surroundings());
            }
        }
        Some(())
    }

    /// Adds what an argument may mean that points to memory which no block has now. If it
    /// `is_meant`, that is the block that ends there and the one that was there.
    fn add_spare(&mut self, word: u64, is_meant: bool) {
        if self.ignores_blocks || !self.model.is_spare(word) {
            return;
        }
        self.margins.extend(self.clue(word).surroundings());
        if is_meant {
            self.add_clue(&self.clue(word.wrapping_sub(1)), false);
            if let Some(freed) = Clue::of_freed(&self.model, word) {
                self.add_clue(&freed, false);
            }
        }
    }

    /// The next source to write. Margins follow when no pointer leads any further.
    fn next_source(&mut self) -> Option<Source> {
        if self.written.len() == self.sources.len() {
            for span in margins::uncovered(std::mem::take(&mut self.margins), &self.sources) {
                self.add(Source::Margin(span));
            }
        }
        self.sources.get(self.written.len()).cloned()
    }

    fn add_array(&mut self, handle: u64) -> Result<usize, Refusal> {
        let is_same =
            |source: &Source| matches!(source, Source::Array(known, _) if *known == handle);
        match self.sources.iter().position(is_same) {
            Some(index) => Ok(index),
            None => Ok(self
                .add(Source::array(handle)?)
                .ok_or(Refusal::ObjectOverBudget)?),
        }
    }

    fn add_object(&mut self, object: &Made) -> Result<(), Refusal> {
        let resource = match (&object.backing, object.is_backed(&self.model)) {
            // No kernel can use it any more.
            (_, Some(false)) => return Ok(()),
            (_, None) => return Err(Refusal::ForeignMemory),
            (&Backing::Array(array), _) => Resource::Array(self.add_array(array)?),
            (&Backing::Mipmap(mipmap), _) => {
                let level = |level| {
                    // SAFETY: the mipmap is live, and the other pointer is the output.
                    output(|array| unsafe {
                        Real.cuMipmappedArrayGetLevel(array, mipmap as _, level)
                    })
                    .ok()
                };
                let levels = (0..LEVELS)
                    .map_while(level)
                    .map(|array| self.add_array(array as u64));
                Resource::Mipmap(levels.collect::<Result<_, _>>()?)
            }
            (Backing::Memory(address, resource), _) => {
                self.add_pointee(*address, false);
                resource.clone()
            }
        };
        let (handle, sampling) = (object.handle, object.sampling.clone());
        self.objects.push(Object {
            handle,
            resource,
            sampling,
        });
        Ok(())
    }

    /// Notes one word for each allocation, or part of one, that some bytes point into.
    fn scan(&self, block: &[u8], found: &mut BTreeMap<(u64, u64), u64>) {
        let span = self.model.span();
        let words = block
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_le_bytes(*word));
        for word in words.filter(|word| (span.start..=span.end).contains(word)) {
            let held = self
                .model
                .find(word)
                .or_else(|| self.model.find(word.wrapping_sub(1)));
            // A graph's memory is there only while the graph runs, and this pointer may be stale.
            if let Some((allocation, _)) = held.filter(|held| held.0.kind != MemoryKind::Graph) {
                let part =
                    (self.model.part(word)).or_else(|| self.model.part(word.wrapping_sub(1)));
                let key = (allocation.id, part.map_or(0, |part| part.start));
                // A pointer into a block says more than one to its end.
                let known = found.entry(key).or_insert(word);
                if key.1 != 0 {
                    *known = word.min(*known);
                }
            }
        }
    }

    /// Writes every buffer, and those that it points to. Gives them in the capsule's order.
    pub fn write(&mut self, stream: &Stream, writer: &mut Writer) -> Result<Vec<Source>, Refusal> {
        let (mut reader, mut kept) = (Reader::new(stream), Vec::new());
        while let Some(source) = self.next_source() {
            let (mut found, mut unreadable) = (BTreeMap::new(), false);
            let index = writer.add(source.buffer(), |offset, block| {
                let read = reader.read(&source, offset, block);
                unreadable = read.is_err();
                read.map_err(std::io::Error::other)?;
                if !matches!(source, Source::Margin(_)) {
                    self.scan(block, &mut found);
                }
                Ok(())
            });
            self.written.push(index.as_ref().ok().copied());
            match index {
                Ok(_) => kept.push(source),
                Err(cause) if unreadable => {
                    // If the fault is not this buffer's alone, the capsule is of no use.
                    stream.wait()?;
                    self.remarks.push(format!("{source}: {cause}"));
                }
                Err(cause) => return Err(cause.into()),
            }
            found
                .into_values()
                .for_each(|word| self.add_pointee(word, false));
        }
        Ok(kept)
    }

    /// The objects whose memory was written, and what was not captured.
    pub fn finish(mut self) -> (Vec<Object>, Vec<String>) {
        let starts: BTreeSet<_> = (self.sources.iter().zip(&self.written))
            .filter_map(|(source, index)| index.and(source.buffer().address()))
            .collect();
        let is_written = |address| {
            let below = self.settled.range(..=address).next_back();
            below.is_some_and(|(start, &end)| address < end && starts.contains(start))
        };
        let renumbered = |mut object: Object| {
            let indexes = match &mut object.resource {
                Resource::Array(index) => std::slice::from_mut(index),
                Resource::Mipmap(levels) => Some(&mut levels[..]).filter(|all| !all.is_empty())?,
                Resource::Linear { address, .. } | Resource::Pitched { address, .. } => {
                    is_written(*address).then_some(&mut [][..])?
                }
            };
            for index in indexes {
                *index = self.written[*index]?;
            }
            Some(object)
        };
        let objects = self.objects.into_iter().filter_map(renumbered).collect();
        if let (count @ 1.., bytes) = self.left_out {
            self.remarks.push(format!(
                "{} that no argument points to but the kernel might reach (buffers: {count}); --capture-budget raises the budget of {}",
                size::format(bytes),
                size::format(self.budget)
            ));
        }
        (objects, self.remarks)
    }
}
