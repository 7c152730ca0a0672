//! Says what holds a process's memory at its peak, and at the moment that it runs out.

use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Value, json};
use std::cmp::Reverse;
use trace_format::note::Note;
use trace_format::python::StackId;
use trace_format::read::Process;
use trace_model::{Allocation, BlockChange, Event, Model, PythonStack, State};

/// The groups that are kept.
const HOLDERS: usize = 20;
/// Allocations and blocks that may be looked at in any case, and further ones for each that is
/// made. So a program that fails again and again, with much allocated, costs linear time.
const FIRST_LOOKS: u64 = 1 << 20;
const LOOKS_EACH: u64 = 16;

/// Who held a process's memory. These are keys of `memory` in `summary --json`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Holding {
    /// Present if an allocator told of its blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocks: Option<BlockFigures>,
    /// The device memory that was in use at its peak, in blocks and in allocations without any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_used_bytes: Option<u64>,
    /// The Python lines that held that, largest first. Empty if no line is known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    /// The last time that memory ran out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_memory: Option<Shortage>,
}

impl Holding {
    /// The holders at the peak and at the last shortage, each as its line, bytes and count.
    pub(crate) fn rows_for_page(&self) -> Value {
        let rows = |holders: &[Holder]| {
            let row = |holder: &Holder| {
                let line = holder.python.as_ref().map(ToString::to_string);
                json!([line, holder.bytes, holder.count])
            };
            let has_lines = holders.iter().any(|holder| holder.python.is_some());
            Value::from_iter(holders.iter().filter(|_| has_lines).map(row))
        };
        let shortage = (self.out_of_memory.as_ref()).map(|last| rows(&last.held.holders));
        json!({"peak": rows(&self.holders), "shortage": shortage})
    }
}

/// What caching allocators did with device memory.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct BlockFigures {
    /// How many blocks they gave out.
    pub count: u64,
    /// The most bytes in blocks at one time.
    pub peak_bytes: u64,
    /// The most that they had from the driver.
    pub peak_reserved_bytes: u64,
    /// The bytes in blocks at the end of the trace.
    pub live_bytes: u64,
    /// What they had from the driver then.
    pub reserved_bytes: u64,
}

/// A request for memory that the driver or PyTorch refused.
#[derive(Clone, Debug, Serialize)]
pub struct Shortage {
    /// Its size.
    pub asked_bytes: Option<u64>,
    /// Where it was made.
    #[serde(flatten)]
    pub python: Option<PythonStack>,
    /// What the process held then.
    #[serde(flatten)]
    pub held: Held,
    #[serde(skip)]
    pub(crate) at_ns: u64,
    /// How many blocks there had been.
    #[serde(skip)]
    pub(crate) after_blocks: u64,
    /// Whether PyTorch refused.
    #[serde(skip)]
    pub(crate) by_allocator: bool,
    /// When the driver first refused this request, if it did.
    #[serde(skip)]
    pub(crate) driver_ns: Option<u64>,
}

/// The memory of one kind, the device's or the host's, that a process holds.
#[derive(Clone, Debug, Serialize)]
pub struct Held {
    /// Whether it is the host's.
    #[serde(rename = "on_host")]
    pub is_host: bool,
    /// All that it has from the driver.
    #[serde(rename = "held_bytes")]
    pub bytes: u64,
    /// The part of that which caching allocators have.
    pub reserved_bytes: u64,
    /// The part of that which they have given out.
    pub block_bytes: u64,
    /// Largest first.
    pub holders: Vec<Holder>,
}

/// Blocks and allocations that one Python line made, or else one native stack, or else of one size.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Holder {
    /// Their size together.
    pub bytes: u64,
    /// How many they are.
    pub count: u64,
    /// The line, as a stack of one frame.
    #[serde(flatten)]
    pub python: Option<PythonStack>,
    /// The size of the largest, or 0 if that is unknown.
    #[serde(skip)]
    pub(crate) largest: u64,
    #[serde(skip)]
    pub(crate) has_blocks: bool,
    #[serde(skip)]
    pub(crate) stack: Option<u32>,
}

impl Holder {
    fn one(size: u64) -> Self {
        Self {
            bytes: size,
            count: 1,
            largest: size,
            ..Self::default()
        }
    }

    fn add(&mut self, other: &Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.count = self.count.saturating_add(other.count);
        self.largest = self.largest.max(other.largest);
        self.has_blocks |= other.has_blocks;
    }
}

/// What the members of a group share.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Origin {
    Line(usize),
    Native(u32),
    Size(u64),
}

#[derive(Default)]
pub(crate) struct Holders {
    /// The id and the native stack of the last allocation at each address.
    stacks: HashMap<u64, (u64, u32)>,
    /// The distinct lines, and the index of each line and of each Python stack among them.
    lines: Vec<PythonStack>,
    indexes: HashMap<PythonStack, usize>,
    of_stacks: HashMap<u32, Option<usize>>,
    looks: u64,
    last_shortage: Option<Shortage>,
}

impl Holders {
    pub fn note_stack(&mut self, made: &Allocation, stack: u32) {
        self.stacks.insert(made.address, (made.id, stack));
    }

    fn line(&mut self, process: &Process, stack: u32) -> Option<Origin> {
        let index = self.of_stacks.entry(stack).or_insert_with(|| {
            let line = PythonStack::of(process, StackId(stack))?.line_key();
            Some(*self.indexes.entry(line).or_insert_with_key(|line| {
                self.lines.push(line.clone());
                self.lines.len() - 1
            }))
        });
        index.map(Origin::Line)
    }

    fn largest(&self, groups: HashMap<Origin, Holder>) -> Vec<Holder> {
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(origin, holder)| (Reverse(holder.bytes), holder.count, *origin));
        let name = |(origin, mut holder): (Origin, Holder)| {
            match origin {
                Origin::Line(index) => holder.python = Some(self.lines[index].clone()),
                Origin::Native(stack) => holder.stack = Some(stack),
                Origin::Size(_) => {}
            }
            holder
        };
        groups.into_iter().take(HOLDERS).map(name).collect()
    }

    fn held(&mut self, process: &Process, model: &Model, is_host: bool) -> Held {
        let mut groups = HashMap::<_, Holder>::default();
        let made = model.count().saturating_add(model.block_count());
        let may_look = self.looks.saturating_sub(FIRST_LOOKS) <= LOOKS_EACH.saturating_mul(made);
        for allocation in model.live().take_while(|_| may_look) {
            self.looks += 1;
            let counts = allocation.is_owned() && allocation.is_host() == is_host;
            let Some(size) = (allocation.size).filter(|_| counts && !allocation.is_divided())
            else {
                continue;
            };
            let noted = self.stacks.get(&allocation.address);
            let native = noted.filter(|(id, _)| *id == allocation.id);
            let native = native.map(|(_, stack)| Origin::Native(*stack));
            let origin = self.line(process, allocation.stack).or(native);
            let group = groups.entry(origin.unwrap_or(Origin::Size(size)));
            group.or_default().add(&Holder::one(size));
        }
        for block in model.live_blocks().take_while(|_| may_look) {
            self.looks += 1;
            if block.on_host == is_host {
                let origin = self.line(process, block.stack);
                let group = groups.entry(origin.unwrap_or(Origin::Size(block.size)));
                group.or_default().add(&Holder {
                    has_blocks: true,
                    ..Holder::one(block.size)
                });
            }
        }
        let (usage, level) = match is_host {
            true => (model.host_usage(), Default::default()),
            false => (model.device_usage(), model.level()),
        };
        Held {
            is_host,
            bytes: usage.held,
            reserved_bytes: level.reserved,
            block_bytes: level.in_blocks,
            holders: self.largest(groups),
        }
    }

    /// When the driver began to refuse, if the allocator has neither succeeded nor given up since.
    fn driver_ns(&self, model: &Model) -> Option<u64> {
        let last = self.last_shortage.as_ref()?;
        (last.driver_ns).filter(|_| !last.by_allocator && last.after_blocks == model.block_count())
    }

    /// Takes a call that failed for lack of memory.
    pub fn refused(
        &mut self,
        event: &Event,
        model: &Model,
        (asked_bytes, is_host): (Option<u64>, bool),
    ) -> Held {
        let held = self.held(event.process, model, is_host);
        self.last_shortage = Some(Shortage {
            asked_bytes,
            python: PythonStack::of(event.process, event.raw.python),
            held: held.clone(),
            at_ns: event.raw.at_ns,
            after_blocks: model.block_count(),
            by_allocator: false,
            driver_ns: self.driver_ns(model).or(Some(event.raw.at_ns)),
        });
        held
    }

    /// Takes any note. PyTorch refuses without asking the driver if the program has set it a limit.
    #[inline]
    pub fn note(&mut self, note: &Note, process: &Process, state: &State) {
        if let Some((BlockChange::RanOut { size }, stack)) = BlockChange::decode(note)
            && let Some(model) = state.model()
        {
            self.last_shortage = Some(Shortage {
                asked_bytes: Some(size),
                python: PythonStack::of(process, StackId(stack)),
                held: self.held(process, model, false),
                at_ns: note.at_ns,
                after_blocks: model.block_count(),
                by_allocator: true,
                driver_ns: self.driver_ns(model),
            });
        }
    }

    pub fn finish(&mut self, process: &Process, state: &State) -> Holding {
        let Some(model) = state.model() else {
            return Holding::default();
        };
        let (level, shares) = model.peak();
        let mut groups = HashMap::<_, Holder>::default();
        for (stack, share) in shares {
            let origin = self.line(process, stack).unwrap_or(Origin::Size(0));
            groups.entry(origin).or_default().add(&Holder {
                bytes: share.bytes,
                count: share.count,
                ..Holder::default()
            });
        }
        let mut holders = self.largest(groups);
        if holders.iter().all(|holder| holder.python.is_none()) {
            holders.clear();
        }
        let (used, reserved) = (model.block_usage(), model.reserved_usage());
        let blocks = (model.block_count() > 0).then_some(BlockFigures {
            count: model.block_count(),
            peak_bytes: used.peak,
            peak_reserved_bytes: reserved.peak,
            live_bytes: used.held,
            reserved_bytes: reserved.held,
        });
        Holding {
            peak_used_bytes: (blocks.is_some() || !holders.is_empty()).then_some(level.used),
            blocks,
            holders,
            out_of_memory: self.last_shortage.take(),
        }
    }
}
