//! One NVTX range, and its notes.

use crate::store::writer::Writer;
use std::sync::atomic::{AtomicU64, Ordering};
use trace_format::note::{Kind, WORDS};
use trace_format::nvtx::{self, TEXT_BYTES};
use trace_format::varint::little_endian;

/// What a range or a mark is called.
pub struct Title {
    /// The domain's name, then its own.
    text: Vec<u8>,
    domain_bytes: usize,
}

impl Title {
    pub fn new(domain: &[u8], name: &[u8]) -> Self {
        Self {
            text: [domain, name].concat(),
            domain_bytes: domain.len(),
        }
    }

    fn domain(&self) -> &[u8] {
        &self.text[..self.domain_bytes]
    }

    pub(super) fn write(&self, writer: &mut Writer, kind: Kind, id: u64, flags: u64) {
        for (index, part) in self.text.chunks(TEXT_BYTES).enumerate() {
            let mut words = [(index * TEXT_BYTES) as u64; WORDS];
            for (word, bytes) in words[1..].iter_mut().zip(part.chunks(8)) {
                *word = little_endian(bytes);
            }
            writer.note(nvtx::TEXT, &words[..1 + part.len().div_ceil(8)], false);
        }
        let [domain, all] = [self.domain_bytes, self.text.len()].map(|bytes| bytes as u64);
        writer.note(kind, &[id, flags, domain, all - domain], true);
    }
}

pub(super) struct Range {
    pub(super) id: u64,
    is_pushed: bool,
    title: Title,
}

impl Range {
    pub(super) fn new(title: Title, is_pushed: bool) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(1);
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        Self {
            id,
            is_pushed,
            title,
        }
    }

    pub(super) fn write(&self, writer: &mut Writer) {
        let flags = if self.is_pushed { nvtx::PUSHED } else { 0 };
        self.title.write(writer, nvtx::BEGIN, self.id, flags);
    }

    pub(super) fn is_pushed_in(&self, domain: &[u8]) -> bool {
        self.is_pushed && self.title.domain() == domain
    }
}

/// The ranges that a thread has pushed.
#[derive(Default)]
pub struct Pushed {
    pub(super) open: Vec<Range>,
    /// Those for which there was no room. Their pops end nothing.
    pub(super) left_out: usize,
}
