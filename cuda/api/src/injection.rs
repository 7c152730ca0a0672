//! Reads the rules of `--inject`, which make chosen calls fail without reaching the driver.

use crate::{FUNCTIONS, Function, Status, library, tables};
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
    /// What the chosen calls return, as it was given. Only a library's own tables can tell its number.
    pub error: String,
    /// Which calls are chosen, counting a process's from 1.
    pub calls: RangeInclusive<u64>,
}

impl Rule {
    /// Whether it counts the calls of this function.
    pub fn covers(&self, function: &Function) -> bool {
        let rest = function.name.strip_prefix(&self.function);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    }

    /// Whether it names a library's function. Nothing has checked that name or its error then.
    pub fn is_for_a_library(&self) -> bool {
        (library::FAMILIES.iter()).any(|family| self.function.starts_with(family.prefix))
    }

    /// What it makes a driver's function return.
    pub fn status(&self) -> Option<Status> {
        let text = &*self.error;
        let named = (tables::NAMES_cudaError_enum.0.iter())
            .find(|(_, name)| *name == text || name.strip_prefix("CUDA_ERROR_") == Some(text));
        let code = named.map(|(code, _)| *code as u32).or(text.parse().ok());
        code.filter(|&code| code != 0).map(Status)
    }

    /// What it makes a library's function return, if it covers that and can fail it.
    pub fn status_of(&self, function: &library::Function) -> Option<Status> {
        let status = (self.covers(&function.signature)).then(|| function.status_named(&self.error));
        status?.filter(|&status| function.is_failure(status))
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        let (function, rest) = (text.split_once(':')).ok_or_else(|| Invalid::Rule(text.into()))?;
        let error = rest.split_once('@').map_or(rest, |(error, _)| error);
        let rule = Self {
            function: function.to_owned(),
            error: error.to_owned(),
            calls: split_range(rest, "call")?.1.unwrap_or(1..=u64::MAX),
        };
        match () {
            _ if rule.is_for_a_library() => Ok(rule),
            _ if rule.status().is_none() => Err(Invalid::Status(rule.error)),
            _ if FUNCTIONS.iter().any(|known| rule.covers(known)) => Ok(rule),
            _ => Err(Invalid::Function(rule.function)),
        }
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
        assert_eq!(
            (rules[0].status().unwrap().0, &rules[0].calls),
            (2, &(3..=3))
        );
        assert_eq!(
            (rules[1].status().unwrap().0, &rules[1].calls),
            (100, &(1..=u64::MAX))
        );
    }
}
