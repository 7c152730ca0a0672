//! Says what is wrong with an operand, without wording it until it is reported.

use std::fmt;

use crate::ast::{Operand, Space};
use crate::diagnostic::counted;
use crate::isa::pattern::Allowed;
use crate::isa::value::ValueType;

/// What is wrong with an operand.
pub(super) enum Fault<'o, 'a> {
    Undeclared(&'o str),
    Name(&'o str, String),
    Mismatch(&'o Operand<'a>, Expected),
    /// A whole message, about an operand or else the statement.
    Plain(Option<&'o Operand<'a>>, String),
}

pub(super) type Verdict<'o, 'a> = Result<(), Fault<'o, 'a>>;

/// Kept unworded, since a mismatch with one signature is no error if another fits.
pub(super) enum Expected {
    Register(ValueType, bool),
    Vector(u32),
    Constant(Allowed),
    VariableIn(Space),
    Words(&'static str),
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Expected::Register(ty, false) => ty.fmt(f),
            Expected::Register(ty, true) => write!(f, "{ty} or a wider one"),
            Expected::Vector(length) => {
                write!(f, "a vector of {}", counted(*length as usize, "element"))
            }
            Expected::Constant(allowed) => allowed.fmt(f),
            Expected::VariableIn(space) => {
                write!(f, "a register or a variable in `{}`", space.name())
            }
            Expected::Words(words) => f.write_str(words),
        }
    }
}

#[inline]
pub(super) fn ensure<'o, 'a>(
    fits: bool,
    operand: &'o Operand<'a>,
    expected: Expected,
) -> Verdict<'o, 'a> {
    if fits {
        Ok(())
    } else {
        Err(Fault::Mismatch(operand, expected))
    }
}
