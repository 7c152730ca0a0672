//! Finds what a name in an operand stands for, and words it when nothing does.

use logos::Logos;

use super::Checker;
use super::fault::{Fault, Verdict};
use super::scope::{Symbol, Variable, numbered};
use crate::ast::{Operand, Space, Span, Type};
use crate::constant::Constant;
use crate::diagnostic::{clipped, counted, quoted, suggestion};
use crate::isa::special::{SPECIALS, Special};
use crate::lexer::Kind;
use crate::limits::{MAX_QUOTED_CHARS, MAX_SUGGESTION_CANDIDATES};

/// A name with its selector applied.
#[derive(Clone, Copy)]
pub(super) enum Named<'s> {
    /// Its type, and how many lanes it has.
    Register(Type, u32),
    /// A register with a video selector such as `.b0`.
    Part(Type),
    Special(&'static Special, u32),
    Memory(&'s Variable),
    Sink,
    Other(&'s Symbol),
}

fn lane(selector: &str) -> Option<u32> {
    let index = ["x", "y", "z", "w", "r", "g", "b", "a"]
        .iter()
        .position(|known| *known == selector)?;
    Some(index as u32 % 4)
}

fn is_video_selector(selector: &str) -> bool {
    matches!(selector.as_bytes(), [b'b' | b'h', digits @ ..] if (1..=4).contains(&digits.len()) && digits.iter().all(|digit| (b'0'..=b'7').contains(digit)))
}

impl<'a> Checker<'a> {
    #[inline]
    pub(super) fn named<'o>(&self, name: &'o str) -> Result<Named<'_>, Fault<'o, 'a>> {
        match self.scopes.find(name) {
            Some(Symbol::Variable(variable)) if variable.space == Space::Reg => Ok(
                Named::Register(variable.ty, variable.vector.map_or(1, u32::from)),
            ),
            Some(Symbol::Variable(variable)) => Ok(Named::Memory(variable)),
            Some(other) => Ok(Named::Other(other)),
            None => self.named_indirectly(name),
        }
    }

    fn named_indirectly<'o>(&self, name: &'o str) -> Result<Named<'_>, Fault<'o, 'a>> {
        let Some((base, selector)) = name.split_once('.') else {
            return match SPECIALS.get(name) {
                Some(special) => match self.platform.lacks(special.needs) {
                    Some(lacking) => Err(Fault::Name(name, format!("`{name}` {lacking}"))),
                    None => Ok(Named::Special(special, if special.vector { 4 } else { 1 })),
                },
                None if name == "_" => Ok(Named::Sink),
                None => Err(Fault::Undeclared(name)),
            };
        };
        match (self.named(base)?, lane(selector)) {
            (Named::Register(ty, 2..), Some(_)) => Ok(Named::Register(ty, 1)),
            (Named::Special(special, 2..), Some(_)) => Ok(Named::Special(special, 1)),
            (Named::Register(ty, 1), None) if is_video_selector(selector) => Ok(Named::Part(ty)),
            (named @ Named::Other(Symbol::Unknown), _) => Ok(named),
            (named @ Named::Memory(variable), Some(_))
                if variable.vector.is_some() || variable.ty.is_opaque() =>
            {
                Ok(named)
            }
            (Named::Register(_, 2..) | Named::Special(_, 2..), _) => Err(Fault::Name(
                name,
                format!("expected `.x`, `.y`, `.z` or `.w` after {}", quoted(base)),
            )),
            _ => Err(Fault::Name(
                name,
                format!(
                    "{} is not a vector, so it has no {}",
                    quoted(base),
                    quoted(&name[base.len()..])
                ),
            )),
        }
    }

    pub(super) fn all_declared<'o>(&self, operand: &'o Operand<'a>) -> Verdict<'o, 'a> {
        match operand {
            Operand::Name(name) => self.named(name).map(|_| ()),
            _ => operand
                .children()
                .iter()
                .try_for_each(|inner| self.all_declared(inner)),
        }
    }

    /// The message for a name that is not in scope.
    pub(super) fn undeclared(&self, name: &str) -> String {
        let split = numbered(name);
        if let Some((prefix, _)) = split
            && let Some(count) = self.scopes.range(prefix)
        {
            let prefix = clipped(prefix);
            return match count.checked_sub(1) {
                Some(last) => format!(
                    "{} is past the end of `{prefix}<{count}>`, which declares `{prefix}0` to `{prefix}{last}`",
                    quoted(name)
                ),
                None => format!(
                    "{} is past the end of `{prefix}<0>`, which declares nothing",
                    quoted(name)
                ),
            };
        }
        let number = split.map_or(0, |(_, number)| number);
        let recent = self
            .scopes
            .recent()
            .take(MAX_SUGGESTION_CANDIDATES)
            .filter(|(known, _)| known.len() <= MAX_QUOTED_CHARS);
        let declared: Vec<_> = recent
            .map(|(known, is_range)| {
                if is_range {
                    format!("{known}{number}")
                } else {
                    known.into()
                }
            })
            .collect();
        let specials = SPECIALS
            .keys()
            .filter(|_| name.starts_with('%') && name.len() > 3);
        let near = suggestion(name, declared.iter().chain(specials).map(|known| &**known));
        format!("{} is not declared{near}", quoted(name))
    }

    /// Reports a name once in each function, since one missing declaration is one mistake.
    pub(super) fn report_undeclared(&mut self, name: &str) {
        let unranged = numbered(name)
            .map(|(prefix, _)| prefix)
            .filter(|prefix| prefix.starts_with('%') && self.scopes.range(prefix).is_none());
        if !self.reported.insert(unranged.unwrap_or(name).into()) {
            return;
        }
        let message = self.undeclared(name);
        // A newer PTX may have more special registers.
        if name.starts_with('%') && numbered(name).is_none() {
            self.unknown(self.span_of(name), message);
        } else {
            self.error(name, message);
        }
    }

    /// Takes each new name in text that did not parse as declared, so that its uses pass.
    pub(super) fn excuse_names_in(&mut self, span: Span) {
        let Some(text) = self.source.get(span.range()) else {
            return;
        };
        let mut tokens = Kind::lexer(text.as_bytes()).spanned().peekable();
        while let Some((kind, range)) = tokens.next() {
            let Some(name) = text.get(range).filter(|_| kind == Ok(Kind::Word)) else {
                continue;
            };
            let is_range = matches!(
                tokens.peek(),
                Some((Ok(Kind::Less | Kind::Integer | Kind::Greater), _))
            ) || numbered(name).is_none();
            if self.scopes.find(name).is_none() {
                self.scopes.declare(&name.into(), None, Symbol::Unknown);
            }
            if is_range && self.scopes.range(name).is_none() {
                self.scopes
                    .declare(&name.into(), Some(u64::MAX), Symbol::Unknown);
            }
        }
    }

    /// Names an operand and what it is, to follow "found".
    pub(super) fn describe(&self, operand: &Operand<'a>) -> String {
        let name = match (operand, operand.constant()) {
            (Operand::Name(name), _) => name,
            (_, Ok(Constant::Integer { value, .. })) => return format!("the integer {value}"),
            (_, Ok(_)) => return "a floating-point constant".into(),
            (Operand::Vector(items), _) => {
                return format!("a vector of {}", counted(items.len(), "element"));
            }
            (Operand::Address(_) | Operand::Unified(_), _) => {
                return "an address in brackets".into();
            }
            _ => return quoted(&operand.to_string()),
        };
        let what = match self.named(name) {
            Ok(Named::Register(ty, 1)) => format!("a `{}` register", ty.name()),
            Ok(Named::Register(ty, lanes)) => format!("a `.v{lanes}{}` register", ty.name()),
            Ok(Named::Part(_)) => "part of a register".into(),
            Ok(Named::Special(special, _)) => format!("a `{}` special register", special.ty.name()),
            Ok(Named::Memory(variable)) => format!("a variable in `{}`", variable.space.name()),
            Ok(Named::Other(Symbol::Function(_))) => "a function".into(),
            Ok(Named::Other(_)) => "a label".into(),
            _ => return quoted(name),
        };
        format!("{}, {what}", quoted(name))
    }
}
