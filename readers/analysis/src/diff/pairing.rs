//! Compares two steps field by field, and learns on the way which objects and tensors correspond.

use crate::diff::blocks::BlockPairs;
use crate::diff::comparison::Ambiguity;
use crate::diff::contents::SavedLaunches;
use crate::diff::landmarks::are_addresses;
use crate::diff::objects::Objects;
use crate::diff::padding::{Both, LARGE_STRUCT_BYTES, Padding};
use crate::diff::places::{Access, Places, Pointer, Question};
use crate::diff::step::{
    Atom, BLOCK_ALIGNMENT, CONTEXT, KERNEL, Leaf, Object, Pool, Step, Use, Weight, hash,
};
use crate::diff::written::Stretch;
use std::cmp::Ordering;

/// How two steps come to be compared.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// They were aligned. What is open is left to [`Pairing::resolve`].
    InOrder,
    /// One may be the other, made on another thread. Their places in time say nothing.
    Trial,
    /// They ask the same, and which object each asks about is chance.
    Query,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Decided(Weight),
    /// A struct's bytes differ.
    OpenBytes,
    /// A pointer in a struct leads elsewhere, and no allocator explains that.
    OpenPointer,
    OpenPlace(Question),
}

/// A field that differs.
#[derive(Clone, Copy, Debug)]
pub struct Mismatch {
    /// Its leaf in each step.
    pub leaves: [Option<usize>; 2],
    pub group: u32,
    /// For a struct, the byte from which to show it.
    pub byte: Option<usize>,
    state: State,
}

impl Mismatch {
    pub fn counts(&self) -> bool {
        self.state == State::Decided(Weight::Counts)
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.state, State::Decided(_))
    }

    /// Why it is only a remark.
    pub fn reason(&self) -> Option<Ambiguity> {
        match self.state {
            State::Decided(Weight::Remark(reason)) => Some(reason),
            _ => None,
        }
    }
}

pub struct Pairing<'a> {
    pub objects: Objects,
    pub places: Places,
    pub blocks: BlockPairs,
    pub padding: Padding<'a>,
    /// Present if both runs saved the buffers of launches.
    pub saved: Option<SavedLaunches>,
}

const DIFFERS: Option<State> = Some(State::Decided(Weight::Counts));

/// The byte of its struct at which a pointer lies.
fn embedded_at(leaf: &Leaf) -> Option<usize> {
    matches!(leaf.atom, Atom::Object(.., Use::Embeds)).then(|| leaf.place.1 as usize - 1)
}

impl Pairing<'_> {
    /// Like [`Self::objects`]. Where both runs know the block, that needs no guess at a placement.
    #[inline]
    fn pointers(
        &mut self,
        steps: [&Step; 2],
        leaf: &Leaf,
        both @ [(a, at_a, _), (b, at_b, _)]: [(Object, u64, Use); 2],
        manner: Manner,
    ) -> Option<State> {
        let (Some(of_a), Some(of_b)) = (a.block, b.block) else {
            return self.objects(steps, leaf, both, manner);
        };
        let (places, byte) = ([(a.id, at_a), (b.id, at_b)], embedded_at(leaf));
        // An old pointer in a struct leads to where one tensor lay in both runs.
        let may_be_old = byte.is_some() && self.places.are_known(places);
        let is_weak = byte.is_some() && steps[0].bytes.len() >= LARGE_STRUCT_BYTES;
        let guess = self.objects(steps, leaf, both, manner);
        let binds = manner == Manner::InOrder && !is_weak;
        match (self.blocks.agree(places, [of_a, of_b], binds), byte) {
            (true, _) => None,
            _ if is_weak || may_be_old => guess,
            (false, None) => DIFFERS,
            (false, Some(_)) => Some(State::OpenPointer),
        }
    }

    /// Compares two uses of a handle, or two pointers. `leaf` is that of the first run.
    #[inline]
    fn objects(
        &mut self,
        steps: [&Step; 2],
        leaf: &Leaf,
        [(a, at_a, use_a), (b, at_b, use_b)]: [(Object, u64, Use); 2],
        manner: Manner,
    ) -> Option<State> {
        if manner == Manner::Query {
            let agree = at_a == at_b && (a.origin == b.origin || use_a != Use::Takes);
            return DIFFERS.filter(|_| !agree);
        }
        let (group, byte) = (leaf.place.0, embedded_at(leaf));
        // Large structs have unused slots, whose old pointers must bind nothing.
        let is_large = byte.is_some() && steps[0].bytes.len() >= LARGE_STRUCT_BYTES;
        let is_use = matches!(use_a, Use::Takes | Use::Embeds) && use_a == use_b;
        let are_pools = is_use && a.pool != Pool::Nowhere && b.pool != Pool::Nowhere;
        let are_partners = (at_a == at_b || are_pools)
            && (self.objects).agree([a, b], [use_a, use_b], is_large || at_a != at_b);
        let is_in_place = are_partners && at_a == at_b;
        let are_segments = a.pool == Pool::Segment && b.pool == Pool::Segment;
        self.places.divides |= are_segments && at_a.max(at_b) > 0;
        let may_be_placed = are_pools
            && at_a.abs_diff(at_b).is_multiple_of(BLOCK_ALIGNMENT)
            && (are_partners || (are_segments && self.places.divides));
        let places = [(a.id, at_a), (b.id, at_b)];
        if !is_in_place && (!may_be_placed || manner == Manner::Trial) {
            let differs = byte.map_or(DIFFERS, |_| Some(State::OpenPointer));
            return differs.filter(|_| !(may_be_placed && self.places.are_known(places)));
        }
        if manner == Manner::Trial || !is_use || (!are_pools && self.saved.is_none()) {
            return None;
        }
        let transfer = steps[0].transfer;
        let access = match transfer {
            Some(transfer) if transfer.destination == group => Access::Writes,
            Some(transfer) if transfer.source == Some(group) => Access::Reads,
            _ => Access::Unknown,
        };
        let may_be_stale = |byte| {
            Both::of(steps, group).is_some_and(|both| self.padding.may_be_stale(&both, byte))
        };
        let question = are_pools.then(|| {
            self.places.take(Pointer {
                places,
                is_in_place,
                argument: hash((steps[0].keys.coarse, leaf.place)),
                is_weak: is_large
                    || (self.padding.has_differed() && byte.is_some_and(may_be_stale)),
                access,
            })
        });
        if let Some(transfer) = transfer.filter(|_| access == Access::Writes) {
            let stretch = Stretch {
                bytes: transfer
                    .bytes
                    .min(steps[1].transfer.map_or(0, |other| other.bytes)),
                is_copy: transfer.source.is_some(),
                at: self.places.now,
            };
            self.places.written.add(places, stretch);
        }
        question.flatten().map(State::OpenPlace)
    }

    /// Nothing if they agree.
    #[inline]
    fn leaves(&mut self, steps: [&Step; 2], [a, b]: [&Leaf; 2], manner: Manner) -> Option<State> {
        match (a.atom, b.atom) {
            (Atom::Object(x, at_x, use_x), Atom::Object(y, at_y, use_y)) => {
                self.pointers(steps, a, [(x, at_x, use_x), (y, at_y, use_y)], manner)
            }
            (Atom::Any, _) | (_, Atom::Any) => None,
            (Atom::Loose(a), Atom::Loose(b)) => {
                (a != b).then_some(State::Decided(Weight::Remark(Ambiguity::Volatile)))
            }
            (Atom::Struct(..), Atom::Struct(..)) => {
                let both = Both::of(steps, a.place.0)?;
                let is_open = self.padding.observe(&both, steps[0].keys.exact);
                is_open.then_some(State::OpenBytes)
            }
            // Only one run knows the parameter's type.
            (Atom::Loose(_) | Atom::Struct(..), _) | (_, Atom::Loose(_) | Atom::Struct(..)) => None,
            (Atom::Wide(a), Atom::Wide(b)) if are_addresses(&self.padding.landmarks, [a, b]) => {
                None
            }
            (Atom::Wide(_), Atom::Address) | (Atom::Address, Atom::Wide(_)) => None,
            (Atom::Wide(a) | Atom::Exact(a), Atom::Wide(b) | Atom::Exact(b)) if a == b => None,
            (a, b) => DIFFERS.filter(|_| a != b),
        }
    }

    /// The fields that differ.
    pub fn compare(&mut self, steps: [&Step; 2], manner: Manner) -> Vec<Mismatch> {
        self.places.now += 1;
        let mut found = self.mismatches(steps, manner);
        match manner {
            Manner::InOrder => self.note_snapshot(steps, &found),
            _ => self.resolve(steps, &mut found),
        }
        found
    }

    /// Takes note of two steps that are the same call, for the buffers that were saved.
    #[inline]
    pub fn note_snapshot(&mut self, steps: [&Step; 2], mismatches: &[Mismatch]) {
        if let Some(saved) = &mut self.saved {
            let astray = mismatches
                .iter()
                .filter(|mismatch| !matches!(mismatch.state, State::OpenPlace(_)));
            let astray: Vec<_> = astray.filter_map(|mismatch| mismatch.leaves[0]).collect();
            saved.take(steps, &astray, &self.places);
        }
    }

    /// Decides what is open, on the evidence so far, and drops what turns out to agree.
    pub fn resolve(&self, steps: [&Step; 2], mismatches: &mut Vec<Mismatch>) {
        mismatches.retain_mut(|mismatch| {
            let both = || Both::of(steps, mismatch.group);
            let unless_stale = |weight| {
                let byte =
                    mismatch.leaves[0].and_then(|index| embedded_at(&steps[0].leaves[index]));
                match byte.zip(both()) {
                    Some((byte, both)) if self.padding.may_be_stale(&both, byte) => {
                        Weight::Remark(Ambiguity::StalePointer)
                    }
                    _ => weight,
                }
            };
            let weight = match mismatch.state {
                State::Decided(weight) => Some(weight),
                State::OpenPointer => Some(unless_stale(Weight::Counts)),
                State::OpenPlace(question) => self.places.answer(question).map(unless_stale),
                State::OpenBytes => {
                    let weighed = both().and_then(|both| self.padding.weigh(&both));
                    mismatch.byte = weighed.map(|(_, byte)| byte);
                    weighed.map(|(weight, _)| weight)
                }
            };
            weight
                .inspect(|weight| mismatch.state = State::Decided(*weight))
                .is_some()
        });
    }

    fn mismatches(&mut self, steps @ [a, b]: [&Step; 2], manner: Manner) -> Vec<Mismatch> {
        let (mut found, mut at, mut unknown) = (Vec::new(), [0, 0], None);
        // Of two different kernels, the arguments have nothing to do with each other.
        let mut last_group = u32::MAX;
        loop {
            let heads = [a.leaves.get(at[0]), b.leaves.get(at[1])];
            if let [Some(a), Some(b)] = heads
                && a.place == b.place
                && a.atom.is_plainly(&b.atom)
            {
                at = at.map(|at| at + 1);
                continue;
            }
            let taken = match heads {
                [None, None] => return found,
                [Some(a), Some(b)] => match a.place.cmp(&b.place) {
                    Ordering::Less => [Some(a), None],
                    Ordering::Equal => heads,
                    Ordering::Greater => [None, Some(b)],
                },
                one => one,
            };
            let leaves = [0, 1].map(|side| taken[side].map(|_| at[side]));
            at = [0, 1].map(|side| at[side] + usize::from(taken[side].is_some()));
            let group = taken[0].or(taken[1]).map_or(0, |leaf| leaf.place.0);
            if taken
                .iter()
                .flatten()
                .any(|leaf| leaf.atom == Atom::Unknown)
            {
                unknown = Some(group);
            }
            let state = match taken {
                _ if unknown == Some(group) || group > last_group => None,
                [Some(a), Some(b)] => self.leaves(steps, [a, b], manner),
                // What follows the arguments is there only as far as each run recorded it.
                _ => DIFFERS.filter(|_| group < CONTEXT),
            };
            if let Some(state) = state {
                found.push(Mismatch {
                    leaves,
                    group,
                    byte: None,
                    state,
                });
                if group == KERNEL {
                    last_group = group;
                }
            }
        }
    }
}
