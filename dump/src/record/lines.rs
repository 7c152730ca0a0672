//! Turns a thread's calls into the lines of `log.txt`. Most were made a moment ago too.

use crate::store::words::mix;
use cuda_api::{Call, CudaDisplay, Status, Style, text};
use trace_format::catalog::Kernel;
use trace_format::limits::WORDS;
use trace_format::record::{self, PieceKind};
use trace_format::varint::little_endian;

/// How many lines are remembered, and the longest record that one may have.
const RECENT: usize = 256;
const LONGEST_REMEMBERED: usize = 256;

/// The same for launches on the fast path, and the longest text that one may have.
const LAUNCHES: usize = 1024;
const LONGEST_LAUNCH: usize = 4096;

/// The function of a launch, and the bytes of its argument words, configuration and attributes.
pub type LaunchKey<'a> = (u16, [&'a [u8]; 3]);

/// The indented lines that follow a call's own.
#[derive(Default)]
pub struct Notes(Vec<u8>);

impl Notes {
    pub fn text(&self) -> &[u8] {
        &self.0
    }

    pub fn add(&mut self, text: &str) {
        for line in text.lines() {
            add_note(&mut self.0, |out| text::plain(out, line.as_bytes()));
        }
    }

    /// Adds what the log says under a launch.
    pub fn add_launch(&mut self, kernel: &Kernel, bytes: &[u8]) {
        add_note(&mut self.0, |line| {
            line.extend_from_slice(b"kernel ");
            text::plain(line, kernel.name.as_bytes());
            if let Some(number) = kernel.module {
                line.extend_from_slice(b" in module ");
                text::decimal(line, number);
            }
        });
        add_arguments(&mut self.0, kernel, bytes);
    }
}

fn add_arguments(out: &mut Vec<u8>, kernel: &Kernel, bytes: &[u8]) {
    let params = kernel.params.iter().flatten();
    let mut values = params
        .map_while(|param| bytes.get(param.range()))
        .peekable();
    if values.peek().is_none() {
        return;
    }
    add_note(out, |line| {
        for (index, value) in values.enumerate() {
            line.extend_from_slice(if index == 0 { b"arguments: " } else { b", " });
            if let 1 | 2 | 4 | 8 = value.len() {
                text::hex(line, little_endian(value));
            } else {
                line.push(b'<');
                text::decimal(line, value.len());
                line.extend_from_slice(b" bytes>");
            }
        }
    });
}

/// `write` must give one line, with nothing in it that misleads a terminal.
fn add_note(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.reserve(512);
    out.extend_from_slice(b"    ");
    write(out);
    out.push(b'\n');
}

/// The lines of a launch that is under way, as they are if it succeeds.
pub struct LaunchText(Vec<u8>);

impl LaunchText {
    /// `call` is the body of its beginning.
    pub fn new(call: &[u8], notes: &Notes) -> Self {
        let mut text = Vec::new();
        format(&mut text, call, record::SUCCESS);
        text.extend_from_slice(&notes.0);
        Self(text)
    }

    pub fn of_success(&self) -> &[u8] {
        &self.0
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split_inclusive(|byte| *byte == b'\n')
    }
}

#[derive(Default)]
pub struct Lines {
    /// Empty until the first line.
    recent: Vec<Line>,
    /// By the slot that remembers the query.
    queries: Vec<Vec<u8>>,
    /// Empty until the first launch on the fast path.
    launches: Vec<LaunchLines>,
    whole: Vec<u8>,
}

/// A launch's own line, and that of its kernel.
#[derive(Clone, Default)]
struct LaunchLines {
    /// Those of the function and the kernel.
    ids: (u16, u32),
    key: Vec<u8>,
    text: Vec<u8>,
}

#[derive(Clone, Default)]
struct Line {
    /// The bodies of the call and its return, as far as the text shows them.
    record: Vec<u8>,
    text: Vec<u8>,
}

impl Lines {
    /// Keeps the text of a query that is being remembered.
    pub fn keep_query(&mut self, slot: usize, call: &[u8], outcome: &[u8]) {
        self.queries.resize(record::SLOTS, Vec::new());
        self.queries[slot] = self.of(call, outcome, &Notes::default()).to_vec();
    }

    /// The text of a remembered query.
    pub fn of_query(&self, slot: usize) -> &[u8] {
        &self.queries[slot]
    }

    pub fn keep_launch(&mut self, key: LaunchKey, kernel: &Kernel, text: &LaunchText) {
        let ((function, parts), length) = (key, text.lines().take(2).map(<[u8]>::len).sum());
        if length <= LONGEST_LAUNCH {
            self.launches.resize(LAUNCHES, LaunchLines::default());
            self.launches[hash(&parts) % LAUNCHES] = LaunchLines {
                ids: (function, kernel.id),
                key: parts.concat(),
                text: text.0[..length].to_vec(),
            };
        }
    }

    /// The text for a launch with these parameter bytes, if one like it is remembered.
    #[inline(always)]
    pub fn of_launch(
        &mut self,
        key: LaunchKey,
        kernel: &Kernel,
        bytes: &[u8],
    ) -> Option<LaunchText> {
        let (function, parts) = key;
        let known = self.launches.get(hash(&parts) % LAUNCHES)?;
        // Comparing no bytes at a dangling address takes some processors over 100 ns.
        let mut parts = parts.iter().filter(|part| !part.is_empty());
        let rest = parts.try_fold(&known.key[..], |rest, part| rest.strip_prefix(*part))?;
        (known.ids == (function, kernel.id) && rest.is_empty()).then_some(())?;
        let mut text = std::mem::take(&mut self.whole);
        text.clone_from(&known.text);
        add_arguments(&mut text, kernel, bytes);
        Some(LaunchText(text))
    }

    /// Takes a text's memory for the next.
    #[inline(always)]
    pub fn give_back(&mut self, text: LaunchText) {
        self.whole = text.0;
    }

    /// The text of a launch with the status that it got, and further notes.
    pub fn amended(&mut self, text: &LaunchText, status: Status, notes: &Notes) -> &[u8] {
        let (mut lines, out) = (text.lines(), &mut self.whole);
        let own = lines.next().unwrap_or_default();
        let end = own.iter().rposition(|byte| *byte == b' ').unwrap_or(0);
        out.clear();
        out.extend(own.iter().take(end + 1));
        status.write(out, Style::TEXT);
        out.push(b'\n');
        out.extend(lines.flatten().chain(&notes.0));
        out
    }

    /// Gives back the memory of a text that took more than so many bytes.
    #[inline(always)]
    pub fn shrink(&mut self, most: usize) {
        if self.whole.capacity() > most {
            self.whole = Vec::new();
        }
    }

    /// The text for the bodies of a call and its return.
    pub fn of(&mut self, call: &[u8], outcome: &[u8], notes: &Notes) -> &[u8] {
        let shown = without_parameters(call).unwrap_or(call);
        self.whole.clear();
        if shown.len() + outcome.len() <= LONGEST_REMEMBERED {
            self.recent.resize(RECENT, Line::default());
            let Line { record, text } = &mut self.recent[hash(&[shown]) % RECENT];
            if record.strip_prefix(shown) != Some(outcome) {
                record.clear();
                text.clear();
                format(text, call, outcome);
                record.extend(shown.iter().chain(outcome));
            }
            self.whole.extend_from_slice(text);
        } else {
            format(&mut self.whole, call, outcome);
        }
        self.whole.extend_from_slice(&notes.0);
        &self.whole
    }
}

#[inline(always)]
fn hash(parts: &[&[u8]]) -> usize {
    let words = parts.iter().flat_map(|part| part.chunks(8));
    words.map(little_endian).fold(0, mix) as usize
}

/// A body that ends with a kernel's parameter bytes, without those. Only its notes show them.
fn without_parameters(call: &[u8]) -> Option<&[u8]> {
    let (_, pieces) = record::read_call(call, &mut [[0; 8]; WORDS])?;
    let last = pieces
        .last()
        .filter(|last| last.kind == PieceKind::Kernel)?;
    call.get(..call.len() - last.bytes.len())
}

fn format(out: &mut Vec<u8>, call: &[u8], outcome: &[u8]) {
    let Some(call) = Call::decode(call, Some(outcome)) else {
        return;
    };
    out.extend_from_slice(call.function.name.as_bytes());
    call.write(out, Style::TEXT);
    out.extend_from_slice(b" -> ");
    if let Some(status) = call.status {
        status.write(out, Style::TEXT);
    }
    out.push(b'\n');
}
