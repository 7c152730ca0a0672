//! Understands what launchers, loggers and people put before each line.

use crate::text_log::limits::PREFIX_BYTES;
use regex::Regex;
use std::collections::HashSet;
use std::sync::LazyLock;

/// What stood before a call, as a pattern for the other lines: its numbers and its padding may vary.
#[derive(Clone, Default)]
pub struct Prefix {
    text: String,
    /// The blanks after the text.
    gap: usize,
}

impl Prefix {
    pub fn new(before_call: &str) -> Self {
        let text = before_call.trim_end();
        Self {
            gap: before_call.len() - text.len(),
            text: if text.len() <= PREFIX_BYTES {
                text.to_owned()
            } else {
                String::new()
            },
        }
    }

    /// Becomes the other if that is shorter, and so has no progress bar or nested call's indentation.
    pub fn keep_shorter(&mut self, other: &Self) {
        if self.after_text(&other.text) == Some("") {
            self.gap = self.gap.min(other.gap);
        } else if other.text.len() < self.text.len() {
            self.clone_from(other);
        }
    }

    /// The rest of a line that starts with this prefix.
    pub fn strip<'a>(&self, line: &'a str) -> Option<&'a str> {
        let (gap, rest) = self.after_text(line)?.split_at_checked(self.gap)?;
        gap.trim().is_empty().then_some(rest)
    }

    fn after_text<'a>(&self, mut line: &'a str) -> Option<&'a str> {
        let is_digit = |letter: char| letter.is_ascii_digit();
        let mut pattern = self.text.trim_start();
        while let Some(letter) = pattern.chars().next() {
            line = line.trim_start();
            if is_digit(letter) {
                line = line.strip_prefix(is_digit)?.trim_start_matches(is_digit);
                pattern = pattern.trim_start_matches(is_digit).trim_start();
            } else {
                line = line.strip_prefix(letter)?;
                pattern = pattern[letter.len_utf8()..].trim_start();
            }
        }
        Some(line)
    }
}

/// The process that a prefix names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub rank: Option<u32>,
    /// A container's name or a process id. Safe in a file name.
    pub other: Option<String>,
}

fn pattern(alternatives: &[&str]) -> Regex {
    Regex::new(&format!("(?-u:{})", alternatives.join("|"))).expect("the pattern is valid")
}

/// The first group that took part in a match.
fn captured<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    let groups = pattern.captures(text)?;
    Some(groups.iter().skip(1).flatten().next()?.as_str())
}

/// PyTorch, torchrun's `--tee`, Open MPI's `--tag-output`.
static RANK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"\[(?i:rank|default)[ _:=]?(\d+)(?:/\d+)?\]",
        r"\[\d+,(\d+)\]<std",
    ])
});
/// Slurm's `--label` and MPICH's `-prepend-rank`, or else the numbers of lines.
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(&[r"^ *(\d{1,5}): ", r"^\[(\d{1,5})\] "]));
/// Docker Compose, Ray and vLLM, syslog, `kubectl logs --prefix`.
static OTHER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"^([a-zA-Z][\w.-]{0,60}[-_]\d{1,3}) +\| ",
        r"\bpid[= ](\d+)[,)\]]",
        r" [\w.-]+\[(\d+)\]: ",
        r"^\[pod/([\w.-]{1,60})/",
    ])
});

/// Reads the origins of a log's lines.
pub struct Origins {
    numbers_are_ranks: bool,
}

impl Origins {
    /// A bare number is a rank if it comes twice in the first lines, as a line's number never does.
    pub fn judged_by<'a>(first_lines: impl Iterator<Item = &'a str>) -> Self {
        let (mut seen, mut numbers) = (
            HashSet::new(),
            first_lines.filter_map(|line| captured(&NUMBER, line)),
        );
        let numbers_are_ranks = numbers.any(|number| !seen.insert(number));
        Self { numbers_are_ranks }
    }

    /// Gives nothing if the text names no process.
    pub fn of(&self, prefix: &str) -> Option<Origin> {
        let prefix = Some(prefix).filter(|prefix| !prefix.is_empty())?;
        let number = || captured(&NUMBER, prefix).filter(|_| self.numbers_are_ranks);
        let rank = captured(&RANK, prefix).or_else(number);
        let origin = Origin {
            rank: rank.and_then(|rank| rank.parse().ok()),
            other: captured(&OTHER, prefix).map(str::to_owned),
        };
        (origin != Origin::default()).then_some(origin)
    }
}
