//! Remembers where in a thread's block the bodies lie that later ones can be changes to.
//!
//! Any earlier body of the same length will do, so a mix-up of topics costs bytes, never truth.

use std::ops::Range;
use trace_format::delta::Base;

/// A training step has a few hundred topics.
const SETS: usize = 256;
/// The places that a topic may have, in its set. They share a cache line.
const WAYS: usize = 4;

/// What a body is about, such as a kernel. Bodies of one topic are likely to be alike.
#[derive(Clone, Copy)]
pub struct Topic(u64);

impl Topic {
    #[inline(always)]
    fn new(function: u16, subject: u64, length: usize) -> Self {
        let mixed = subject ^ u64::from(function) << 48 ^ (length as u64) << 32;
        let mixed = mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self((mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// That of a call's beginning. `subject` stands for the kernel that it names, or is 0.
    #[inline(always)]
    pub fn of_call(function: u16, subject: u64, body: &[u8]) -> Self {
        Self::new(function, subject, body.len())
    }

    /// That of a return, whose first output starts with these 8 bytes.
    #[inline(always)]
    pub fn of_return(function: u16, output: u64) -> Self {
        Self::new(function, output, 0)
    }

    /// Never 0, which marks an empty place.
    #[inline(always)]
    fn check(self) -> u16 {
        (self.0 >> 32) as u16 | 1
    }
}

#[derive(Clone, Copy, Default)]
pub struct Place {
    offset: u32,
    length: u16,
    check: u16,
}

impl Place {
    /// The topic's body, if this place holds it.
    #[inline(always)]
    pub fn base(self, topic: Topic) -> Option<Base> {
        let start = self.offset as usize;
        Base::at(start..start + usize::from(self.length)).filter(|_| self.check == topic.check())
    }

    #[inline(always)]
    pub fn set(&mut self, topic: Topic, body: Range<usize>) {
        *self = Self {
            offset: body.start as u32,
            length: body.len() as u16,
            check: topic.check(),
        };
    }
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Set([Place; WAYS]);

/// On the heap from the start: the thread may have very little stack.
pub struct Bases(Vec<Set>);

impl Bases {
    pub fn new() -> Self {
        Self(vec![Set::default(); SETS])
    }

    pub fn clear(&mut self) {
        self.0.fill(Set::default());
    }

    /// The place that holds a topic, else an empty one, else one that it may take over.
    #[inline(always)]
    pub fn place(&mut self, topic: Topic) -> &mut Place {
        let set = &mut self.0[(topic.0 >> 48) as usize % SETS].0;
        let way = (set.iter()).position(|place| place.check == topic.check() || place.check == 0);
        &mut set[way.unwrap_or(usize::from(topic.check() >> 1) % WAYS)]
    }
}
