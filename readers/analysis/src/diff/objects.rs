//! Learns which handles and allocations of two runs stand for each other.
//!
//! Objects are paired when the calls that make them are aligned. That is a guess where one run
//! made more objects of some origin, or several threads made them: then the first use decides.

use crate::diff::step::{Atom, Object, Step, Use};
use foldhash::{HashMap, HashSet};

#[derive(Clone, Copy)]
struct Partner {
    id: u64,
    is_used: bool,
}

#[derive(Default)]
pub struct Objects {
    partners: [HashMap<u64, Partner>; 2],
    doubtful: HashSet<u64>,
    /// The thread of the first run that first made each origin.
    makers: HashMap<u64, u32>,
}

impl Objects {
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

    /// Whether the two can stand for each other, which they then do. A guess binds nothing.
    pub fn agree(&mut self, [a, b]: [Object; 2], usage: [Use; 2], is_guess: bool) -> bool {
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
        if are_partners
            && matches!(usage[0], Use::Takes | Use::Embeds)
            && of_a.is_some_and(|partner| partner.is_used)
        {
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
        if !is_guess {
            self.join(ids, true);
        }
        if usage[0] == Use::Ends {
            self.partners[0].remove(&a.id);
            self.partners[1].remove(&b.id);
        }
        true
    }
}
