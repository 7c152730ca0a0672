//! A verdict as lines of text.

use super::next::Audience;
use super::streams::Stalled;
use super::trouble::{Kind, Trouble};
use super::whole::Verdict;
use crate::notable::Notable;
use crate::stacks::python;
use crate::suspects::{Suspect, Suspects};
use cuda_api::text::{clipped, counted, escape};
use trace_format::DRIVER_LOG;

/// Unless all is asked for: the library kernels that are listed, and the program's own.
const SUSPECTS: usize = 12;
const OWN_SUSPECTS: usize = 40;
const OTHER_TROUBLES: usize = 8;
const RANKS: usize = 16;
/// Enough for a graph launch with its kernels and their arguments.
const EVIDENCE_LINES: usize = 70;
const LINE_CHARACTERS: usize = 400;

/// How a line stands out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    /// Something went wrong.
    Bad,
    /// It cannot be told.
    Doubtful,
    /// Nothing went wrong.
    Good,
    /// The command to try.
    Advice,
    /// Anything else.
    Plain,
}

/// One line of a verdict.
#[derive(Debug)]
pub struct Line {
    /// How it stands out.
    pub tone: Tone,
    /// Safe to print.
    pub text: String,
}

#[derive(Default)]
struct Lines(Vec<Line>);

impl Lines {
    fn add(&mut self, tone: Tone, text: impl AsRef<str>) {
        let text = escape(text.as_ref()).into_owned();
        self.0.push(Line { tone, text });
    }

    fn indent(&mut self, lines: impl IntoIterator<Item = String>) {
        (lines.into_iter()).for_each(|line| self.add(Tone::Plain, format!("    {line}")));
    }
}

/// Shortens a line of a call, and keeps a call's status and what follows a kernel's name.
fn shortened(line: &str) -> String {
    let parts = [") -> ", " in module "].into_iter().find_map(|mark| {
        let (start, rest) = line.rsplit_once(mark)?;
        Some(
            [
                &clipped(start, LINE_CHARACTERS),
                mark,
                &clipped(rest, LINE_CHARACTERS),
            ]
            .concat(),
        )
    });
    parts.unwrap_or_else(|| clipped(line, 4 * LINE_CHARACTERS))
}

fn call_lines(call: &Notable, all: bool) -> impl Iterator<Item = String> {
    (call.lines.iter()).map(move |line| if all { line.clone() } else { shortened(line) })
}

fn suspect_line(suspect: &Suspect, all: bool) -> String {
    let name = match all {
        true => suspect.demangled.clone(),
        false => clipped(&suspect.demangled, LINE_CHARACTERS),
    };
    let module = suspect.module.map(|number| format!(" in module {number}"));
    let from = if suspect.launches > 1 { "from " } else { "" };
    let launch = suspect.launch.map(|launch| format!("its launch {launch}"));
    let node = suspect
        .node
        .zip(suspect.added_by.as_ref())
        .map(|(node, call)| {
            let within = match suspect.conditional {
                true => ", inside a conditional node that cannot be followed",
                false => "",
            };
            format!("kernel {node} of a graph{within}, put there by call {call}")
        });
    let place = match (launch, node) {
        (Some(launch), Some(node)) => format!(", {from}{launch}: {node}"),
        (Some(one), None) | (None, Some(one)) => format!(", {from}{one}"),
        (None, None) => String::new(),
    };
    let python = (suspect.python.as_ref()).map(|stack| format!(", {}", python::place(stack)));
    let library = suspect.library_call.as_ref().map(|line| match all {
        true => format!(", in {line}"),
        false => format!(", in {}", clipped(line, LINE_CHARACTERS)),
    });
    format!(
        "{} x {name}{}{place}{}{}",
        suspect.launches,
        module.unwrap_or_default(),
        library.unwrap_or_default(),
        python.unwrap_or_default()
    )
}

/// What introduces [`suspect_lines`], unless the trouble's evidence says all that they would.
pub fn suspects_heading(trouble: &Trouble) -> Option<&'static str> {
    let suspects = trouble.suspects.filter(|suspects| !suspects.is_empty())?;
    let is_the_call = |one: &Suspect| Some(one.key) == trouble.call.map(|call| call.key);
    let streams = &trouble.streams;
    let are_in_evidence = !streams.is_empty()
        && streams.len() == suspects.streams.len()
        && streams.iter().all(Stalled::names_all);
    match &suspects.suspects[..] {
        _ if trouble.core.is_some_and(|core| core.fitting == 1) => None,
        _ if are_in_evidence && suspects.unnamed_suspects == 0 && !suspects.incomplete => None,
        [only] if is_the_call(only) && only.node.is_none() && suspects.unnamed_suspects == 0 => {
            None
        }
        [first, ..] if first.own.is_none() => Some(
            "Suspects, the earliest launches first, since redacted names do not tell which kernels are the program's own:",
        ),
        _ => Some("Suspects, the program's own kernels and the earliest launches first:"),
    }
}

/// How many suspects a text lists.
fn suspects_in_text(Suspects { suspects, .. }: &Suspects, audience: &Audience) -> usize {
    let own = suspects.iter().filter(|one| one.own != Some(false)).count();
    let most = own.clamp(SUSPECTS, OWN_SUSPECTS);
    // A line that counts one more kernel could as well name it.
    match audience.all || suspects.len() <= most + 1 {
        true => suspects.len(),
        false => most,
    }
}

/// A line for each of the first `most` suspects, in their order, and then for what those leave out. Not escaped.
pub fn suspect_lines(suspects: &Suspects, most: usize, audience: &Audience) -> Vec<String> {
    let named = &suspects.suspects;
    let listed = most.min(named.len());
    let mut lines: Vec<_> = (named[..listed].iter())
        .map(|one| suspect_line(one, audience.all))
        .collect();
    if let more @ 1.. = named.len() - listed {
        let command = audience.reading("why", &["--all"]);
        lines.push(format!(
            "and {}, which `{command}` lists",
            counted(more as u64, "more kernel")
        ));
    }
    if let unnamed @ 1.. = suspects.unnamed_suspects {
        lines.push(format!("{unnamed} x kernels whose names are not known"));
    }
    if suspects.incomplete {
        lines.push("and any launches that are missing from the trace".to_owned());
    }
    lines
}

impl Trouble<'_> {
    /// The lines of its call, and then its other evidence. Not escaped.
    pub fn evidence_lines(&self, all: bool) -> Vec<String> {
        let call = self.call.into_iter().flat_map(|call| call_lines(call, all));
        // The cause quotes the driver.
        let is_quoted = |line: &String| {
            let message = line.trim_start().strip_prefix(DRIVER_LOG);
            message.is_some_and(|message| self.cause.contains(message))
        };
        let most = if all { usize::MAX } else { EVIDENCE_LINES };
        let call = call.filter(|line| !is_quoted(line)).take(most);
        call.chain(self.evidence.iter().take(most).cloned())
            .collect()
    }
}

impl Verdict<'_> {
    /// A trouble's title, with its process if that needs naming. Not escaped.
    pub fn headline(&self, trouble: &Trouble) -> String {
        match self.place(trouble) {
            Some(place) => format!("{place}: {}", trouble.title),
            None => trouble.title.clone(),
        }
    }

    /// The lines on the last failure that the program got over, if there is one. Not escaped.
    pub fn survived_lines(&self, all: bool) -> Vec<String> {
        let Some(call) = self.survived else {
            return Vec::new();
        };
        let mut lines: Vec<_> = call_lines(call, all).take(EVIDENCE_LINES).collect();
        if let Some(first) = lines.first_mut() {
            first.insert_str(0, "The program got over a failed call: ");
        }
        lines
    }

    /// The whole verdict.
    pub fn lines(&self, audience: &Audience) -> Vec<Line> {
        let mut out = Lines::default();
        if self.troubles.is_empty() {
            let tone = if self.kind == Kind::Ok {
                Tone::Good
            } else {
                Tone::Doubtful
            };
            out.add(tone, &self.title);
            out.add(Tone::Plain, &self.cause);
        }
        let in_full = if audience.all {
            self.troubles.len()
        } else {
            self.troubles.len().min(1)
        };
        let (first, others) = self.troubles.split_at(in_full);
        for trouble in first {
            out.add(Tone::Bad, self.headline(trouble));
            out.add(Tone::Plain, &trouble.cause);
            out.indent(trouble.evidence_lines(audience.all));
            if let Some((heading, suspects)) = suspects_heading(trouble).zip(trouble.suspects) {
                out.add(Tone::Plain, heading);
                out.indent(suspect_lines(
                    suspects,
                    suspects_in_text(suspects, audience),
                    audience,
                ));
            }
        }
        if !self.ranks.is_empty() {
            let most = if audience.all { usize::MAX } else { RANKS };
            out.add(Tone::Plain, "The ranks, the furthest behind first:");
            out.indent(self.ranks.iter().take(most).map(|one| one.text.clone()));
            let more = self.ranks.len().saturating_sub(most);
            out.indent((more > 0).then(|| format!("and {more} more")));
        }
        if !others.is_empty() {
            let command = audience.reading("why", &["--all"]);
            out.add(Tone::Plain, format!("Also, as `{command}` explains:"));
            out.indent(
                others
                    .iter()
                    .take(OTHER_TROUBLES)
                    .map(|other| self.headline(other)),
            );
            let more = others.len().saturating_sub(OTHER_TROUBLES);
            out.indent((more > 0).then(|| format!("and {more} more")));
        }
        for note in self.survived_lines(audience.all).iter().chain(&self.notes) {
            out.add(Tone::Plain, note);
        }
        if let Some(next) = self.troubles.first().and_then(|first| first.next.as_ref()) {
            out.add(Tone::Advice, next.sentence(audience));
        }
        out.0
    }
}
