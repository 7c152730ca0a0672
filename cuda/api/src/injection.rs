//! Reads the rules of `--inject`, which make chosen calls fail without reaching the driver.

use crate::{FUNCTIONS, Function, Status, tables};
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use trace_options::value::{Form, Invalid, Value, split_range};

/// The remark that a call gets in place of reaching the driver.
pub const REMARK: &str = "injected by --inject: the driver was not called";

/// One `FUNCTION:ERROR[@N[-M]]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// A function's name. It stands for its later versions and per-thread variants too.
    pub function: String,
    /// What the chosen calls return.
    pub status: Status,
    /// Which calls are chosen, counting a process's from 1.
    pub calls: RangeInclusive<u64>,
}

impl Rule {
    /// Whether it counts the calls of this function.
    pub fn covers(&self, function: &Function) -> bool {
        let rest = function.name.strip_prefix(&self.function);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        let (function, rest) = (text.split_once(':')).ok_or_else(|| Invalid::Rule(text.into()))?;
        let rule = Self {
            function: function.to_owned(),
            status: status(rest.split_once('@').map_or(rest, |(error, _)| error))?,
            calls: split_range(rest, "call")?.1.unwrap_or(1..=u64::MAX),
        };
        match FUNCTIONS.iter().any(|known| rule.covers(known)) {
            true => Ok(rule),
            false => Err(Invalid::Function(rule.function)),
        }
    }
}

fn status(text: &str) -> Result<Status, Invalid> {
    let named = (tables::NAMES_cudaError_enum.0.iter())
        .find(|(_, name)| *name == text || name.strip_prefix("CUDA_ERROR_") == Some(text));
    match named.map(|(code, _)| *code as u32).or(text.parse().ok()) {
        Some(code @ 1..) => Ok(Status(code)),
        _ => Err(Invalid::Status(text.to_owned())),
    }
}

/// Reads rules that are set apart by commas.
pub fn parse(text: &str) -> Result<Vec<Rule>, Invalid> {
    text.split(',').map(str::trim).map(Rule::parse).collect()
}

/// The value of `--inject`.
pub struct Rules {
    /// The rules, in the order given.
    pub list: Vec<Rule>,
    text: String,
}

impl Value for Rules {
    const FORM: Form = Form::List("FUNCTION:ERROR[@N[-M]]");
    type Stored = String;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        let text = text.to_string_lossy().into_owned();
        parse(&text).map(|list| Self { list, text })
    }

    fn stored(&self) -> String {
        self.text.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_covers_its_variants_and_no_longer_name() {
        let rules = parse("cuMemAlloc:OUT_OF_MEMORY@3, cuInit:100").unwrap();
        let covered = FUNCTIONS.iter().filter(|known| rules[0].covers(known));
        let mut names: Vec<_> = covered.map(|known| known.name).collect();
        names.sort_unstable();
        assert_eq!(names, ["cuMemAlloc", "cuMemAlloc_v2"]);
        assert_eq!((rules[0].status.0, &rules[0].calls), (2, &(3..=3)));
        assert_eq!((rules[1].status.0, &rules[1].calls), (100, &(1..=u64::MAX)));
    }
}
