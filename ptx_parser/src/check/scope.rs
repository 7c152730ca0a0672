//! The names that are in scope.

use foldhash::HashMap;

use crate::ast::{Linkage, Space, Text, Type};

/// What a name stands for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Symbol {
    Variable(Variable),
    /// A function or kernel, by its index in the checker's list.
    Function(usize),
    /// A `.callprototype` or `.calltargets`, with the signature if it is known.
    Callees(Option<usize>),
    Label,
    BranchTargets,
    /// A name whose declaration is wrong or missing, and has been reported. It fits anywhere.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    Input,
    Result,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Variable {
    pub space: Space,
    pub ty: Type,
    pub vector: Option<u8>,
    pub linkage: Option<Linkage>,
    pub role: Role,
    pub is_array: bool,
    /// In bytes; 0 for an array of open size.
    pub size: u64,
    pub align: u64,
}

struct Entry<'a> {
    name: Text<'a>,
    /// The `8` of `%r<8>`. A range is one entry, however large.
    count: Option<u64>,
    symbol: Symbol,
    /// The entry of an outer scope that this one hides.
    hidden: Option<usize>,
}

#[derive(Default)]
pub(super) struct Scopes<'a> {
    entries: Vec<Entry<'a>>,
    /// Where the entries of each open scope start.
    starts: Vec<usize>,
    names: HashMap<Text<'a>, usize>,
    ranges: HashMap<Text<'a>, usize>,
    /// For each depth of scope, the least number that a variable has after each prefix.
    least: Vec<HashMap<String, u64>>,
}

/// Splits `%r12` into `%r` and 12.
#[inline]
pub(super) fn numbered(name: &str) -> Option<(&str, u64)> {
    let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
    let (prefix, number) = name.split_at(name.len() - digits);
    Some((prefix, number.parse().ok()?))
}

impl<'a> Scopes<'a> {
    pub fn open(&mut self) {
        self.starts.push(self.entries.len());
    }

    pub fn is_module(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn close(&mut self) {
        self.least.truncate(self.starts.len());
        let start = self.starts.pop().unwrap_or_default();
        for entry in self.entries.drain(start..).rev() {
            let map = if entry.count.is_some() {
                &mut self.ranges
            } else {
                &mut self.names
            };
            match entry.hidden {
                Some(hidden) => map.insert(entry.name, hidden),
                None => map.remove(&*entry.name),
            };
        }
    }

    /// Declares a name or range. Returns what the same scope already had by that name.
    pub fn declare(
        &mut self,
        name: &Text<'a>,
        count: Option<u64>,
        symbol: Symbol,
    ) -> Option<Symbol> {
        let start = self.starts.last().copied().unwrap_or_default();
        let map = if count.is_some() {
            &mut self.ranges
        } else {
            &mut self.names
        };
        let hidden = map.insert(name.clone(), self.entries.len());
        let clash = hidden.filter(|&index| index >= start);
        if let Some(index) = clash {
            // One entry a scope keeps the chains of hidden entries short.
            map.insert(name.clone(), index);
            let entry = &mut self.entries[index];
            entry.count = entry.count.max(count);
            return Some(std::mem::replace(&mut entry.symbol, symbol));
        }
        let is_plain_variable = count.is_none() && matches!(symbol, Symbol::Variable(_));
        if is_plain_variable {
            self.note_number(name);
        }
        let covering = self
            .in_range(name)
            .filter(|&index| is_plain_variable && index >= start);
        self.entries.push(Entry {
            name: name.clone(),
            count,
            symbol,
            hidden,
        });
        covering.map(|index| self.entries[index].symbol)
    }

    fn note_number(&mut self, name: &str) {
        // ptxas lets a later range cover `a0` or `a01`.
        let Some((prefix, number)) =
            numbered(name).filter(|(prefix, _)| !name[prefix.len()..].starts_with('0'))
        else {
            return;
        };
        let depth = self.starts.len();
        self.least.resize_with(depth + 1, HashMap::default);
        let least = self.least[depth].entry(prefix.into()).or_insert(number);
        *least = number.min(*least);
    }

    /// The number of a variable of this scope that a new range would declare again.
    pub fn covered_by(&self, prefix: &str, count: u64) -> Option<u64> {
        let least = *self.least.get(self.starts.len())?.get(prefix)?;
        (least < count).then_some(least)
    }

    #[inline]
    fn in_range(&self, name: &str) -> Option<usize> {
        let (prefix, number) = numbered(name)?;
        let mut index = *self.ranges.get(prefix)?;
        while self.entries[index].count <= Some(number) {
            index = self.entries[index].hidden?;
        }
        Some(index)
    }

    #[inline]
    pub fn find(&self, name: &str) -> Option<&Symbol> {
        let innermost = self.in_range(name).max(self.names.get(name).copied())?;
        Some(&self.entries[innermost].symbol)
    }

    /// The size of the innermost range with this prefix.
    pub fn range(&self, prefix: &str) -> Option<u64> {
        self.entries[*self.ranges.get(prefix)?].count
    }

    /// The names in scope, latest first, each with whether it is a range's prefix.
    pub fn recent(&self) -> impl Iterator<Item = (&str, bool)> {
        self.entries
            .iter()
            .rev()
            .map(|entry| (&*entry.name, entry.count.is_some()))
    }
}
