//! The parameters of one function or the fields of one struct, and the rules that apply to them.

use crate::header::Member;
use crate::rules::{Fact, Rule, Spec, fits};
use crate::shape::Offset;

/// The error is part of a compiler message.
pub type Result<T> = std::result::Result<T, String>;

/// The parameters or fields among which a rule finds its siblings.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub owner: &'a str,
    pub members: &'a [Member],
    pub function: bool,
}

impl Scope<'_> {
    /// The rules that are about this function or struct. Those of a function cover its variants.
    pub fn rules<'r>(&self, all: &'r [Rule]) -> Vec<&'r Rule> {
        let base = match self.function {
            true => without_variant(self.owner),
            false => self.owner,
        };
        let applies = |owner: &String| fits(owner, base) || owner == self.owner;
        all.iter()
            .filter(|rule| rule.owners.iter().any(applies))
            .collect()
    }

    pub fn offset(&self, index: usize) -> Offset {
        match self.function {
            true => Offset::Bytes(8 * index),
            false => Offset::Field {
                record: self.owner.to_owned(),
                field: self.members[index].rust_name.clone(),
            },
        }
    }

    pub fn index(&self, name: &str) -> Result<usize> {
        self.members
            .iter()
            .position(|member| member.name == name)
            .ok_or(format!("there is no sibling {name}"))
    }

    /// Whether another member may be the length of an array called `name`.
    pub fn has_count_for(&self, name: &str) -> bool {
        self.members
            .iter()
            .map(|member| member.name.as_str())
            .filter(|other| *other != name)
            .any(|other| {
                ["num*s*", "nb*", "count", "len", "*Count", "*Rank"]
                    .iter()
                    .any(|pattern| fits(pattern, other))
                    && !["ByteCount", "numChannels"].contains(&other)
            })
    }
}

fn without_variant(symbol: &str) -> &str {
    let name = symbol.trim_end_matches("_ptsz").trim_end_matches("_ptds");
    match name.rsplit_once("_v") {
        Some((base, version)) if version.parse::<u8>().is_ok() => base,
        _ => name,
    }
}

/// What the last of these rules says of a member. That rule then counts as used.
pub fn spec_of<'r>(rules: &[&'r Rule], name: &str) -> Option<&'r Spec> {
    rules.iter().rev().find_map(|rule| match &rule.fact {
        Fact::Member(member, spec) if member == name => {
            rule.used.set(true);
            Some(spec)
        }
        _ => None,
    })
}
