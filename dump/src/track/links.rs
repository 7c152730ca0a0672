//! Remembers each link's error log: it is given when the link starts, and filled by later calls.

use crate::os::lock;
use crate::os::memory::{self, MAX_TEXT_BYTES};
use cuda_types::CUjit_option;
use std::collections::BTreeMap;
use std::sync::Mutex;

#[derive(Default)]
pub struct Links(Mutex<BTreeMap<u64, Options>>);

/// Where a link's options are. The program must keep them there until it destroys the link.
#[derive(Clone, Copy)]
struct Options {
    buffer: u64,
    size_at: u64,
}

/// A link that the program is about to destroy.
pub struct Link(u64, Options);

impl Links {
    pub fn create(&self, state: u64, count: u64, names: u64, values: u64) {
        let value_at = |wanted: CUjit_option| {
            let mut names = (0..count)
                .map_while(|index| memory::checked_number(names.wrapping_add(4 * index), 4));
            Some(
                values.wrapping_add(8 * names.position(|name| name == u64::from(wanted.0))? as u64),
            )
        };
        let buffer = value_at(CUjit_option::CU_JIT_ERROR_LOG_BUFFER)
            .and_then(|at| memory::checked_number(at, 8));
        if let Some((buffer, size_at)) =
            buffer.zip(value_at(CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES))
        {
            lock(&self.0).insert(state, Options { buffer, size_at });
        }
    }

    pub fn withdraw(&self, state: u64) -> Option<Link> {
        Some(Link(state, lock(&self.0).remove(&state)?))
    }

    /// The driver refused to destroy it.
    pub fn restore(&self, Link(state, options): Link) {
        lock(&self.0).entry(state).or_insert(options);
    }

    pub fn error_log(&self, state: u64) -> Option<String> {
        let Options { buffer, size_at } = *lock(&self.0).get(&state)?;
        let log = memory::text(
            buffer,
            MAX_TEXT_BYTES.min(memory::checked_number(size_at, 4)? as usize),
        )?;
        (!log.is_empty()).then(|| String::from_utf8_lossy(&log).into_owned())
    }
}
