//! A library's descriptor or plan, as a list of facts.

use super::types;
use std::sync::Arc;

/// An argument's or an attribute's value.
#[derive(Clone)]
pub enum Fact {
    /// It was given, but the trace does not hold it.
    Unknown,
    Number(i64),
    Numbers(Arc<[i64]>),
    /// A constant's.
    Name(&'static str),
    /// As they were at the time.
    Objects(Arc<[Arc<Object>]>),
}

/// A descriptor or a plan, or the arguments of a call.
#[derive(Clone, Default)]
pub struct Object {
    /// The function that made or defined it.
    pub maker: &'static str,
    /// By the name of the argument or attribute, the newest last.
    pub facts: Vec<(&'static str, Fact)>,
    /// What the graph of operations does that it is, or comes from, and that graph's types.
    pub graph: Option<Arc<(Arc<str>, Vec<&'static str>)>>,
    pub(super) depth: u8,
}

impl Object {
    /// The newest fact under any of these names. Of an attribute's name, the end will do.
    pub fn get(&self, names: &[&str]) -> Option<&Fact> {
        let fits =
            |own: &str, name: &&str| own == *name || (name.starts_with('_') && own.ends_with(name));
        let mut facts = self.facts.iter().rev();
        facts
            .find(|(own, _)| names.iter().any(|name| fits(own, name)))
            .map(|(_, fact)| fact)
    }

    pub fn number(&self, names: &[&str]) -> Option<i64> {
        match self.numbers(names)? {
            [number] => Some(*number),
            _ => None,
        }
    }

    pub fn numbers(&self, names: &[&str]) -> Option<&[i64]> {
        match self.get(names)? {
            Fact::Number(number) => Some(std::slice::from_ref(number)),
            Fact::Numbers(numbers) => Some(numbers),
            _ => None,
        }
    }

    pub fn name(&self, names: &[&str]) -> Option<&'static str> {
        match self.get(names)? {
            Fact::Name(name) => Some(name),
            _ => None,
        }
    }

    /// The constant, or `default` if none was ever set. Gives nothing for one that is unknown.
    pub fn name_or(&self, names: &[&str], default: &'static str) -> Option<&'static str> {
        self.get(names).map_or(Some(default), |_| self.name(names))
    }

    pub fn object(&self, names: &[&str]) -> Option<&Self> {
        match self.get(names)? {
            Fact::Objects(objects) => objects.first().map(|first| &**first),
            _ => None,
        }
    }

    /// The objects that it refers to, each with the name of that fact.
    pub fn objects(&self) -> impl Iterator<Item = (&'static str, &Self)> {
        self.facts.iter().flat_map(|(name, fact)| {
            let objects = match fact {
                Fact::Objects(objects) => &objects[..],
                _ => &[],
            };
            objects.iter().map(move |object| (*name, &**object))
        })
    }

    /// The constants that name types in it, and in the objects that it refers to.
    pub fn types(&self) -> Vec<&'static str> {
        let mut found = Vec::new();
        self.add_types(&mut found);
        self.objects()
            .for_each(|(_, object)| object.add_types(&mut found));
        found.sort_unstable();
        found.dedup();
        found
    }

    fn add_types(&self, found: &mut Vec<&'static str>) {
        found.extend(self.graph.iter().flat_map(|graph| &graph.1));
        found.extend(self.facts.iter().filter_map(|(_, fact)| match fact {
            Fact::Name(name) if types::is_a_type(name) => Some(*name),
            _ => None,
        }));
    }
}
