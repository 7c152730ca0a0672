//! Merges the calls and notes of all threads and processes by time.

use super::index::Block;
use super::thread::Thread;
use super::{Process, Streak};
use crate::note::Note;
use crate::python::StackId;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

/// A call, with its arguments still encoded.
#[derive(Clone, Copy, Debug)]
pub struct RawCall<'a> {
    /// The index of its process among those being read.
    pub process: usize,
    /// The number of its thread in the process.
    pub thread: u32,
    /// The thread's id in the operating system.
    pub tid: u32,
    /// Counts the thread's calls from 1.
    pub number: u64,
    /// That of the last call that was made inside it, or its own. It is the largest there is if the
    /// call never returned.
    pub last_inner: u64,
    /// When it began, in nanoseconds since 1970. If untimed, its thread's last known time.
    pub at_ns: u64,
    /// False for a repeated query, which is recorded without a clock.
    pub timed: bool,
    /// How long it took, if it is timed and returned.
    pub duration_ns: Option<u64>,
    /// The function, arguments and result.
    pub what: What<'a>,
    /// The slot that remembers it, if it is a query.
    pub slot: Option<u8>,
    /// Whether arguments and result equal those of the thread's last call in the same slot.
    pub repeat: bool,
    /// Whether earlier calls of its thread are missing, among those being read.
    pub follows_gap: bool,
    /// What the recorder had to say about it.
    pub remarks: &'a [String],
    /// What [`crate::replayable::items`] reads.
    pub attachment: &'a [u8],
    /// The id of its stack in the catalog, if `--backtrace` chose it.
    pub stack: Option<u32>,
    /// Where in a Python program it was made.
    pub python: StackId,
}

/// The contents of a call.
#[derive(Clone, Copy, Debug)]
pub enum What<'a> {
    /// A function with an id. [`crate::record`] reads the bodies.
    Known {
        /// The body of the call.
        call: &'a [u8],
        /// The body of the return, unless it never returned.
        outcome: Option<&'a [u8]>,
    },
    /// A function that was forwarded without knowing its signature.
    NameOnly {
        /// Its name.
        name: &'a [u8],
    },
}

/// What a thread recorded.
#[derive(Clone, Copy, Debug)]
pub enum Entry<'a> {
    /// A call.
    Call(RawCall<'a>),
    /// Something else.
    Note(Note),
}

impl Entry<'_> {
    /// Its process and thread, and how far that thread has been read with it, for a [`Position`].
    pub fn place(&self) -> ((usize, u32), (u64, u64)) {
        match self {
            Self::Call(raw) => ((raw.process, raw.thread), (raw.number, 0)),
            Self::Note(note) => ((note.process, note.thread), (note.call, note.index)),
        }
    }
}

/// The last call read of each thread and the notes read after it, by process name and thread number.
pub type Position = HashMap<(String, u32), (u64, u64)>;

/// How far one thread's calls have been read.
struct Cursor<'a> {
    process: usize,
    blocks: &'a [Block],
    done: (u64, u64),
    /// Made when the thread's time comes, and dropped at its end.
    thread: Option<Box<Thread<'a>>>,
}

/// The calls of some processes, in time order.
pub struct Calls<'a> {
    processes: &'a [Process],
    cursors: Vec<Cursor<'a>>,
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    current: Option<usize>,
    /// See [`Streak`].
    moved_on: Option<bool>,
}

impl<'a> Calls<'a> {
    /// All calls.
    pub fn new(processes: &'a [Process]) -> Self {
        Self::after(processes, &Position::new())
    }

    /// The calls after those that an earlier reading of a growing trace has seen.
    pub fn after(processes: &'a [Process], position: &Position) -> Self {
        Self::of(processes, 0..processes.len(), position)
    }

    /// The calls of the process with this index.
    pub fn of_one(processes: &'a [Process], index: usize) -> Self {
        Self::of(processes, index..index + 1, &Position::new())
    }

    fn of(processes: &'a [Process], indexes: Range<usize>, position: &Position) -> Self {
        let mut calls = Self {
            processes,
            cursors: Vec::new(),
            waiting: BinaryHeap::new(),
            current: None,
            moved_on: None,
        };
        for index in indexes {
            let process = &processes[index];
            for blocks in &process.threads {
                let key = (process.name.clone(), blocks[0].header.thread);
                let done = position.get(&key).copied().unwrap_or_default();
                let first = blocks
                    .iter()
                    .rposition(|block| block.header.first_call < done.0);
                let blocks = &blocks[first.unwrap_or(0)..];
                let start = process.wall_ns(blocks[0].header.anchor.ticks);
                calls.waiting.push(Reverse((start, calls.cursors.len())));
                calls.cursors.push(Cursor {
                    process: index,
                    blocks,
                    done,
                    thread: None,
                });
            }
        }
        calls
    }

    /// Moves to the next call or note. It borrows the reader's buffers, so this is no `Iterator`.
    #[inline(always)]
    pub fn next_streak(&mut self) -> Option<Streak<'_, 'a>> {
        self.current = self.next_cursor();
        self.streak()
    }

    /// The next call or note.
    #[inline(always)]
    pub fn next_entry(&mut self) -> Option<Entry<'_>> {
        Some(self.next_streak()?.into_entry())
    }

    /// The next call, past any notes.
    pub fn next_call(&mut self) -> Option<RawCall<'_>> {
        while matches!(self.next_entry()?, Entry::Note(_)) {}
        let cursor = &self.cursors[self.current?];
        Some(cursor.thread.as_ref()?.call(cursor.process))
    }

    /// The thread of the last entry that [`Self::next_entry`] gave.
    #[inline(always)]
    pub fn streak(&mut self) -> Option<Streak<'_, 'a>> {
        let cursor = &mut self.cursors[self.current?];
        Some(Streak {
            thread: cursor.thread.as_mut()?,
            process: cursor.process,
            until_ns: self.waiting.peek().map_or(u64::MAX, |first| first.0.0),
            moved_on: &mut self.moved_on,
        })
    }

    /// The cursor whose thread holds the next call or note.
    fn next_cursor(&mut self) -> Option<usize> {
        loop {
            let index = match self.current.take() {
                Some(index) => index,
                None => {
                    let Reverse((_, index)) = self.waiting.pop()?;
                    let cursor = &mut self.cursors[index];
                    if cursor.thread.is_some() {
                        return Some(index);
                    }
                    cursor.thread = Some(Box::new(Thread::new(
                        &self.processes[cursor.process],
                        cursor.blocks,
                    )));
                    index
                }
            };
            let cursor = &mut self.cursors[index];
            let thread = cursor.thread.as_mut()?;
            if !(self.moved_on.take()).unwrap_or_else(|| thread.advance().is_some()) {
                cursor.thread = None;
            } else if cursor.done != (0, 0) && (thread.number, thread.notes) <= cursor.done {
                thread.skip_polls(cursor.done.0 - thread.number);
                self.current = Some(index);
            } else if self
                .waiting
                .peek()
                .is_some_and(|first| first.0.0 < thread.at_ns)
            {
                self.waiting.push(Reverse((thread.at_ns, index)));
            } else {
                return Some(index);
            }
        }
    }
}
