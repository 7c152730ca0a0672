//! Compares two steps field by field, and learns on the way which objects stand for each other.
//!
//! Objects are paired when the calls that make them are aligned. That is a guess where one run
//! made more objects of some origin, or several threads made them: then the first use decides.

use crate::diff::step::{Atom, CONTEXT, KERNEL, Object, Step, Use};
use foldhash::{HashMap, HashSet};
use std::cmp::Ordering;

/// A field that differs.
#[derive(Clone, Copy, Debug)]
pub struct Mismatch {
    /// Its leaf in each step.
    pub leaves: [Option<usize>; 2],
    pub group: u32,
    /// False if it is only worth a remark.
    pub counts: bool,
    /// Orders remarks.
    pub rank: u32,
}

#[derive(Clone, Copy)]
struct Partner {
    id: u64,
    is_used: bool,
}

#[derive(Default)]
pub struct Pairing {
    partners: [HashMap<u64, Partner>; 2],
    doubtful: HashSet<u64>,
    /// The thread of the first run that first made each origin.
    makers: HashMap<u64, u32>,
}

impl Pairing {
    /// Takes note of a step that the other run lacks at its place.
    pub fn doubt(&mut self, step: &Step) {
        for leaf in &step.leaves {
            if let Atom::Object(object, _, Use::Makes) = leaf.atom
                && self.doubtful.len() < crate::diff::limits::QUERIES
            {
                self.doubtful.insert(object.origin);
            }
        }
    }

    /// The id in the second run of an object of the first.
    pub fn partner(&self, object: Object) -> Option<u64> {
        Some(self.partners[0].get(&object.id)?.id)
    }

    fn join(&mut self, ids: [u64; 2], is_used: bool) {
        for side in 0..2 {
            let id = ids[1 - side];
            let old = self.partners[side].insert(ids[side], Partner { id, is_used });
            if let Some(old) = old.filter(|old| old.id != id) {
                self.partners[1 - side].remove(&old.id);
            }
        }
    }

    fn agree(&mut self, [a, b]: [Object; 2], usage: [Use; 2]) -> bool {
        let ids = [a.id, b.id];
        if usage[0] == Use::Replaces {
            for (side, id) in ids.iter().enumerate() {
                if let Some(old) = self.partners[side].remove(id) {
                    self.partners[1 - side].remove(&old.id);
                }
            }
            return true;
        }
        let of_a = self.partners[0].get_mut(&a.id);
        let are_partners = of_a.as_ref().is_some_and(|partner| partner.id == b.id);
        if are_partners && usage[0] == Use::Takes && of_a.is_some_and(|partner| partner.is_used) {
            return true;
        }
        let partners = [0, 1].map(|side| self.partners[side].get(&ids[side]).copied());
        let is_used = partners.iter().flatten().any(|partner| partner.is_used);
        if usage
            .iter()
            .any(|usage| matches!(usage, Use::Makes | Use::Finds))
        {
            if self.makers.len() < crate::diff::limits::QUERIES
                && *self.makers.entry(a.origin).or_insert(a.maker) != a.maker
            {
                self.doubtful.insert(a.origin);
            }
            // Another thread may have used the two before their making was aligned.
            let is_late = is_used && usage == [Use::Makes; 2];
            if !are_partners && !is_late {
                self.join(ids, false);
            }
            return true;
        }
        let is_free =
            partners.iter().all(Option::is_none) || (!is_used && self.doubtful.contains(&a.origin));
        let may_pair = a.origin == b.origin && is_free;
        if !are_partners && !may_pair {
            return false;
        }
        if usage[0] != Use::MayEmbed {
            self.join(ids, true);
        }
        if usage[0] == Use::Ends {
            self.partners[0].remove(&a.id);
            self.partners[1].remove(&b.id);
        }
        true
    }

    /// Nothing if they agree, or else whether the difference counts.
    fn atoms(&mut self, a: Atom, b: Atom, by_origin: bool) -> Option<bool> {
        match (a, b) {
            (Atom::Any, _) | (_, Atom::Any) => None,
            (Atom::Loose(a, _), Atom::Loose(b, _)) => (a != b).then_some(false),
            (Atom::Loose(..), _) | (_, Atom::Loose(..)) => None,
            (Atom::Object(a, at_a, use_a), Atom::Object(b, at_b, use_b)) => {
                let agree = at_a == at_b
                    && match by_origin {
                        true => a.origin == b.origin || use_a != Use::Takes,
                        false => self.agree([a, b], [use_a, use_b]),
                    };
                (!agree).then_some(use_a != Use::MayEmbed)
            }
            (a, b) => (a != b).then_some(true),
        }
    }

    /// The fields that differ. `by_origin` is for queries, where which object was asked about is chance.
    pub fn compare(&mut self, [a, b]: [&Step; 2], by_origin: bool) -> Vec<Mismatch> {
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
            let counts = match taken {
                _ if unknown == Some(group) || group > last_group => None,
                [Some(a), Some(b)] => self.atoms(a.atom, b.atom, by_origin),
                // What follows the arguments is there only as far as each run recorded it.
                _ => (group < CONTEXT).then_some(true),
            };
            if let Some(counts) = counts {
                let rank = match taken[0].map(|leaf| leaf.atom) {
                    Some(Atom::Loose(_, rank)) => rank,
                    _ => 0,
                };
                found.push(Mismatch {
                    leaves,
                    group,
                    counts,
                    rank,
                });
                if group == KERNEL {
                    last_group = group;
                }
            }
        }
    }
}
