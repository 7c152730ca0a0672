//! Keeps the places where NaNs began, in bounded memory.

use super::element_types::Reading;
use super::origin::{Making, Origin};
use super::site::Place;
use crate::limits::NAN_ORIGINS;
use foldhash::HashSet;
use std::collections::BTreeMap;
use trace_format::read::Process;

/// An [`Origin`] without its names.
pub struct Source {
    pub place: Place,
    pub making: Making,
    pub reading: Reading,
    /// How many, and the offset of the first.
    pub found: Option<(u32, u64)>,
    pub is_fill: bool,
    pub infinity: Option<Place>,
    pub unwritten: Option<Place>,
    pub at_ns: u64,
    pub passed_on: u64,
    pub to_host: Option<Place>,
    pub is_caught: bool,
    pub is_alive: bool,
}

impl Source {
    pub fn new(place: Place, making: Making, reading: Reading, at_ns: u64) -> Self {
        Self {
            place,
            making,
            reading,
            found: None,
            is_fill: false,
            infinity: None,
            unwritten: None,
            at_ns,
            passed_on: 0,
            to_host: None,
            is_caught: false,
            is_alive: false,
        }
    }

    /// Bits that may be no NaNs, or that are only a filling, count once something takes them for numbers.
    fn is_listed(&self) -> bool {
        match self.making {
            Making::Made if self.reading.is_weak || self.is_fill => {
                self.passed_on > 0 || self.to_host.is_some()
            }
            Making::Made => true,
            Making::FromHost | Making::Earlier => self.passed_on > 0,
        }
    }

    fn origin(self, process: &Process) -> Origin {
        Origin {
            site: self.place.site(process),
            making: self.making,
            float: self.reading.float,
            guessed: self.reading.is_guess,
            count: self.found.map(|found| found.0),
            offset: self.found.map(|found| found.1),
            spreads: self.to_host.is_some() || (self.is_alive && !self.is_caught),
            passed_on: self.passed_on,
            to_host: self.to_host.map(|place| place.site(process)),
            caught: self.is_caught,
            infinity: self.infinity.map(|place| place.site(process)),
            unwritten_argument: self
                .unwritten
                .and_then(|place| place.site(process).argument),
            at_ns: self.at_ns,
        }
    }
}

#[derive(Default)]
pub struct Sources {
    /// By ids that rise with time.
    all: BTreeMap<usize, Source>,
    made: usize,
    /// How many the last thinning left.
    left: usize,
    /// How many of those that it dropped would have been listed.
    pub dropped: u64,
}

impl Sources {
    /// Gives its id.
    pub fn add(&mut self, source: Source) -> usize {
        self.made += 1;
        self.all.insert(self.made, source);
        self.made
    }

    pub fn change(&mut self, ids: &[usize], mut change: impl FnMut(&mut Source)) {
        for id in ids {
            self.all.get_mut(id).map(&mut change);
        }
    }

    /// Now and then drops those whose NaNs are gone, but for the first that did and did not reach the host.
    pub fn thin_out<I: Iterator<Item = usize>>(&mut self, in_memory: impl FnOnce() -> I) {
        if self.all.len() < 2 * self.left.max(NAN_ORIGINS) {
            return;
        }
        let (in_memory, mut counts) = (HashSet::from_iter(in_memory()), [0; 2]);
        self.all.retain(|id, source| {
            let count = &mut counts[usize::from(source.to_host.is_some())];
            *count += usize::from(source.is_listed());
            let stays = in_memory.contains(id) || (source.is_listed() && *count <= NAN_ORIGINS);
            self.dropped += u64::from(!stays && source.is_listed());
            stays
        });
        self.left = self.all.len().max(in_memory.len());
    }

    pub fn origins(self, process: &Process) -> Vec<Origin> {
        let listed = self.all.into_values().filter(Source::is_listed);
        listed.map(|one| one.origin(process)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use trace_format::checksums::{Float, Tensor, Work};

    #[test]
    fn a_late_origin_that_spreads_outlives_many_that_do_not() {
        let place = Place::new(&Work::default(), &Tensor::default());
        let reading = Reading {
            float: Float::F32,
            is_guess: false,
            is_weak: false,
        };
        let (mut sources, count) = (Sources::default(), 9 * NAN_ORIGINS);
        let (spreading, in_memory) = (3 * NAN_ORIGINS, 4 * NAN_ORIGINS);
        for _ in 0..count {
            let id = sources.add(Source::new(place.clone(), Making::Made, reading, 0));
            if id == spreading {
                sources.change(&[id], |source| source.to_host = Some(place.clone()));
            }
            sources.thin_out(|| std::iter::once(in_memory));
        }
        assert!(
            [1, spreading, in_memory]
                .iter()
                .all(|id| sources.all.contains_key(id))
        );
        assert!(sources.all.len() < 3 * NAN_ORIGINS);
        assert_eq!(sources.all.len() as u64 + sources.dropped, count as u64);
    }
}
