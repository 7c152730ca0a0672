//! Remembers which bytes the copies and memsets of both runs wrote, and where each run put them.

use crate::diff::limits::PLACES;
use std::collections::BTreeMap;
use std::ops::Range;

/// An allocation's id, and an offset in it.
pub type Place = (u64, u64);

/// Equal for pairs of places that lie equally far into one pair of tensors.
pub fn shift([a, b]: [Place; 2]) -> (u64, u64, u64) {
    (a.0, b.0, b.1.wrapping_sub(a.1))
}

/// What one call wrote, or what is left of that.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub bytes: u64,
    /// A memset's bytes are all alike, so it does not matter at which of them a tensor starts.
    pub is_copy: bool,
    /// Counts the pairs of calls.
    pub at: u64,
}

/// For each run, the stretches by their start, each with its start in the other run.
#[derive(Default)]
pub struct Written([BTreeMap<Place, (Place, Stretch)>; 2]);

fn moved(place: Place, by: u64) -> Place {
    (place.0, place.1.saturating_add(by))
}

impl Written {
    /// The stretch that holds a place: its start, the other run's place for that byte, and itself.
    fn holder(&self, side: usize, place: Place) -> Option<(Place, Place, Stretch)> {
        let (&start, &(other, stretch)) = self.0[side].range((place.0, 0)..=place).next_back()?;
        let inside = place.1 - start.1;
        (inside < stretch.bytes).then(|| (start, moved(other, inside), stretch))
    }

    /// Makes a stretch start at this place, if one holds it.
    fn split(&mut self, side: usize, place: Place) {
        if let Some((start, other, whole)) = self.holder(side, place) {
            let head = place.1 - start.1;
            self.0[side]
                .entry(start)
                .and_modify(|(_, first)| first.bytes = head);
            let bytes = whole.bytes - head;
            self.0[side].insert(place, (other, Stretch { bytes, ..whole }));
        }
    }

    pub fn add(&mut self, places: [Place; 2], stretch: Stretch) {
        for (side, start) in places.into_iter().enumerate().filter(|_| stretch.bytes > 0) {
            let end = moved(start, stretch.bytes);
            self.split(side, start);
            self.split(side, end);
            let all = &mut self.0[side];
            while let Some((&covered, _)) = all.range(start..end).next() {
                all.remove(&covered);
            }
            if all.len() >= PLACES {
                all.clear();
            }
            all.insert(start, (places[1 - side], stretch));
        }
    }

    fn other_holder(&self, side: usize, places: [Place; 2]) -> Option<Stretch> {
        let (_, other, stretch) = self.holder(side, places[side])?;
        (other != places[1 - side]).then_some(stretch)
    }

    /// Whether one of the places holds a copy's data that the other run has elsewhere.
    pub fn disagrees(&self, places: [Place; 2]) -> bool {
        (0..2).any(|side| {
            self.other_holder(side, places)
                .is_some_and(|held| held.is_copy)
        })
    }

    /// Forgets what a new tensor at these places overwrites.
    pub fn cut_where_it_disagrees(&mut self, places: [Place; 2]) {
        for side in 0..2 {
            if self.other_holder(side, places).is_some() {
                self.split(side, places[side]);
                self.0[side].remove(&places[side]);
            }
        }
    }

    /// How many bytes from these places on both runs wrote in one call, no earlier than `since`.
    pub fn bytes_at(&self, places: [Place; 2], since: u64) -> u64 {
        let left = |side: usize| {
            let (start, other, stretch) = self.holder(side, places[side])?;
            (other == places[1 - side] && stretch.at >= since)
                .then(|| stretch.bytes - (places[side].1 - start.1))
        };
        left(0).min(left(1)).unwrap_or(0)
    }

    /// The offsets that were written in an allocation of the first run.
    pub fn all_in(&self, allocation: u64) -> impl Iterator<Item = Range<u64>> {
        let stretches = self.0[0].range((allocation, 0)..=(allocation, u64::MAX));
        stretches.map(|(start, (_, stretch))| start.1..moved(*start, stretch.bytes).1)
    }
}
