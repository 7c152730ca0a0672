//! Tells whether a name in an instruction is a register or a variable, scope by scope.

use ptx_parser::ast::{Declaration, Space, Statement, StatementKind};
use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Name {
    /// With its width in bits.
    Register(u32),
    Variable(Space),
}

/// The names that one scope declares.
#[derive(Default)]
pub struct Names<'t> {
    outer: Option<&'t Names<'t>>,
    single: HashMap<&'t str, Name>,
    /// `%r<8>` and the like, with their counts.
    ranges: HashMap<&'t str, (u64, Name)>,
}

pub fn declarations<'t>(
    statements: &'t [Statement<'t>],
) -> impl Iterator<Item = &'t Declaration<'t>> {
    statements
        .iter()
        .filter_map(|statement| match &statement.kind {
            StatementKind::Declaration(declaration) => Some(&**declaration),
            _ => None,
        })
}

impl<'t> Names<'t> {
    pub fn new(
        outer: Option<&'t Names<'t>>,
        declarations: impl Iterator<Item = &'t Declaration<'t>>,
    ) -> Self {
        let mut names = Self {
            outer,
            ..Self::default()
        };
        for declaration in declarations {
            let name = match declaration.space {
                Space::Reg => Name::Register(declaration.ty.bits()),
                space => Name::Variable(space),
            };
            for variable in &declaration.variables {
                match variable.count {
                    Some(count) => _ = names.ranges.insert(&variable.name, (count, name)),
                    None => _ = names.single.insert(&variable.name, name),
                }
            }
        }
        names
    }

    pub fn find(&self, name: &str) -> Option<Name> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let in_range = |end: usize| {
            let &(count, found) = self.ranges.get(&name[..end])?;
            (name[end..].parse::<u64>().ok()? < count).then_some(found)
        };
        (self.single.get(name).copied())
            .or_else(|| (stem..name.len()).find_map(in_range))
            .or_else(|| self.outer?.find(name))
    }
}
