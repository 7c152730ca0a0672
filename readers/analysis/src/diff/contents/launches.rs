//! Notes which launches with saved buffers correspond, and what was known of their arguments then.

use crate::diff::places::Places;
use crate::diff::step::{Atom, Pool, Step, Use};
use foldhash::{HashMap, HashSet};
use std::ops::Range;

/// What the calls up to a launch say of the memory behind one of its pointers.
#[derive(Clone)]
pub enum Memory {
    /// Other tensors may share the allocation. So many bytes from the pointer on are a copy's or a memset's.
    Shared { written: u64 },
    /// The allocation is one array.
    Whole {
        /// If nothing else can have written it, the offsets that copies and memsets wrote.
        only_written: Option<Vec<Range<u64>>>,
    },
}

/// A word of a launch's arguments, in both runs.
pub struct Argument {
    pub addresses: [u64; 2],
    /// Nothing if the trace does not show the allocations.
    pub memory: Option<Memory>,
}

pub struct SavedLaunch {
    /// The kernel's id and the launch's number in the second run.
    pub partner: (u32, u64),
    pub arguments: Vec<Argument>,
}

#[derive(Default)]
pub struct SavedLaunches {
    /// The launches of the first run that have buffers: the kernel's id, and the launch's number.
    by_launch: HashMap<(u32, u64), Option<SavedLaunch>>,
    /// The allocations of the first run that a call may have written anywhere.
    touched: HashSet<u64>,
    /// Those that a pointer has led into the middle of.
    divided: HashSet<u64>,
}

impl SavedLaunches {
    pub fn of(launches: impl Iterator<Item = (u32, u64)>) -> Self {
        Self {
            by_launch: launches.map(|launch| (launch, None)).collect(),
            ..Self::default()
        }
    }

    /// Gives a launch once, if the other run made it too.
    pub fn remove(&mut self, launch: (u32, u64)) -> Option<SavedLaunch> {
        self.by_launch.remove(&launch)?
    }

    /// Takes two steps that are the same call. `astray` are the first's leaves that differ.
    pub fn take(&mut self, steps: [&Step; 2], astray: &[usize], places: &Places) {
        for leaf in &steps[0].leaves {
            if let Atom::Object(object, 1.., _) = leaf.atom
                && object.pool == Pool::Within
            {
                self.divided.insert(object.id);
            }
        }
        self.note_launch(steps, astray, places);
        for leaf in &steps[0].leaves {
            match leaf.atom {
                Atom::Object(object, _, Use::Ends) => {
                    self.touched.remove(&object.id);
                    self.divided.remove(&object.id);
                }
                Atom::Object(object, _, Use::Takes | Use::Embeds)
                    if object.starts_blank && steps[0].transfer.is_none() =>
                {
                    self.touched.insert(object.id);
                }
                _ => {}
            }
        }
    }

    fn note_launch(&mut self, steps: [&Step; 2], astray: &[usize], places: &Places) -> Option<()> {
        let [a, b] = [steps[0].snapshot.as_ref()?, steps[1].snapshot.as_ref()?];
        (steps[0].keys.coarse == steps[1].keys.coarse).then_some(())?;
        self.by_launch.get(&a.launch)?;
        let leaves = [a, b].map(|one| {
            let by_address = one.addresses.iter().map(|&(leaf, address)| (address, leaf));
            by_address.collect::<HashMap<_, _>>()
        });
        let [of_a, of_b] =
            [a, b].map(|one| trace_model::words(&one.parameters, 0).map(|(_, word)| word));
        let memory = |addresses: [u64; 2]| {
            let atoms = [0, 1]
                .map(|side| Some(steps[side].leaves[*leaves[side].get(&addresses[side])?].atom));
            let [
                Some(Atom::Object(x, at_x, _)),
                Some(Atom::Object(y, at_y, _)),
            ] = atoms
            else {
                return None;
            };
            let is_divided = at_y > 0 || self.divided.contains(&x.id);
            Some(
                match x.pool == Pool::Segment || (x.pool == Pool::Within && is_divided) {
                    true => Memory::Shared {
                        written: (places.written)
                            .bytes_at([(x.id, at_x), (y.id, at_y)], places.last_reuse),
                    },
                    false => Memory::Whole {
                        only_written: (x.starts_blank && !self.touched.contains(&x.id))
                            .then(|| places.written.all_in(x.id).collect()),
                    },
                },
            )
        };
        let place = |side: usize, leaf: usize| steps[side].leaves[leaf].place;
        // Pointers that do not correspond are left out, as if they had been seen.
        let mut seen: HashSet<[u64; 2]> = (a.addresses.iter())
            .filter(|(leaf, _)| astray.contains(leaf))
            .filter_map(|&(leaf, address)| {
                let mut others = b.addresses.iter();
                Some([
                    address,
                    others.find(|other| place(1, other.0) == place(0, leaf))?.1,
                ])
            })
            .collect();
        let arguments = (of_a.zip(of_b).map(|(a, b)| [a, b]))
            .filter(|addresses| !addresses.contains(&0) && seen.insert(*addresses))
            .map(|addresses| Argument {
                addresses,
                memory: memory(addresses),
            })
            .collect();
        let partner = b.launch;
        self.by_launch
            .insert(a.launch, Some(SavedLaunch { partner, arguments }));
        Some(())
    }
}
