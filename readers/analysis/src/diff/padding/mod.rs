//! Decides which differing bytes of a struct that is passed to a kernel are padding.
//!
//! Padding and unused slots hold whatever the host's stack held. Evidence of that is gathered for
//! each slot over all of a kernel's launches. Bytes without any are a difference.

mod numbers;
mod reads;
mod signs;

pub use numbers::readings;
pub use signs::Both;

use crate::diff::comparison::Ambiguity;
use crate::diff::landmarks::Landmarks;
use crate::diff::step::Weight;
use foldhash::HashMap;
use reads::{Reads, Usage};
use signs::Sign;
use std::ops::Range;
use trace_format::read::Process;

/// From this size on, a struct usually holds tables that are only partly used.
pub const LARGE_STRUCT_BYTES: usize = 512;
/// A program with addresses in the padding of so many parameters does not clear its structs.
const LITTERED_PARAMETERS: usize = 4;
/// Nor does PyTorch, whose kernels' symbols start so.
pub const PYTORCH: &str = "_ZN2at";
/// Its small tables of sizes and strides, which are filled only as far as a tensor has dimensions.
const PYTORCH_TABLES: [&str; 3] = ["::TensorInfo", "::TensorSizeStride", "OffsetCalculator"];
/// In such a program, so many slots with addresses show that a struct holds a table.
const TABLE_SLOTS: usize = 3;
/// In any other, a table needs two of them within so many slots on each side.
const NEIGHBOURS: usize = 16;
/// A table fills from its start, so these bytes of a struct are in use.
const HEAD_BYTES: usize = 16;
/// So many equal strides, and no other, show a counter.
const COUNTER_STRIDES: u64 = 3;

/// How a slot's values advance from launch to launch.
#[derive(Default)]
struct Progression {
    last: Option<[u32; 2]>,
    stride: Option<[u32; 2]>,
    strides: u64,
    is_uneven: bool,
}

impl Progression {
    fn add(&mut self, values: [u32; 2]) {
        if let Some(last) = self.last.replace(values).filter(|last| *last != values) {
            let stride = [0, 1].map(|side| values[side].wrapping_sub(last[side]));
            self.is_uneven |= *self.stride.get_or_insert(stride) != stride;
            self.strides += 1;
        }
    }

    fn is_steady(&self) -> bool {
        !self.is_uneven && self.strides >= COUNTER_STRIDES
    }
}

/// What the launches have shown of a slot that differed and held no address.
#[derive(Default)]
struct Tally {
    count: u64,
    hints: u64,
    floats: u64,
    /// The key of the first such launch, and the values in it.
    first: Option<(u64, [u32; 2])>,
    /// Whether both runs changed it, each in its own way, between launches that are otherwise equal.
    changes_apart: bool,
    progression: Progression,
}

impl Tally {
    fn add(&mut self, sign: Sign, are_floats: bool, key: u64, [a, b]: [u32; 2]) {
        self.count += 1;
        self.hints += u64::from(sign == Sign::Hint);
        self.floats += u64::from(are_floats);
        let (first_key, [first_a, first_b]) = *self.first.get_or_insert((key, [a, b]));
        let changes = [a.wrapping_sub(first_a), b.wrapping_sub(first_b)];
        self.changes_apart |= key == first_key && !changes.contains(&0) && changes[0] != changes[1];
        self.progression.add([a, b]);
    }

    fn is_erratic(&self) -> bool {
        self.changes_apart && self.floats < self.count && !self.progression.is_steady()
    }
}

/// What is known of one parameter of one kernel.
struct Parameter {
    /// For each slot, whether it has held an address.
    held_address: Vec<bool>,
    /// How many slots have.
    addresses: usize,
    /// How many other slots have looked like the remains of one.
    hinted: usize,
    /// Whether the kernel is of no well-known library.
    is_own: bool,
    is_from_pytorch: bool,
    is_from_cupy: bool,
    is_known_table: bool,
    tallies: HashMap<usize, Tally>,
    usage: Option<Usage>,
    /// Whether its type is a template over a lambda or a functor. That is its first member, and is usually empty.
    wraps_function: bool,
    is_closure: bool,
}

impl Parameter {
    fn is_loaded(&self, bytes: Range<usize>) -> Option<bool> {
        let usage = self.usage.as_ref()?;
        match usage.ignores(bytes) {
            true => Some(false),
            false => usage.is_exact.then_some(true),
        }
    }

    /// Whether the code loads any of the bytes of a slot that differ.
    fn is_change_loaded(&self, both: &Both, slot: usize) -> Option<bool> {
        self.is_loaded(both.changed(slot))
    }

    /// Whether the code shows a slot to be a number. Libraries also load members that they leave unset.
    fn is_used_number(&self, both: &Both, slot: usize, landmarks: &[Landmarks; 2]) -> bool {
        let Some(usage) = &self.usage else {
            return false;
        };
        let (changed, are_everyday) = (
            both.changed(slot),
            both.are_floats(slot) || both.are_doubles(slot),
        );
        (are_everyday && usage.computes_with(changed.clone()))
            || (self.is_own && usage.loads_scalar(changed) && !both.is_in_address(slot, landmarks))
    }

    /// Whether the code names some bytes of a slot, and none of those that differ.
    fn follows_narrow_member(&self, both: &Both, slot: usize) -> bool {
        (self.usage.as_ref())
            .is_some_and(|usage| usage.names(both.range(slot)) && !usage.names(both.changed(slot)))
    }

    fn held_address(&self, slot: usize) -> bool {
        self.held_address.get(slot) == Some(&true)
    }

    fn is_in_table(&self, both: &Both, slot: usize, is_littered: bool) -> bool {
        let has_two =
            |slots: Range<usize>| slots.filter(|slot| self.held_address(*slot)).count() >= 2;
        let is_past_head = both.range(slot).start >= HEAD_BYTES;
        let is_large = self.is_from_pytorch && both.len() >= LARGE_STRUCT_BYTES;
        match is_littered {
            _ if self.is_known_table || (is_large && is_past_head) => true,
            true => self.addresses + self.hinted >= TABLE_SLOTS && is_past_head,
            false => {
                has_two(slot.saturating_sub(NEIGHBOURS)..slot)
                    && has_two(slot + 1..slot + 1 + NEIGHBOURS)
            }
        }
    }

    /// Whether it may be an empty class, whose byte is never set.
    fn is_empty_member(&self, both: &Both, slot: usize) -> bool {
        let [a, b] = both.values(slot);
        // With its padding, the function takes as much room as the one scalar that follows it.
        let function_bytes = if both.len() <= 16 { both.len() / 2 } else { 1 };
        let is_first = self.wraps_function && both.range(slot).start < function_bytes;
        // Elsewhere it must look like the low byte of an aligned address.
        (is_first && !both.are_floats(slot))
            || (self.is_closure && (a ^ b) < 256 && (a | b).is_multiple_of(8))
    }
}

/// Whether it is a small integer that a closure captured after its tables and pointers.
fn is_last_capture(both: &Both, slot: usize) -> bool {
    let is_pointer = |back: usize| slot >= back && both.is_pointer(slot - back) == [true; 2];
    both.values(slot).into_iter().all(numbers::is_small)
        && (8..24).contains(&(both.len() - both.range(slot).end))
        && !is_pointer(1)
        && (is_pointer(2) || is_pointer(3))
}

pub struct Padding<'a> {
    /// That of the first run.
    process: &'a Process,
    pub landmarks: [Landmarks; 2],
    reads: Reads,
    parameters: HashMap<(u32, u32), Parameter>,
    /// How many parameters have held addresses, and whether any was of a kernel of PyTorch.
    littered: usize,
    is_pytorch: bool,
}

impl<'a> Padding<'a> {
    pub fn new(process: &'a Process, landmarks: [Landmarks; 2]) -> Self {
        Self {
            process,
            landmarks,
            reads: Reads::default(),
            parameters: HashMap::default(),
            littered: 0,
            is_pytorch: false,
        }
    }

    /// Gathers evidence from a struct that differs. `key` stands for the rest of the launch.
    /// Gives whether any differing byte is not plainly padding.
    pub fn observe(&mut self, both: &Both, key: u64) -> bool {
        let parameter = self.parameters.entry(both.parameter).or_insert_with(|| {
            let (kernel, index) = (both.parameter.0, both.parameter.1 as usize);
            let kernel = self.process.catalog.kernels.get(&kernel);
            let name =
                kernel.and_then(|kernel| crate::signature::declared_type(&kernel.name, index));
            let name = name.unwrap_or_default();
            let (template, arguments) = name.split_once('<').unwrap_or_default();
            Parameter {
                held_address: Vec::new(),
                addresses: 0,
                hinted: 0,
                is_known_table: name.ends_with('>')
                    && PYTORCH_TABLES.iter().any(|table| template.ends_with(table)),
                is_own: kernel
                    .is_some_and(|kernel| !cuda_api::names::is_of_a_library(&kernel.name)),
                is_from_pytorch: kernel.is_some_and(|kernel| kernel.name.starts_with(PYTORCH)),
                is_from_cupy: kernel.is_some_and(|kernel| kernel.name.starts_with("cupy_")),
                tallies: HashMap::default(),
                usage: kernel.and_then(|kernel| self.reads.of(self.process, kernel, index)),
                wraps_function: name.ends_with('>')
                    && ["{lambda", "Functor"]
                        .iter()
                        .any(|word| arguments.contains(word)),
                is_closure: name.ends_with('}'),
            }
        });
        let slots = both.slots().max(parameter.held_address.len());
        parameter.held_address.resize(slots, false);
        let mut is_open = false;
        for slot in both.differing() {
            if parameter.is_change_loaded(both, slot) == Some(false) {
                continue;
            }
            if parameter.is_used_number(both, slot, &self.landmarks) {
                is_open = true;
                continue;
            }
            let sign = both.sign(slot, &self.landmarks);
            is_open |= sign != Sign::Address;
            if parameter.held_address[slot] {
                continue;
            }
            let values = both.values(slot);
            if sign != Sign::Address {
                let tally = parameter.tallies.entry(slot).or_default();
                parameter.hinted += usize::from(sign == Sign::Hint && tally.hints == 0);
                tally.add(sign, both.are_floats(slot), key, values);
                continue;
            }
            parameter.held_address[slot] = true;
            self.littered += usize::from(parameter.addresses == 0);
            self.is_pytorch |= parameter.is_from_pytorch;
            parameter.addresses += 1;
            for (landmarks, half) in self.landmarks.iter_mut().zip(values) {
                landmarks.note_lower_half(half);
            }
        }
        is_open
    }

    /// Whether any struct has differed, without which none has shown padding.
    pub fn has_differed(&self) -> bool {
        !self.parameters.is_empty()
    }

    fn is_littered(&self) -> bool {
        self.is_pytorch || self.littered >= LITTERED_PARAMETERS
    }

    /// Why a slot that differs may be no difference.
    fn ambiguity(&self, parameter: &Parameter, both: &Both, slot: usize) -> Option<Ambiguity> {
        let tally = parameter.tallies.get(&slot);
        if parameter.held_address(slot) {
            return Some(Ambiguity::HeldAddress);
        }
        if tally.is_some_and(|tally| 2 * tally.hints >= tally.count) {
            return Some(Ambiguity::LikeAddress);
        }
        if parameter.is_change_loaded(both, slot) == Some(true) || both.are_numbers(slot) {
            return None;
        }
        let is_littered = self.is_littered();
        let may_be_flag = !is_littered && both.values(slot).iter().all(|value| *value <= 1);
        if (both.len() == 1 && !may_be_flag) || parameter.is_empty_member(both, slot) {
            Some(Ambiguity::EmptyClass)
        } else if parameter.follows_narrow_member(both, slot) {
            Some(Ambiguity::AfterFlag)
        } else if tally.is_some_and(Tally::is_erratic) {
            Some(Ambiguity::Erratic)
        } else if (parameter.is_from_cupy && both.is_indexer_counter(slot))
            || (parameter.is_in_table(both, slot, is_littered)
                && !(parameter.is_closure && is_last_capture(both, slot)))
        {
            Some(Ambiguity::UnusedSlot)
        } else if !is_littered {
            None
        } else if both.sign(slot, &self.landmarks) == Sign::Hint || both.keeps_page_offset(slot) {
            Some(Ambiguity::LikeAddress)
        } else if both.is_stack_guard(slot) {
            Some(Ambiguity::StackGuard)
        } else {
            both.follows_flag(slot).then_some(Ambiguity::AfterFlag)
        }
    }

    /// What an observed struct amounts to, and the byte from which to show that.
    pub fn weigh(&self, both: &Both) -> Option<(Weight, usize)> {
        let parameter = self.parameters.get(&both.parameter)?;
        let mut remark = None;
        for slot in both.differing() {
            let start = both.range(slot).start;
            if parameter.is_used_number(both, slot, &self.landmarks) {
                return Some((Weight::Counts, start));
            }
            if parameter.is_change_loaded(both, slot) == Some(false)
                || both.sign(slot, &self.landmarks) == Sign::Address
            {
                continue;
            }
            match self.ambiguity(parameter, both, slot) {
                None => return Some((Weight::Counts, start)),
                Some(ambiguity) => _ = remark.get_or_insert((Weight::Remark(ambiguity), start)),
            }
        }
        remark
    }

    /// Whether a pointer at this byte of a struct may be left over from earlier work.
    pub fn may_be_stale(&self, both: &Both, byte: usize) -> bool {
        let (slot, is_littered) = (both.slot_at(byte), self.is_littered());
        let [a, b] = both.values(slot);
        let is_suspect = |parameter: &Parameter| match parameter.is_loaded(byte..byte + 8) {
            Some(is_loaded) => !is_loaded,
            None => {
                parameter.held_address(slot)
                    || parameter.held_address(slot + 1)
                    || parameter.is_in_table(both, slot, is_littered)
            }
        };
        // A small number before an old upper half points into an allocation by chance.
        (a == b && a != 0 && numbers::is_small(a) && !a.is_multiple_of(256))
            || (is_littered && both.len() >= LARGE_STRUCT_BYTES)
            || self.parameters.get(&both.parameter).is_some_and(is_suspect)
    }
}
