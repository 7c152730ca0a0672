//! Follows which place in one run's pools of memory stands for which place in the other's.
//!
//! A caching allocator puts tensors at other offsets from run to run, and the trace does not show
//! when it gives a place out again. So a new pair of places is either a new tensor or other data.
//! The next use tells: a new tensor is found again at both places.

use crate::diff::comparison::Ambiguity;
use crate::diff::limits::PLACES;
use crate::diff::step::{BLOCK_ALIGNMENT, Weight, hash};
use crate::diff::written::{Place, Written, shift};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeSet;

/// How many places below a pointer are tried as the start of the tensor that it is a view of.
const VIEW_PARENTS: usize = 16;
/// A run that uses so many aligned places past the starts of its pools may have an allocator.
const ALLOCATOR_PLACES: usize = 3;

/// One pointer of a pair of calls.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub places: [Place; 2],
    /// Whether they are the same offset of corresponding allocations.
    pub is_in_place: bool,
    /// Tells the function, kernel and argument.
    pub argument: u64,
    /// Whether it may be left over in a struct, and so proves nothing.
    pub is_weak: bool,
    pub access: Access,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Reads,
    Writes,
    Unknown,
}

/// What speaks against a pair of places being one tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Objection {
    /// Only that nothing shows it yet.
    None,
    /// One lies inside the data of a copy, and the other not at the same byte of that.
    InsideCopy,
    /// One stood for another place before.
    Reused,
    /// The same, and a copy reads it before anything has written it.
    Unwritten,
    /// One stands for another place in the same call.
    Aliased,
}

/// A question that later calls may answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Question {
    pair: u64,
    objection: Objection,
    is_write: bool,
    is_in_place: bool,
}

/// What a place stood for at its last use.
#[derive(Clone, Copy)]
struct Binding {
    partner: Place,
    /// The calls in which it began to stand for that, and was last used.
    since: u64,
    used: u64,
    is_weak: bool,
    /// Whether the pair needs no more confirming.
    is_settled: bool,
}

struct Pair {
    objection: Objection,
    /// Where it was first seen. Only another argument can confirm it.
    argument: u64,
    is_confirmed: bool,
}

#[derive(Default)]
pub struct Places {
    bindings: [HashMap<Place, Binding>; 2],
    /// The places of the first run in their order.
    ordered: BTreeSet<Place>,
    pairs: HashMap<u64, Pair>,
    /// The first few aligned places of each run that are not the start of an allocation.
    inner: [HashSet<Place>; 2],
    /// Whether the program is known to have a caching allocator.
    is_known_to_cache: bool,
    pub written: Written,
    /// Counts the pairs of calls.
    pub now: u64,
    /// Whether any tensor was found again at places that differ.
    pub renames: bool,
    /// Whether any such tensor took a place that another had.
    reuses: bool,
    /// Whether any pointer lay inside a segment, as those of an allocator do.
    pub divides: bool,
    /// The last call in which a place came to stand for another than before.
    pub last_reuse: u64,
    /// How many pairs of places differ.
    pub renamed: u64,
}

impl Places {
    pub fn new(is_known_to_cache: bool) -> Self {
        Self {
            is_known_to_cache,
            ..Self::default()
        }
    }

    /// Whether anything but the program itself may have chosen a place.
    fn may_have_allocator(&self) -> bool {
        let is_divided = |inner: &HashSet<Place>| inner.len() >= ALLOCATOR_PLACES;
        self.is_known_to_cache || self.inner.iter().any(is_divided)
    }

    /// Whether these have been one tensor.
    pub fn are_known(&self, places: [Place; 2]) -> bool {
        let pair = self.pairs.get(&hash(places));
        pair.is_some_and(|pair| pair.is_confirmed || pair.objection == Objection::None)
    }

    /// Takes in a pointer.
    #[inline]
    pub fn take(&mut self, pointer: Pointer) -> Option<Question> {
        let ([a, b], now) = (pointer.places, self.now);
        let [of_a, of_b] = &mut self.bindings;
        if let (Some(of_a), Some(of_b)) = (of_a.get_mut(&a), of_b.get_mut(&b))
            && (of_a.partner, of_b.partner) == (b, a)
        {
            let is_later = of_a.since < now;
            for binding in [&mut *of_a, of_b] {
                binding.is_weak = pointer.is_weak && (binding.is_weak || binding.used < now);
                binding.used = now;
            }
            if !of_a.is_settled
                && is_later
                && let Some(pair) = self.pairs.get_mut(&hash(pointer.places))
                && pair.argument != pointer.argument
            {
                (pair.is_confirmed, of_a.is_settled) = (true, true);
                self.renames |= !pointer.is_weak && !pointer.is_in_place;
                self.reuses |= !pointer.is_weak && pair.objection == Objection::Reused;
            }
            return None;
        }
        self.bind(pointer)
    }

    /// Whether the places lie equally far into a tensor that is newer than their old meanings.
    fn is_view(&self, places: [Place; 2], since: u64) -> bool {
        let below = self.ordered.range((places[0].0, 0)..places[0]).rev();
        below.take(VIEW_PARENTS).any(|start| {
            self.bindings[0].get(start).is_some_and(|parent| {
                parent.since > since && shift([*start, parent.partner]) == shift(places)
            })
        })
    }

    fn objection(&self, pointer: Pointer) -> Objection {
        let places = pointer.places;
        let old = [0, 1].map(|side| {
            let binding = self.bindings[side].get(&places[side]);
            binding.filter(|binding| binding.partner != places[1 - side])
        });
        let mut old = old.into_iter().flatten();
        match old.clone().map(|binding| binding.used).max() {
            _ if !pointer.is_weak && old.any(|old| old.used == self.now && !old.is_weak) => {
                Objection::Aliased
            }
            None if self.written.disagrees(places) => Objection::InsideCopy,
            None => Objection::None,
            Some(used) if self.is_view(places, used) => Objection::None,
            Some(_) if pointer.access == Access::Reads => Objection::Unwritten,
            Some(_) => Objection::Reused,
        }
    }

    fn bind(&mut self, pointer: Pointer) -> Option<Question> {
        if self.pairs.len() >= PLACES {
            self.bindings.iter_mut().for_each(HashMap::clear);
            self.ordered.clear();
            self.pairs.clear();
        }
        let (places, key) = (pointer.places, hash(pointer.places));
        for (inner, place @ (_, offset)) in self.inner.iter_mut().zip(places) {
            let is_block = offset > 0 && offset.is_multiple_of(BLOCK_ALIGNMENT);
            if is_block && inner.len() < ALLOCATOR_PLACES {
                inner.insert(place);
            }
        }
        let objection = self.objection(pointer);
        let expects_moves = self.renames && self.may_have_allocator();
        let pair = self.pairs.entry(key).or_insert_with(|| {
            self.renamed += u64::from(!pointer.is_in_place);
            Pair {
                objection,
                argument: pointer.argument,
                is_confirmed: false,
            }
        });
        if !pair.is_confirmed && pair.objection != Objection::None {
            (pair.objection, pair.argument) = (objection, pointer.argument);
        }
        let is_innocent = pair.objection == Objection::None;
        let is_settled = pair.is_confirmed || (is_innocent && pointer.is_in_place);
        for side in 0..2 {
            let binding = Binding {
                partner: places[1 - side],
                since: self.now,
                used: self.now,
                is_weak: pointer.is_weak,
                is_settled,
            };
            self.bindings[side].insert(places[side], binding);
        }
        self.ordered.insert(places[0]);
        if objection != Objection::None {
            self.last_reuse = self.now;
        }
        self.written.cut_where_it_disagrees(places);
        let objection = match objection {
            Objection::Aliased => objection,
            _ if is_settled => return None,
            _ if is_innocent && expects_moves => return None,
            _ => pair.objection,
        };
        Some(Question {
            pair: key,
            objection,
            is_write: pointer.access == Access::Writes,
            is_in_place: pointer.is_in_place,
        })
    }

    /// Answers from the calls so far.
    pub fn answer(&self, question: Question) -> Option<Weight> {
        let pair = self.pairs.get(&question.pair);
        let is_confirmed = pair.is_none_or(|pair| pair.is_confirmed);
        match question.objection {
            Objection::Aliased | Objection::Unwritten => Some(Weight::Counts),
            _ if !question.is_in_place && !self.may_have_allocator() => Some(Weight::Counts),
            Objection::None if is_confirmed || self.renames => None,
            _ if is_confirmed && question.is_write => None,
            Objection::InsideCopy if !is_confirmed && !self.renames => Some(Weight::Counts),
            Objection::Reused if !is_confirmed && !self.reuses => Some(Weight::Counts),
            _ => Some(Weight::Remark(Ambiguity::Placement)),
        }
    }
}
