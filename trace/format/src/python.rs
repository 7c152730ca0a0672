//! Python stacks: the id that a call carries, and the catalog's entries behind it.

use serde::{Deserialize, Serialize};

/// Where in a Python program something happened.
///
/// It is twice the id of a stack in the catalog. Its lowest bit says that the thread had no Python
/// frames. The stack, if there is one, is then that of the last launch from a thread that had.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct StackId(pub u32);

impl StackId {
    /// Nothing is known.
    pub const NONE: Self = Self(0);
    /// The bits that it takes.
    pub const BITS: u32 = crate::limits::STACKS.ilog2() + 2;

    /// That of a thread whose frames are this stack of the catalog.
    pub fn of_entry(id: u32) -> Self {
        Self(id << 1)
    }

    /// That of a thread without frames, which works for the one that had this stack.
    #[inline]
    pub fn waiting(self) -> Self {
        Self(self.0 | 1)
    }

    /// Whether it says anything.
    #[inline]
    pub fn is_known(self) -> bool {
        self != Self::NONE
    }

    /// Whether the thread had no Python frames.
    #[inline]
    pub fn is_frameless(self) -> bool {
        self.0 & 1 == 1
    }

    /// The id of its stack in the catalog, or 0.
    pub fn entry(self) -> u32 {
        self.0 >> 1
    }
}

/// A function, a class's body or a module's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Function {
    /// Counts a process's functions from 1.
    pub id: u32,
    /// Its `co_filename`.
    pub file: String,
    /// Its `co_name`.
    pub name: String,
}

/// A thread's frames.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stack {
    /// Counts a process's Python stacks from 1.
    pub id: u32,
    /// Innermost first: a function's id, and a line, which is 0 for code that has none.
    pub frames: Vec<(u32, u32)>,
}
