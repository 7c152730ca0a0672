//! Puts one process's lines together into calls with their remarks, and joins what was wrapped.

use crate::text_log::frame::{self, CallText, Found};
use crate::text_log::limits::{LINE_BYTES, NARROWEST_WRAP, REMARK_BYTES, WRAPPED_PIECES};
use crate::text_log::lines::Line;
use crate::text_log::names;
use crate::text_log::prefix::Prefix;
use regex::Regex;
use std::sync::LazyLock;

/// The remarks that say something about modules, kernels and statuses. These are known by their
/// words, where pasting has taken their indentation away.
static KNOWN_REMARK: LazyLock<Regex> = LazyLock::new(|| {
    let starts = [
        "(Saved module to|dumped as) module_",
        r"module [0-9]+: [a-z]+(, |$)",
        r"module_[0-9_]+\.ptx:[0-9]+:[0-9]+: error",
        "kernel .* in module [0-9]",
        "arguments: (0x|<)",
        "No function cu",
    ];
    Regex::new(&format!("(^| )({})", starts.join("|"))).expect("the pattern is valid")
});

/// A whole call.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub function: String,
    pub arguments: String,
    pub status: String,
    pub remarks: Vec<String>,
}

/// Some lines of a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counted {
    /// How many there are.
    pub lines: u64,
    /// The number of the first.
    pub first: u64,
}

impl Counted {
    pub(super) fn add(&mut self, lines: u64, first: u64) {
        if lines > 0 && (self.lines == 0 || first < self.first) {
            self.first = first;
        }
        self.lines += lines;
    }
}

/// A call whose status has not come yet.
struct Open {
    text: String,
    prefix: Prefix,
    is_certain: bool,
    line: u64,
    pieces: u64,
    /// Of its widest piece.
    width: usize,
}

/// What the previous line ended in.
#[derive(Clone, Copy, Default, PartialEq)]
enum Previous {
    Status,
    Remark,
    #[default]
    Other,
}

#[derive(Default)]
pub struct Entries {
    /// Only the last can still change.
    entries: Vec<Entry>,
    open: Option<Open>,
    remark_bytes: usize,
    /// The prefix of the last call, and the shortest of all.
    prefixes: Option<[Prefix; 2]>,
    previous: Previous,
    previous_width: usize,
    /// Of the lines that held a call or a part of one.
    widest: usize,
    is_wrapped: bool,
    /// The lines with no call.
    pub skipped: Counted,
    /// The lines with a part of a call whose rest is missing.
    pub broken: Counted,
}

impl Entries {
    /// Takes a line, and what [`frame::find`] found in it.
    pub fn push(&mut self, line: &Line, found: Found) {
        let (text, width) = (&*line.text, line.text.chars().count());
        let previous = std::mem::take(&mut self.previous);
        if let Some(start) = found.start() {
            self.abandon();
            self.widest = self.widest.max(width);
            self.note_prefix(Prefix::new(&text[..start]));
        }
        match found {
            Found::Call { call, .. } => self.accept(call),
            Found::Opening {
                start,
                is_certain: true,
            } => self.begin(line, start, true),
            _ if self.open.is_some() => self.extend_open(text, width),
            _ if previous == Previous::Status && self.extend_status(text) => {}
            _ if self.add_remark(text, previous) => self.previous = Previous::Remark,
            _ if previous == Previous::Remark && self.extend_remark(text) => {
                self.previous = Previous::Remark;
            }
            Found::Opening { start, .. } => self.begin(line, start, false),
            _ if frame::has_ending(text) => self.broken.add(1, line.number),
            _ => self.skipped.add(1, line.number),
        }
        self.previous_width = width;
    }

    /// The calls that no later line can change.
    pub fn take_finished(&mut self) -> impl Iterator<Item = Entry> {
        self.entries.drain(..self.entries.len().saturating_sub(1))
    }

    /// The calls that are left at the end of the log.
    pub fn take_rest(&mut self) -> Vec<Entry> {
        self.abandon();
        std::mem::take(&mut self.entries)
    }

    fn note_prefix(&mut self, prefix: Prefix) {
        let [last, shortest] = self
            .prefixes
            .get_or_insert_with(|| [prefix.clone(), prefix.clone()]);
        shortest.keep_shorter(&prefix);
        *last = prefix;
    }

    /// Also takes the calls that follow on the same line, whose ends were lost in pasting.
    fn accept(&mut self, mut call: CallText) {
        loop {
            self.entries.push(Entry {
                function: call.function.to_owned(),
                arguments: call.arguments.to_owned(),
                status: call.status.to_owned(),
                remarks: Vec::new(),
            });
            match frame::find(call.rest) {
                Found::Call { call: next, .. } => call = next,
                _ => break,
            }
        }
        self.remark_bytes = 0;
        self.previous = Previous::Status;
    }

    fn begin(&mut self, line: &Line, start: usize, is_certain: bool) {
        self.open = Some(Open {
            text: line.text[start..].to_owned(),
            prefix: Prefix::new(&line.text[..start]),
            is_certain,
            line: line.number,
            pieces: 1,
            width: line.text.chars().count(),
        });
    }

    fn abandon(&mut self) {
        if let Some(open) = self.open.take() {
            let broken = u64::from(open.is_certain || frame::has_ending(&open.text));
            self.broken.add(broken, open.line);
            self.skipped.add(open.pieces - broken, open.line + broken);
        }
    }

    /// Adds a piece of a wrapped line. Wrapping between words drops the space, and leaves room.
    fn join(&self, text: &mut String, piece: &str) {
        let is_inside_word =
            text.ends_with(char::is_alphanumeric) && piece.starts_with(char::is_alphanumeric);
        let has_room = self.previous_width + usize::from(is_inside_word) < self.widest;
        if has_room && !text.ends_with([' ', '-']) && !piece.starts_with(' ') {
            text.push(' ');
        }
        text.push_str(piece);
    }

    fn extend_open(&mut self, text: &str, width: usize) {
        let Some(mut open) = self.open.take() else {
            return;
        };
        let piece = open
            .prefix
            .strip(text)
            .unwrap_or_else(|| self.unprefixed(text));
        self.join(&mut open.text, piece);
        (open.pieces, open.width) = (open.pieces + 1, open.width.max(width));
        if let Found::Call { start: 0, call } = frame::find(&open.text) {
            (self.widest, self.is_wrapped) = (self.widest.max(open.width), true);
            self.note_prefix(open.prefix);
            return self.accept(call);
        }
        let is_hopeless = open.pieces >= WRAPPED_PIECES || open.text.len() >= LINE_BYTES;
        self.open = Some(open);
        if is_hopeless {
            self.abandon();
        }
    }

    /// A line may have been wrapped before it got its prefix, or after.
    fn unprefixed<'a>(&self, text: &'a str) -> &'a str {
        let shortest = self.prefixes.as_ref().map(|[_, shortest]| shortest);
        shortest
            .and_then(|prefix| prefix.strip(text))
            .unwrap_or(text)
    }

    fn extend_status(&mut self, text: &str) -> bool {
        let piece = self.unprefixed(text).trim_end();
        let was_full = self.previous_width + 1 >= self.widest.max(NARROWEST_WRAP);
        let Some(Entry { status, .. }) = self.entries.last_mut() else {
            return false;
        };
        let is_whole = |status: &str| {
            names::status(status).is_some() || status.ends_with("SUCCESS") || status == "UNKNOWN"
        };
        let joined = format!("{status}{piece}");
        let is_rest = names::is_in_capitals(piece)
            && piece.parse::<u64>().is_err()
            && !is_whole(status)
            && (was_full || is_whole(&joined));
        if is_rest {
            (*status, self.previous, self.is_wrapped) = (joined, Previous::Status, true);
        }
        is_rest
    }

    fn add_remark(&mut self, text: &str, previous: Previous) -> bool {
        let follows_call = previous != Previous::Other;
        let mut behind = self
            .prefixes
            .iter()
            .flatten()
            .rev()
            .filter_map(|prefix| prefix.strip(text));
        let indented =
            behind.find_map(|rest| rest.strip_prefix("    ").or(rest.strip_prefix('\t')));
        let known = || {
            let words = KNOWN_REMARK.captures(text)?.get(2)?.start();
            let (before, remark) = text.split_at(words);
            let is_bare = self.unprefixed(before).trim().is_empty();
            (before.ends_with("    ") || (follows_call && is_bare)).then_some(remark)
        };
        let remark = known().or(indented.filter(|_| follows_call));
        let remark = remark.filter(|remark| self.remark_bytes + remark.len() <= REMARK_BYTES);
        let (Some(remark), Some(entry)) = (remark, self.entries.last_mut()) else {
            return false;
        };
        self.remark_bytes += remark.len();
        entry.remarks.push(remark.to_owned());
        true
    }

    /// Only in a wrapped log, and only if the line's first word had no room on the line before.
    fn extend_remark(&mut self, text: &str) -> bool {
        let piece = self.unprefixed(text);
        let word = piece.split(' ').next().unwrap_or_default();
        let had_room = self.previous_width + 1 + word.chars().count() <= self.widest;
        if !self.is_wrapped || had_room || self.remark_bytes + piece.len() > REMARK_BYTES {
            return false;
        }
        let Some(mut entry) = self.entries.pop() else {
            return false;
        };
        if let Some(remark) = entry.remarks.last_mut() {
            self.join(remark, piece);
        }
        self.remark_bytes += piece.len();
        self.entries.push(entry);
        true
    }
}
