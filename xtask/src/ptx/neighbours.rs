//! Looks for false errors one step away from each instruction of the table: with one modifier more
//! or less, or with another kind of register. ptxas takes many such forms that no manual has.

use super::judges::{Ptxas, our_errors};
use super::probe::{self, FIRST_LINE, LAST_INSTRUCTION, opcode};
use anyhow::{Result, ensure};
use ptx_parser::isa::{self, Version};
use std::collections::{BTreeMap, BTreeSet};

/// Between them, these have nearly every instruction. Each is judged on the first that has it.
const TARGETS: [&str; 4] = ["sm_90a", "sm_100a", "sm_120a", "sm_107a"];

/// The registers that examples name, and those that stand in for them.
const REGISTERS: [&str; 6] = ["p", "b8", "b16", "b32", "b64", "b128"];
const TYPED_REGISTERS: [&str; 8] = ["u16", "u32", "s32", "u64", "f16", "f16x2", "f32", "f64"];

/// A syntax error ends a run of ptxas, and the rest of its lines are read again.
const BATCH: usize = 1000;

fn kernel(target: &str, lines: &[&str]) -> String {
    let typed = TYPED_REGISTERS.map(|name| format!(".reg .{name} {name};"));
    let registers = format!(".reg .b128 b128; {}", typed.concat());
    probe::kernel(Version::NEWEST, target, &registers, lines)
}

fn index_of_line(number: u32) -> Option<usize> {
    Some(number.checked_sub(FIRST_LINE)? as usize)
}

/// The lines that we refuse, with the reason.
fn refused<'a>(target: &str, lines: &[&'a str]) -> BTreeMap<&'a str, String> {
    let errors = our_errors(&kernel(target, lines)).into_iter();
    errors
        .filter_map(|error| Some((*lines.get(index_of_line(error.line)?)?, error.message)))
        .collect()
}

/// The lines in which the front end of ptxas finds no error.
fn passed<'a>(ptxas: &Ptxas, target: &str, mut lines: &[&'a str]) -> Result<Vec<&'a str>> {
    let (mut passed, mut batch) = (Vec::new(), BATCH);
    while !lines.is_empty() {
        let these = &lines[..lines.len().min(batch)];
        let text = kernel(target, &[these, &[LAST_INSTRUCTION]].concat());
        let errors = ptxas.compile(&text, target, "-O0")?.errors.into_iter();
        let wrong: BTreeSet<_> = errors
            .filter_map(|(line, _)| index_of_line(line?))
            .collect();
        let read = match wrong.last() {
            Some(last) => these.len().min(last + 1),
            // It crashed before its first error.
            None if these.len() > 1 => {
                batch = these.len() / 2;
                continue;
            }
            None => {
                (lines, batch) = (&lines[1..], 16);
                continue;
            }
        };
        let right = (0..read).filter(|index| !wrong.contains(index));
        passed.extend(right.map(|index| these[index]));
        (lines, batch) = (&lines[read..], (4 * read).clamp(16, BATCH));
    }
    Ok(passed)
}

fn form_and_operands(line: &str) -> (&str, &str) {
    line.split_once(' ').unwrap_or((line, ""))
}

/// Each neighbour of an instruction, with the step that leads there.
fn neighbours(line: &str, modifiers: &BTreeSet<&str>) -> Vec<(String, String)> {
    let (form, operands) = form_and_operands(line);
    let mut all = Vec::new();
    for word in modifiers {
        all.push((format!("{form}.{word} {operands}"), format!("with .{word}")));
    }
    let words: Vec<_> = form.split('.').collect();
    for index in 1..words.len() {
        let form = [&words[..index], &words[index + 1..]].concat().join(".");
        all.push((
            format!("{form} {operands}"),
            format!("without .{}", words[index]),
        ));
    }
    for (index, (range, old)) in register_runs(operands).into_iter().enumerate() {
        for new in REGISTERS.iter().chain(&TYPED_REGISTERS) {
            let mut operands = operands.to_owned();
            let run = operands[range.clone()].replace(old, new);
            operands.replace_range(range.clone(), &run);
            let step = format!("{new} for {old} in place {}", index + 1);
            all.push((format!("{form} {operands}"), step));
        }
    }
    all
}

/// Where each register or vector of registers stands, and the register's name.
fn register_runs(operands: &str) -> Vec<(std::ops::Range<usize>, &str)> {
    let (mut runs, mut end) = (Vec::new(), 0);
    for word in operands.split(|c: char| !c.is_ascii_alphanumeric()) {
        let start = word.as_ptr().addr() - operands.as_ptr().addr();
        if start >= end && REGISTERS.contains(&word) {
            end = match operands[..start].ends_with('{') {
                true => start + operands[start..].find('}').unwrap_or(word.len()),
                false => start + word.len(),
            };
            runs.push((start..end, word));
        }
    }
    runs
}

/// One example for each mnemonic and list of types.
fn representatives<'a>(examples: &[&'a str]) -> Vec<&'a str> {
    let is_type = |word: &&str| word.ends_with(|c: char| c.is_ascii_digit()) && word.len() < 8;
    let mut by_kind = BTreeMap::new();
    for line in examples {
        let mut words = form_and_operands(line).0.split('.');
        let mnemonic: Vec<_> = words.by_ref().take(2).collect();
        let types = words.filter(is_type).filter(|word| !word.starts_with('m'));
        let brackets = line.matches(['[', '{']).count();
        let kind = (mnemonic, types.collect::<Vec<_>>(), brackets);
        by_kind.entry(kind).or_insert(*line);
    }
    by_kind.into_values().collect()
}

pub fn run(ptxas: &Ptxas) -> Result<()> {
    let examples = isa::examples();
    let mut left: Vec<_> = examples.iter().map(String::as_str).collect();
    let modifiers: BTreeSet<_> = (left.iter())
        .flat_map(|line| form_and_operands(line).0.split('.').skip(1))
        .filter(|word| !word.starts_with("m64n") || word.starts_with("m64n8k"))
        .collect();
    let mut found: BTreeMap<(String, String), Vec<(&str, String)>> = BTreeMap::new();
    let mut judged = 0;
    for target in TARGETS {
        let elsewhere = refused(target, &left);
        left.retain(|line| !elsewhere.contains_key(line));
        for line in representatives(&left) {
            let steps: BTreeMap<_, _> = neighbours(line, &modifiers).into_iter().collect();
            let lines: Vec<_> = steps.keys().map(String::as_str).collect();
            let lines: Vec<_> = refused(target, &lines).into_keys().collect();
            judged += lines.len();
            for other in passed(ptxas, target, &lines)? {
                let kind = (opcode(line).to_owned(), steps[other].clone());
                found.entry(kind).or_default().push((target, other.into()));
            }
        }
        left = elsewhere.into_keys().collect();
    }
    // The back end refuses some more, but takes a run for each line.
    let mut false_errors = 0;
    for ((opcode, step), lines) in &found {
        let (target, line) = &lines[0];
        if (ptxas.compile(&kernel(target, &[line]), target, "-O0")?).accepted {
            false_errors += lines.len();
            println!("{}x {opcode} {step}: {target} {line:.200}", lines.len());
        }
    }
    println!("ptxas judged {judged} instructions that we refuse: {false_errors} false errors");
    ensure!(false_errors == 0, "the table refuses what ptxas accepts");
    Ok(())
}
