//! A call reduced to what should be the same in two runs.

use std::hash::{BuildHasher, Hash};

/// The groups of fields that follow a call's arguments, which are numbered from 0.
pub const CONTEXT: u32 = 64;
pub const MODULE: u32 = 65;
pub const KERNEL: u32 = 66;
pub const PARAMETERS: u32 = 67;

#[inline(always)]
pub fn hash(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

/// A handle or an allocation of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    /// Tells it from the run's others.
    pub id: u64,
    /// How it was made. Objects of two runs can only stand for each other if this agrees.
    pub origin: u64,
    /// The thread that made it.
    pub maker: u32,
}

/// What a call does with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Makes,
    /// Gives out one that exists already.
    Finds,
    Takes,
    Ends,
    /// Puts a new object in its place, whichever it was.
    Replaces,
    /// Points at it from inside a struct.
    Embeds,
    /// The same from a struct so large that unused slots, with old pointers, are usual.
    MayEmbed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atom {
    /// Not recorded, and nor is the rest of its group.
    Unknown,
    /// Not comparable.
    Any,
    /// A number, or the hash of a text.
    Exact(u64),
    /// May differ between equal runs. If it does, that is worth a remark. The second number ranks
    /// the remark: the lower, the likelier it is to matter.
    Loose(u64, u32),
    /// An address outside every allocation.
    Address,
    /// A handle, or an offset into an allocation.
    Object(Object, u64, Use),
}

impl Atom {
    /// Whether the two agree whatever else is known, and teach nothing.
    #[inline]
    pub fn is_plainly(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Exact(a), Self::Exact(b)) | (Self::Loose(a, _), Self::Loose(b, _)) => a == b,
            (Self::Any, Self::Any) => true,
            _ => false,
        }
    }
}

/// One field. A step's leaves are sorted by place.
#[derive(Clone, Copy, Debug)]
pub struct Leaf {
    /// The group, and the position in it.
    pub place: (u32, u32),
    pub atom: Atom,
}

/// Names a call of one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub thread: u32,
    pub number: u64,
}

impl Site {
    pub fn of(event: &trace_model::Event) -> Self {
        let (thread, number) = (event.raw.thread, event.raw.number);
        Self { thread, number }
    }
}

/// Orders the calls of both runs: the process's steps so far, then its calls so far.
pub type Position = (u64, u64);

/// Hashes of a step, from the least telling to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keys {
    pub function: u64,
    /// With the kernel. For a query, with the question.
    pub coarse: u64,
    /// With all that can be compared without knowing which objects correspond.
    pub exact: u64,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub site: Site,
    pub position: Position,
    pub keys: Keys,
    pub status: Option<cuda_api::Status>,
    /// Whether it asks about a device or the driver.
    pub asks_device: bool,
    /// Whether it frees, unloads or destroys something.
    pub releases: bool,
    pub leaves: Vec<Leaf>,
}

impl Step {
    /// The object that it ends.
    pub fn ended(&self) -> Option<Object> {
        self.leaves.iter().find_map(|leaf| match leaf.atom {
            Atom::Object(object, _, Use::Ends) => Some(object),
            _ => None,
        })
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.leaves.len() * size_of::<Leaf>()
    }
}
