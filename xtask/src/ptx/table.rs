//! Compares the instruction table with ptxas, which judges thousands of lines in one run.

use super::judges::{Ptxas, architecture, our_errors};
use super::probe::{self, FIRST_LINE, LAST_INSTRUCTION, opcode};
use anyhow::{Result, ensure};
use ptx_parser::isa::{self, Target, Version};
use std::collections::BTreeMap;

/// Each target with the newest version, and each version from 6.0 with its newest and its `a` targets.
fn platforms() -> Vec<(Version, Target)> {
    let usable = |version| {
        Target::known()
            .filter(move |(target, since)| {
                *since <= version && target.number >= 50 && target.number != 101
            })
            .map(|(target, _)| target)
    };
    let mut all: Vec<_> = usable(Version::NEWEST)
        .map(|target| (Version::NEWEST, target))
        .collect();
    for version in
        Version::known().filter(|version| (Version(6, 0)..Version::NEWEST).contains(version))
    {
        let newest = usable(version)
            .filter(|target| target.suffix.is_none())
            .last();
        let specific =
            usable(version).filter(|target| target.suffix == Some('a') && target.number != 121);
        all.extend(specific.chain(newest).map(|target| (version, target)));
    }
    all
}

pub fn run(ptxas: &Ptxas) -> Result<()> {
    let examples = isa::examples();
    let mut disagreements: BTreeMap<(bool, String, String), (u32, String)> = BTreeMap::new();
    let (mut judged, mut false_errors, mut missed) = (0, 0, 0);
    for (version, target) in platforms() {
        let has_b128 = version >= Version(8, 3) && target.number >= 70;
        // ptxas stops at a `_` where it has none.
        let has_sink = version >= Version(7, 1);
        let lines: Vec<_> = examples
            .iter()
            .map(String::as_str)
            .filter(|line| {
                (has_b128 || !line.contains(" b128")) && (has_sink || !line.contains(" _"))
            })
            .collect();
        let wide = if has_b128 { ".reg .b128 b128;" } else { "" };
        let body = [&lines[..], &[LAST_INSTRUCTION]].concat();
        let text = probe::kernel(version, target, wide, &body);
        let verdict =
            ptxas.compile(&text, &architecture(&text).replace("sm_82", "sm_86"), "-O0")?;
        let last = FIRST_LINE + lines.len() as u32;
        let theirs: BTreeMap<_, _> = verdict
            .errors
            .iter()
            .rev()
            .filter_map(|(line, message)| Some(((*line)?, message)))
            .collect();
        ensure!(
            theirs.contains_key(&last),
            "ptxas stopped early on {version} {target}: {:?}",
            verdict.errors.last()
        );
        let ours: BTreeMap<_, _> = our_errors(&text)
            .into_iter()
            .map(|error| (error.line, error.message))
            .collect();
        for (number, line) in (FIRST_LINE..).zip(lines) {
            judged += 1;
            let (is_ours, message) = match (ours.get(&number), theirs.get(&number)) {
                (Some(message), None) => (true, message.rsplit('`').nth(1).unwrap_or(message)),
                (None, Some(message)) => (false, message.as_str()),
                _ => continue,
            };
            *(if is_ours {
                &mut false_errors
            } else {
                &mut missed
            }) += 1;
            let example = || (0, format!("{version} {target} {line:.150}"));
            let reason = message.split(" .target 'sm_").next().unwrap_or(message);
            disagreements
                .entry((is_ours, opcode(line).into(), reason.into()))
                .or_insert_with(example)
                .0 += 1;
        }
    }
    for ((is_ours, _, message), (count, example)) in &disagreements {
        println!(
            "{} {count}x {example}: {message}",
            if *is_ours { "false error" } else { "missed" }
        );
    }
    println!(
        "{} instructions on {} pairs of version and target: {judged} verdicts, {false_errors} false errors, {missed} missed",
        examples.len(),
        platforms().len()
    );
    ensure!(false_errors == 0, "the table refuses what ptxas accepts");
    Ok(())
}
