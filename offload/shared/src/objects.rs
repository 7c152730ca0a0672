//! The object list that a tracking run writes, and the oracle that is made from it. Both are blas2cuda's formats.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Real lines are under 200 bytes. A longer one than this ends the reading.
const LONGEST_LINE: u64 = 65536;

/// Only so many bad lines are named one by one.
const MOST_NAMED: usize = 20;

/// What was skipped in a file.
#[derive(Debug, thiserror::Error)]
pub enum BadLine {
    /// The file, the line's number, its start, and the form that it should have.
    #[error("{path}:{1}: bad line {2:?}; expected {3}", path = .0.display())]
    Named(PathBuf, u64, String, &'static str),
    /// The file, and how many lines are not named one by one.
    #[error("{path}: {1} more bad lines", path = .0.display())]
    More(PathBuf, usize),
}

/// What happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum EventKind {
    Allocated = b'T' as isize,
    Used = b'C' as isize,
    Freed = b'U' as isize,
}

/// A line of the object list.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Event<'a> {
    pub kind: EventKind,
    /// The allocation's number in its process.
    pub nth: u64,
    pub address: usize,
    /// The allocator, the routine or `free`.
    pub function: &'a str,
    pub size: u64,
    pub thread: u64,
    pub nanoseconds: u64,
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (nth, address, function, size) = (self.nth, self.address, self.function, self.size);
        let (letter, thread) = (char::from(self.kind as u8), self.thread);
        let time = Duration::from_nanos(self.nanoseconds);
        let (seconds, rest) = (time.as_secs(), time.subsec_nanos());
        write!(
            out,
            "{letter} #{nth} [{address:#x}] fun=[{function}] reqsize=[{size}] tid=[{thread}] time=[{seconds}s+{rest}ns] uid=[{nth}]"
        )
    }
}

/// Splits `D #12 rest`.
fn opening(line: &str) -> Option<(&str, u64, &str)> {
    let (letter, rest) = line.split_once('#')?;
    let (number, rest) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    Some((letter.trim(), number.parse().ok()?, rest))
}

impl<'a> Event<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (letter, nth, rest) = opening(line)?;
        let field = |start: &str| Some(rest.split_once(start)?.1.split_once(']')?.0);
        let (seconds, fraction) = field("time=[")?.strip_suffix("ns")?.split_once("s+")?;
        let is_word = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        Some(Self {
            kind: match letter {
                "T" => EventKind::Allocated,
                "C" => EventKind::Used,
                "U" => EventKind::Freed,
                _ => return None,
            },
            nth,
            address: usize::from_str_radix(field("[0x")?, 16).ok()?,
            function: field("fun=[").filter(is_word)?,
            size: field("reqsize=[")?.parse().ok()?,
            thread: field("tid=[")?.parse().ok()?,
            nanoseconds: (seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?)
                .checked_add(fraction.parse().ok()?)?,
        })
    }
}

/// Hands each line that is not blank to `take`, and lists those that it refuses.
fn read_lines(
    path: &Path,
    expected: &'static str,
    mut take: impl FnMut(&str) -> Option<()>,
) -> io::Result<Vec<BadLine>> {
    let mut reader = BufReader::new(File::open(path)?);
    let (mut bad_lines, mut refused, mut line) = (Vec::new(), 0, Vec::new());
    for number in 1u64.. {
        line.clear();
        match (&mut reader)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line)? as u64
        {
            0 => break,
            LONGEST_LINE => return Err(io::Error::other(format!("line {number} is too long"))),
            _ if number == 1 && line.starts_with(b"\x1f\x8b") => {
                return Err(io::Error::other("it is compressed; gunzip it first"));
            }
            _ => {}
        }
        let text = String::from_utf8_lossy(&line);
        let text = text.trim_start_matches('\u{feff}').trim();
        // A lone carriage return ends a line too, or all after it would pass for an unread tail.
        let lines = text.split('\r').map(str::trim);
        for text in lines.filter(|text| !text.is_empty() && take(text).is_none()) {
            refused += 1;
            if refused <= MOST_NAMED {
                let start = text.chars().take(80).collect();
                bad_lines.push(BadLine::Named(path.into(), number, start, expected));
            }
        }
    }
    if refused > MOST_NAMED {
        bad_lines.push(BadLine::More(path.into(), refused - MOST_NAMED));
    }
    Ok(bad_lines)
}

/// The allocations that an oracle puts on the device, and the bad lines.
pub fn read_oracle(path: &Path) -> io::Result<(BTreeSet<u64>, Vec<BadLine>)> {
    let mut on_device = BTreeSet::new();
    let bad_lines = read_lines(path, "`H #<nth>` or `D #<nth>`", |line| {
        match opening(line)? {
            ("D", nth, _) => _ = on_device.insert(nth),
            ("H", ..) => {}
            _ => return None,
        }
        Some(())
    })?;
    Ok((on_device, bad_lines))
}

/// A line of the oracle.
#[derive(Debug)]
pub struct OracleLine {
    /// Whether a BLAS call used the object.
    pub on_device: bool,
    nth: u64,
    function: String,
    size: u64,
    made: u64,
    freed: Option<u64>,
}

impl fmt::Display for OracleLine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (nth, function, size, made) = (self.nth, &self.function, self.size, self.made);
        let letter = if self.on_device { 'D' } else { 'H' };
        let freed = self.freed.map_or("None".into(), |time| time.to_string());
        write!(
            out,
            "{letter} #{nth} U{nth} fun=[{function}] reqsize=[{size}] alive=({made}, {freed})"
        )
    }
}

/// Makes the oracle from an object list, and lists the bad lines.
pub fn make_oracle(list: &Path) -> io::Result<(Vec<OracleLine>, Vec<BadLine>)> {
    let (mut oracle, mut first) = (BTreeMap::new(), None);
    let bad_lines = read_lines(list, "a T, C or U line of an object list", |line| {
        let event = Event::parse(line)?;
        let time = (event.nanoseconds).saturating_sub(*first.get_or_insert(event.nanoseconds));
        let entry = oracle.entry(event.nth).or_insert_with(|| OracleLine {
            on_device: false,
            nth: event.nth,
            function: event.function.into(),
            size: event.size,
            made: time,
            freed: None,
        });
        match event.kind {
            EventKind::Allocated => {}
            EventKind::Used => (entry.on_device, entry.size) = (true, event.size),
            EventKind::Freed => entry.freed = Some(time),
        }
        Some(())
    })?;
    Ok((oracle.into_values().collect(), bad_lines))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = "C #7 [0x7f00] fun=[dgemm_] reqsize=[4096] tid=[12] time=[3s+45ns] uid=[7]";

    #[test]
    fn an_event_is_written_as_it_was_read() {
        assert_eq!(Event::parse(LINE).unwrap().to_string(), LINE);
    }

    #[test]
    fn whatever_a_damaged_line_gives_can_be_read_again() {
        let mut state = 1u64;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 33) as usize % limit
        };
        for _ in 0..20_000 {
            let mut line: Vec<char> = LINE.chars().collect();
            for _ in 0..3 {
                let at = below(line.len());
                let piece = ["", "#", "]", "é", " ", "99999999999999999999", "-"][below(7)];
                line.splice(at..at + 1, piece.chars());
            }
            let line: String = line.into_iter().collect();
            if let Some(event) = Event::parse(&line) {
                assert_eq!(Event::parse(&event.to_string()).as_ref(), Some(&event));
            }
        }
    }
}
