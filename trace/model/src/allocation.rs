//! One allocation and its lifetime.

use crate::limits::IPC_BLOCK;
use cuda_api::{FUNCTIONS, MemoryKind, Role};
use serde::{Deserialize, Serialize};

/// Where and when a call ran. Any clock will do, if all calls use the same.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// The thread's id in the operating system.
    pub tid: u32,
    /// When the call began.
    pub start: u64,
    /// When it returned.
    pub end: u64,
}

/// A call in an allocation's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// The id of its function.
    pub function: u16,
    /// Its thread.
    pub tid: u32,
    /// When it began.
    pub at: u64,
}

impl Site {
    /// The name of its function.
    pub fn function_name(&self) -> &'static str {
        let function = FUNCTIONS.get(usize::from(self.function));
        function.map_or("an unknown function", |function| function.name)
    }
}

/// Why an allocation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The program freed, unmapped or closed it.
    Freed,
    /// Its context was destroyed or reset.
    Context,
    /// Its module was unloaded.
    Unloaded,
    /// Its addresses were given out again, so it must have ended unseen.
    Replaced,
}

/// The end of an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// Why.
    pub cause: Cause,
    /// By which call.
    pub site: Site,
}

/// How far an allocation is known to be cut into blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Division {
    #[default]
    None,
    /// It has had blocks, and may hold other data between them.
    Partial,
    /// All that is in use of it lies in blocks.
    Whole,
}

/// A range of addresses that the driver gave out, or an array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// Counts a process's allocations from 1.
    pub id: u64,
    /// How it came to be.
    pub kind: MemoryKind,
    /// Its first byte, or an array's handle.
    pub address: u64,
    /// Its size, unless no call told it.
    pub size: Option<u64>,
    /// A global's symbol.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Where the device sees it, if it is host memory and that is another address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<u64>,
    /// The call that made it.
    pub made: Site,
    /// How it ended, if it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<End>,
    /// When the call that made it returned.
    pub(crate) ready: u64,
    /// The context that it ends with, or 0.
    pub(crate) context: u64,
    /// The module or library that it ends with, or 0.
    pub(crate) owner: u64,
    /// How often another process's memory was opened again, and not yet closed.
    pub(crate) reopened: u32,
    /// The number of the physical block that it maps, or 0.
    #[serde(default, rename = "block")]
    pub(crate) physical: u64,
    /// Whether it maps another's memory, or is an array that has no memory of its own.
    #[serde(default)]
    pub(crate) borrowed: bool,
    /// Whether it lies in the host's memory, although its kind does not say so.
    #[serde(default)]
    pub(crate) on_host: bool,
    /// The bytes of an array's element, or 0.
    #[serde(default)]
    pub(crate) element: u8,
    /// The id of the Python stack that made it, or 0.
    #[serde(skip)]
    pub stack: u32,
    #[serde(default)]
    pub(crate) division: Division,
}

impl Allocation {
    /// One that ends with no context or module.
    #[inline]
    pub(crate) fn new(id: u64, kind: MemoryKind, address: u64, made: Site, ready: u64) -> Self {
        Self {
            id,
            kind,
            address,
            size: None,
            name: None,
            alias: None,
            made,
            ended: None,
            ready,
            context: 0,
            owner: 0,
            reopened: 0,
            physical: 0,
            borrowed: false,
            on_host: false,
            element: 0,
            stack: 0,
            division: Division::None,
        }
    }

    /// The address after the last one that surely belongs to it.
    #[inline]
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.size.unwrap_or(1))
    }

    /// Like [`Self::end`], but imported memory of unknown size reaches to the end of its block.
    #[inline]
    pub(crate) fn likely_end(&self) -> u64 {
        match (self.size, self.kind) {
            (None, MemoryKind::Ipc) => (self.address | (IPC_BLOCK - 1)).saturating_add(1),
            _ => self.end(),
        }
    }

    /// Whether it lies in the host's memory.
    pub fn is_host(&self) -> bool {
        self.on_host || matches!(self.kind, MemoryKind::Pinned | MemoryKind::Registered)
    }

    /// Whether the program can read and write it through a pointer.
    pub fn is_seen_by_host(&self) -> bool {
        matches!(
            self.kind,
            MemoryKind::Pinned | MemoryKind::Registered | MemoryKind::Managed
        )
    }

    /// Whether an allocator has cut blocks from it.
    pub fn is_divided(&self) -> bool {
        self.division != Division::None
    }

    /// Whether it came from a pool, whatever kind of memory that holds.
    pub fn is_stream_ordered(&self) -> bool {
        let function = FUNCTIONS.get(usize::from(self.made.function));
        function.is_some_and(|function| function.does(Role::Enqueue))
    }

    /// Whether the process asked for it, and so has to give it back.
    pub fn is_owned(&self) -> bool {
        use MemoryKind::*;
        match self.kind {
            Ipc | External | Graphics | Global => false,
            Mapped => !self.borrowed,
            _ => true,
        }
    }

    /// Its kind as a word.
    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            MemoryKind::Plain => "plain",
            MemoryKind::Pitched => "pitched",
            MemoryKind::Async => "async",
            MemoryKind::Pooled => "pooled",
            MemoryKind::Managed => "managed",
            MemoryKind::Pinned => "pinned",
            MemoryKind::Registered => "registered",
            MemoryKind::Mapped => "mapped",
            MemoryKind::Ipc => "ipc",
            MemoryKind::External => "external",
            MemoryKind::Graphics => "graphics",
            MemoryKind::Graph => "graph",
            MemoryKind::Global => "global",
            MemoryKind::Array => "array",
        }
    }
}
