//! The differential run: changes one token of a valid file, and compares our verdict with ptxas's.

use super::files::Files;
use super::judges::{Ptxas, architecture, our_errors};
use anyhow::{Result, ensure};
use std::ops::Range;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    files: Files,
    /// How many mutations to judge
    #[arg(long, default_value_t = 5000)]
    count: u32,
    /// The same seed gives the same mutations
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Leave out larger files, which ptxas is slow to compile
    #[arg(long, default_value_t = 16_000)]
    max_bytes: usize,
}

/// SplitMix64, written out so that no new version of a crate changes what a seed means.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % limit as u64) as usize
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

/// Splits text without our lexer, so that its faults cannot hide. Each modifier is a token.
fn tokens(text: &str) -> Vec<Range<usize>> {
    let is_word = |character: char| character.is_ascii_alphanumeric() || "_$%".contains(character);
    let mut found = Vec::new();
    let mut start = 0;
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let past = |from: usize, end: &str| {
            rest[from..]
                .find(end)
                .map_or(rest.len(), |at| from + at + end.len())
        };
        let (length, counts) = match first {
            _ if rest.starts_with("//") => (past(2, "\n"), false),
            _ if rest.starts_with("/*") => (past(2, "*/"), false),
            '"' => (past(1, "\""), true),
            '.' => (
                rest[1..]
                    .find(|c| !is_word(c) && c != ':')
                    .map_or(rest.len(), |at| at + 1),
                true,
            ),
            _ if is_word(first) => (rest.find(|c| !is_word(c)).unwrap_or(rest.len()), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        if counts {
            found.push(start..start + length);
        }
        start += length;
    }
    found
}

/// Modifiers, registers, numbers, other words, or punctuation.
fn kind(token: &str) -> u8 {
    match token.as_bytes()[0] {
        first @ (b'.' | b'%') => first,
        b'0'..=b'9' => b'0',
        first if first.is_ascii_alphabetic() || b"_$".contains(&first) => b'a',
        _ => b',',
    }
}

struct Seed<'a> {
    name: String,
    text: &'a str,
    architecture: String,
    tokens: Vec<Range<usize>>,
}

impl<'a> Seed<'a> {
    fn any_token(&self, random: &mut Random) -> &'a str {
        &self.text[random.pick(&self.tokens).clone()]
    }
}

/// What to put in place of `token`.
fn mutate(token: &str, own: &Seed<'_>, all: &[Seed<'_>], random: &mut Random) -> String {
    let like = |seed: &Seed<'_>, random: &mut Random| {
        let mut others = std::iter::repeat_with(|| seed.any_token(random)).take(200);
        others
            .find(|other| kind(other) == kind(token) && *other != token)
            .unwrap_or("")
            .to_owned()
    };
    match random.below(8) {
        0 => String::new(),
        1 => format!(
            "{token}{}{token}",
            if kind(token) == b'.' { "" } else { " " }
        ),
        2 => {
            let mut letters: Vec<char> = token.chars().collect();
            let at = random.below(letters.len());
            match random.below(3) {
                0 => drop(letters.remove(at)),
                1 => letters[at] = char::from(*random.pick(b"abefinsux0123468")),
                _ => letters.insert(at + 1, char::from(*random.pick(b"abefinsux0123468"))),
            }
            letters.into_iter().collect()
        }
        3 => own.any_token(random).to_owned(),
        4 => {
            let donor = random.pick(all);
            format!("{token}{}", like(donor, random))
        }
        5 => like(random.pick(all), random),
        _ => like(own, random),
    }
}

#[derive(Default)]
struct Counts {
    accepted: u32,
    false_errors: u32,
    rejected: u32,
    flagged: u32,
    same_line: u32,
    single: u32,
}

pub fn run(ptxas: &Ptxas, options: &Options) -> Result<()> {
    let files = options.files.read()?;
    let mut seeds = Vec::new();
    for file in files
        .iter()
        .filter(|file| file.text.len() <= options.max_bytes)
    {
        let architecture = architecture(&file.text);
        if ptxas.compile(&file.text, &architecture, "-O0")?.accepted {
            seeds.push(Seed {
                name: file.path.display().to_string(),
                text: &file.text,
                architecture,
                tokens: tokens(&file.text),
            });
        }
    }
    ensure!(!seeds.is_empty(), "ptxas accepts none of the files");
    let mut random = Random(options.seed);
    let mut counts = Counts::default();
    while counts.accepted + counts.rejected < options.count {
        let seed = random.pick(&seeds);
        let place = random.pick(&seed.tokens).clone();
        let (old, mut text) = (&seed.text[place.clone()], seed.text.to_owned());
        let new = mutate(old, seed, &seeds, &mut random);
        if new == old {
            continue;
        }
        text.replace_range(place.clone(), &new);
        let (theirs, ours) = (
            ptxas.compile(&text, &seed.architecture, "-O0")?,
            our_errors(&text),
        );
        let their_first = theirs.errors.first();
        let our_first = ours.first().map(|error| (error.line, &error.message));
        let same_line = our_first
            .is_some_and(|(line, _)| their_first.is_some_and(|first| first.0 == Some(line)));
        if theirs.accepted {
            counts.accepted += 1;
            counts.false_errors += u32::from(!ours.is_empty());
        } else {
            counts.rejected += 1;
            counts.flagged += u32::from(!ours.is_empty());
            counts.same_line += u32::from(same_line);
            counts.single += u32::from(ours.len() == 1);
        }
        let label = match (theirs.accepted, ours.len()) {
            (true, 0) => continue,
            (true, _) => "false error",
            (false, 0) => "missed",
            (false, _) if !same_line => "other line",
            (false, 1) => continue,
            (false, _) => "several errors",
        };
        let number = text[..place.start].matches('\n').count();
        let line = text.lines().nth(number).unwrap_or_default().trim();
        println!(
            "{label}: {}:{}: {old:?} -> {new:?} in {line:.120}\n    ptxas {their_first:?}\n    ours  {our_first:?}",
            seed.name,
            number + 1
        );
    }
    let share = |count: u32| 100.0 * f64::from(count) / f64::from(counts.rejected.max(1));
    println!(
        "{} mutations of {} files, seed {}",
        options.count,
        seeds.len(),
        options.seed
    );
    println!(
        "ptxas accepts {}; we flag {} of them",
        counts.accepted, counts.false_errors
    );
    println!(
        "ptxas rejects {}; we flag {:.1}%, {:.1}% with the first error on the same line, {:.1}% with one error only",
        counts.rejected,
        share(counts.flagged),
        share(counts.same_line),
        share(counts.single)
    );
    ensure!(
        counts.false_errors == 0
            && share(counts.flagged) >= 95.0
            && share(counts.same_line) >= 90.0,
        "missed a target: no false error, 95% flagged, 90% on the same line"
    );
    Ok(())
}
