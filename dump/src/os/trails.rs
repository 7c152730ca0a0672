//! Knows a native stack again by the words that a walk over it has read.
//!
//! Each step of a walk waits for the one before. These words are compared side by side, which takes
//! a fraction of the time. Most stacks share their outer frames, so trails share those words, which
//! then stay in the cache. The rest of a trail is fetched ahead.

use crate::os::cpu::{self, rare};
use crate::os::order::{Order, Turn};
use foldhash::HashMap;
use std::ops::Range;

/// With more words than this in all trails, they are learned again.
const WORDS: usize = 1 << 18;
/// The same for the trails themselves.
const TRAILS: usize = 1 << 16;
/// The most trails that one start keeps.
const RIVALS: usize = 8;
/// The words of a piece.
const PIECE: usize = 4;

/// The stack pointer at which a walk began, and a hint.
pub type Start = (usize, u64);

/// All that decided a walk, but for its start.
#[derive(Default)]
pub struct Trail {
    /// The frame pointer in its register, if that was used.
    frame: Option<usize>,
    /// Addresses and their words. Each address follows from the words before it.
    words: Vec<(usize, usize)>,
}

impl Trail {
    /// Reads a word that decides the rest of the walk.
    pub fn read(&mut self, at: usize, read: impl Fn(usize) -> usize) -> usize {
        let word = read(at);
        self.words.push((at, word));
        word
    }

    /// Takes the frame pointer before it is used. `at` is where it was saved, if it was.
    pub fn depend_on_frame(&mut self, at: Option<usize>, frame: usize) {
        match at {
            Some(at) => self.words.push((at, frame)),
            None => self.frame = Some(frame),
        }
    }
}

/// Some of a trail's addresses and words, in one cache line.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(align(64))]
struct Piece([(usize, usize); PIECE]);

/// A trail, and the id of its stack.
#[repr(align(64))]
struct Kept {
    start: Start,
    frame: Option<usize>,
    /// Its part of [`Trails::lists`].
    list: Range<usize>,
    id: u32,
    turn: Turn,
}

#[derive(Default)]
pub struct Trails {
    order: Order,
    kept: Vec<Kept>,
    /// The places of each trail's pieces.
    lists: Vec<u32>,
    pieces: Vec<Piece>,
    /// The places of the trails, the newest first.
    by_start: HashMap<Start, Vec<u16>>,
    places: HashMap<Piece, u32>,
}

impl Trails {
    pub fn add(&mut self, start: Start, Trail { frame, words }: Trail, id: u32) {
        if self.lists.len() * PIECE > WORDS || self.kept.len() == TRAILS {
            *self = Self::default();
        }
        let place_of = |words: &[(usize, usize)]| {
            let piece = Piece(std::array::from_fn(|index| words[index % words.len()]));
            *self.places.entry(piece).or_insert_with(|| {
                self.pieces.push(piece);
                self.pieces.len() as u32 - 1
            })
        };
        let (first, place) = (self.lists.len(), self.kept.len());
        self.lists.extend(words.rchunks(PIECE).rev().map(place_of));
        let rivals = self.by_start.entry(start).or_default();
        rivals.truncate(RIVALS - 1);
        rivals.insert(0, place as u16);
        self.kept.push(Kept {
            start,
            frame,
            list: first..self.lists.len(),
            id,
            turn: Turn::default(),
        });
        self.prepare_next(place);
    }

    /// The id of the calling thread's stack, if a walk would follow one of the trails.
    ///
    /// # Safety
    /// `start` and `frame` must be those of a live frame, at the place in the code where every trail
    /// began. The unwind rules must be as they were then.
    #[inline(always)]
    pub unsafe fn find(&mut self, start: Start, frame: usize) -> Option<u32> {
        // SAFETY: all earlier words are equal, so a walk would read this one too.
        let is_there =
            |&(at, word): &(usize, usize)| unsafe { (at as *const usize).read_volatile() == word };
        let are_there = |&place: &u32| self.pieces[place as usize].0.iter().all(is_there);
        let fits = |place: &usize| {
            self.kept.get(*place).is_some_and(|trail| {
                trail.start == start
                    && trail.frame.is_none_or(|own| own == frame)
                    && self.lists[trail.list.clone()].iter().all(are_there)
            })
        };
        let place = Some(self.order.expected(0)).filter(fits).or_else(|| {
            rare();
            let rivals = self.by_start.get(&start)?.iter();
            rivals.map(|place| usize::from(*place)).find(fits)
        })?;
        self.prepare_next(place);
        Some(self.kept[place].id)
    }

    /// Each of the next three trails comes one step nearer: its entry, its list, its innermost pieces.
    #[inline(always)]
    fn prepare_next(&mut self, place: usize) {
        const OWN_PIECES: usize = 8;
        self.order.add(place, &mut self.kept[place].turn);
        let [next, later, last] = [0, 1, 2].map(|after| self.order.expected(after));
        cpu::prefetch(self.kept.as_ptr().wrapping_add(last), 1);
        if let Some(later) = self.kept.get(later) {
            cpu::prefetch(self.lists.as_ptr().wrapping_add(later.list.start), 3);
        }
        if let Some(next) = self.kept.get(next) {
            for &piece in self.lists[next.list.clone()].iter().take(OWN_PIECES) {
                cpu::prefetch(self.pieces.as_ptr().wrapping_add(piece as usize), 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn any_changed_word_is_noticed_before_the_next_is_read() {
        const START: Start = (0, 0);
        for length in 0..=2 * PIECE + 1 {
            let stack = Vec::from_iter((0..length).map(Cell::new));
            let kept = |unmapped_from: usize| {
                let address = |index: usize| match index < unmapped_from {
                    true => stack[index].as_ptr() as usize,
                    false => 8,
                };
                let words = (0..length).map(|index| (address(index), index)).collect();
                let mut trails = Trails::default();
                trails.add(START, Trail { frame: None, words }, 7);
                trails
            };
            // SAFETY: all its addresses are the vector's.
            assert_eq!(unsafe { kept(length).find(START, 0) }, Some(7));
            for (index, word) in stack.iter().enumerate() {
                word.set(usize::MAX);
                // SAFETY: the addresses up to the changed word are the vector's.
                assert_eq!(unsafe { kept(index + 1).find(START, 0) }, None);
                word.set(index);
            }
        }
    }
}
