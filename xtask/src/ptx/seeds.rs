//! Writes small inputs and a dictionary for the PTX fuzzer, from the table and the grammar's test.

use crate::workspace;
use anyhow::Result;
use ptx_parser::isa::{self, Version};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

const GRAMMAR: &str = include_str!("../../../ptx_parser/tests/data/grammar.ptx");

/// Names, and modifiers and directives with their dots.
fn words(text: &str) -> impl Iterator<Item = String> {
    let in_word =
        |character: char| character.is_ascii_alphanumeric() || "_$%.:".contains(character);
    text.split(move |character| !in_word(character))
        .flat_map(|form| {
            let dotted = |(index, part)| format!("{}{part}", if index == 0 { "" } else { "." });
            form.split('.').enumerate().map(dotted)
        })
}

pub fn run() -> Result<()> {
    let folder = workspace::root().join("tests/fuzz/corpus/ptx_parser");
    fs::create_dir_all(&folder)?;
    let header = format!(".version {}\n.target sm_100a\n", Version::NEWEST);
    let examples = isa::examples();
    let by_opcode: BTreeMap<_, _> = examples
        .iter()
        .map(|line| (line.split(['.', ' ']).next(), line))
        .collect();
    let kernels = by_opcode.values().map(|line| {
        format!(
            "{header}.entry k() {{ {}\n{line};\n}}\n",
            isa::EXAMPLE_DECLARATIONS
        )
    });
    // Each line alone, in a kernel and outside one, since a short input runs many times as often.
    let lines = GRAMMAR.lines().flat_map(|line| {
        [
            format!("{header}{line}\n"),
            format!("{header}.entry k() {{\n{line}\n}}\n"),
        ]
    });
    for (number, seed) in kernels.chain(lines).chain([GRAMMAR.into()]).enumerate() {
        fs::write(folder.join(format!("seed-{number}")), seed)?;
    }

    let texts = examples.iter().map(String::as_str).chain([GRAMMAR]);
    let words: BTreeSet<_> = texts
        .flat_map(words)
        .filter(|word| (2..64).contains(&word.len()))
        .collect();
    let dictionary: String = words.iter().map(|word| format!("\"{word}\"\n")).collect();
    Ok(fs::write(folder.with_extension("dict"), dictionary)?)
}
