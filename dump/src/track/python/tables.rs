//! Puts each distinct Python stack in the catalog, and remembers which code objects it rests on.

use crate::store::{Store, words::WordMap};
use crate::track::python::frames::Frame;
use crate::track::python::layout::Layout;
use crate::track::python::lines::Lines;
use crate::track::python::{code, recent::Recent};
use std::collections::{HashMap, hash_map};
use trace_format::catalog::Entry;
use trace_format::limits::{PYTHON_FRAMES, STACKS};
use trace_format::python::{Function, Stack, StackId};

/// A program that keeps compiling code makes fingerprints for ever. At this many links from code
/// objects to them, all are forgotten.
const MOST_LINKS: usize = 1 << 20;

/// A code object that is alive.
struct Code {
    function: u32,
    lines: Lines,
    /// Those that it is part of.
    fingerprints: Vec<u64>,
}

#[derive(Default)]
pub struct Tables {
    /// By address.
    codes: WordMap<Code>,
    links: usize,
    by_fingerprint: WordMap<StackId>,
    /// By file and name.
    functions: HashMap<(String, String), u32>,
    /// By a hash of their frames.
    stacks: HashMap<blake3::Hash, u32>,
}

impl Tables {
    pub fn get(&self, fingerprint: u64) -> Option<StackId> {
        self.by_fingerprint.get(&fingerprint).copied()
    }

    /// Gives a fingerprint the id of these frames, of which some are shown.
    ///
    /// # Safety
    /// They must be the calling thread's.
    pub unsafe fn add(
        &mut self,
        (store, layout, recent): (&Store, &Layout, &Recent),
        fingerprint: u64,
        frames: &[(Frame, bool)],
    ) -> Option<StackId> {
        if self.links > MOST_LINKS {
            recent.clear();
            (self.codes, self.by_fingerprint, self.links) = Default::default();
        }
        let mut shown = Vec::new();
        for (frame, is_shown) in frames {
            // SAFETY: the frame keeps its code alive.
            let code = unsafe { self.code(store, layout, frame.code) }?;
            if *is_shown && shown.len() < PYTHON_FRAMES {
                shown.push((code.function, code.lines.of(frame.instruction)));
            }
            if code.fingerprints.last() != Some(&fingerprint) {
                code.fingerprints.push(fingerprint);
                self.links += 1;
            }
        }
        let id = self.stack(store, shown);
        self.by_fingerprint.insert(fingerprint, id);
        Some(id)
    }

    /// # Safety
    /// A running frame must keep the code object alive.
    unsafe fn code(&mut self, store: &Store, layout: &Layout, address: u64) -> Option<&mut Code> {
        let place = match self.codes.entry(address) {
            hash_map::Entry::Occupied(known) => return Some(known.into_mut()),
            hash_map::Entry::Vacant(place) => place,
        };
        // SAFETY: the obligation is the same.
        let (names, lines) =
            unsafe { code::names(layout, address).zip(code::lines(layout, address)) }?;
        let id = self.functions.len() as u32 + 1;
        let function = match self.functions.entry(names) {
            hash_map::Entry::Occupied(known) => *known.get(),
            hash_map::Entry::Vacant(_) if self.stacks.len() >= STACKS => return None,
            hash_map::Entry::Vacant(place) => {
                let (file, name) = place.key().clone();
                store.catalog(&Entry::PythonFunction(Function { id, file, name }));
                *place.insert(id)
            }
        };
        Some(place.insert(Code {
            function,
            lines,
            fingerprints: Vec::new(),
        }))
    }

    fn stack(&mut self, store: &Store, frames: Vec<(u32, u32)>) -> StackId {
        let numbers = frames.iter().flat_map(|&(function, line)| [function, line]);
        let key = blake3::hash(&numbers.flat_map(u32::to_le_bytes).collect::<Vec<_>>());
        if let Some(&id) = self.stacks.get(&key) {
            return StackId::of_entry(id);
        }
        if frames.is_empty() || self.stacks.len() >= STACKS {
            return StackId::NONE;
        }
        let id = self.stacks.len() as u32 + 1;
        store.catalog(&Entry::PythonStack(Stack { id, frames }));
        self.stacks.insert(key, id);
        if self.stacks.len() == STACKS {
            store.warn(format!(
                "the program has had {STACKS} different Python stacks; further ones are not recorded"
            ));
        }
        StackId::of_entry(id)
    }

    /// Forgets all that rests on a code object, whose address may soon be another's.
    pub fn forget(&mut self, recent: &Recent, address: u64) {
        let code = self.codes.remove(&address);
        for fingerprint in code.into_iter().flat_map(|code| code.fingerprints) {
            self.by_fingerprint.remove(&fingerprint);
            recent.remove(fingerprint);
        }
    }
}
