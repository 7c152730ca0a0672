//! Checks one operand against what the table allows in its place.

use super::Checker;
use super::fault::{Expected, Fault, Verdict, ensure};
use super::name::Named;
use super::scope::Symbol;
use crate::ast::{Operand, Space, Type};
use crate::constant::Constant;
use crate::diagnostic::counted;
use crate::isa::pattern::Pattern;

pub(super) fn constant<'o, 'a>(operand: &'o Operand<'a>) -> Result<Constant, Fault<'o, 'a>> {
    operand
        .constant()
        .map_err(|reason| Fault::Plain(Some(operand), reason.into()))
}

pub(super) fn is_constant(operand: &Operand<'_>) -> bool {
    match operand {
        Operand::Number(_) => true,
        Operand::Unary(..) | Operand::Binary(..) | Operand::Conditional(_) => {
            operand.children().iter().all(is_constant)
        }
        Operand::List(items) => matches!(&**items, [only] if is_constant(only)),
        _ => false,
    }
}

impl<'a> Checker<'a> {
    #[inline]
    pub(super) fn operand<'o>(
        &self,
        operand: &'o Operand<'a>,
        pattern: &Pattern,
    ) -> Verdict<'o, 'a> {
        let named = || match operand {
            Operand::Name(name) => self.named(name).map(Some),
            _ => Ok(None),
        };
        let (fits, words) = match pattern {
            Pattern::Value(value) => return self.value(operand, value),
            Pattern::Address(window) => return self.address(operand, *window),
            Pattern::Tuple(lists) => return self.tuple(operand, lists),
            Pattern::Any | Pattern::Call => return self.all_declared(operand),
            Pattern::Pointer(window) => return self.pointer(operand, *window),
            Pattern::Constant(allowed) => {
                let fits = operand
                    .integer()
                    .is_some_and(|value| allowed.contains(value));
                return if fits {
                    Ok(())
                } else {
                    Err(Fault::Mismatch(
                        operand,
                        Expected::Constant(allowed.clone()),
                    ))
                };
            }
            _ if matches!(named()?, Some(Named::Other(Symbol::Unknown))) => return Ok(()),
            Pattern::Label => (
                matches!(named()?, Some(Named::Other(Symbol::Label))),
                "a label",
            ),
            Pattern::Targets => (
                matches!(named()?, Some(Named::Other(Symbol::BranchTargets))),
                "the label of a `.branchtargets` list",
            ),
            Pattern::Sink => (matches!(named()?, Some(Named::Sink)), "`_`"),
            Pattern::Handle => {
                let fits = match named()? {
                    Some(Named::Register(ty, 1)) => matches!(
                        ty,
                        Type::B64 | Type::U64 | Type::S64 | Type::B32 | Type::U32
                    ),
                    Some(Named::Memory(variable)) => {
                        variable.ty.is_opaque() || variable.space == Space::Tex
                    }
                    _ => false,
                };
                (fits, "a texture, sampler or surface, or a 64-bit register")
            }
        };
        ensure(fits, operand, Expected::Words(words))
    }

    fn tuple<'o>(&self, operand: &'o Operand<'a>, lists: &[Vec<Pattern>]) -> Verdict<'o, 'a> {
        let Operand::Address(parts) = operand else {
            return ensure(false, operand, Expected::Words("a list in brackets"));
        };
        match lists.iter().find(|list| list.len() == parts.len()) {
            Some(list) => parts
                .iter()
                .zip(list)
                .try_for_each(|(part, pattern)| self.operand(part, pattern)),
            None if lists.is_empty() => self.all_declared(operand),
            None => Err(Fault::Plain(
                Some(operand),
                format!(
                    "expected {} in these brackets, found {}",
                    counted(lists[lists.len() - 1].len(), "part"),
                    parts.len()
                ),
            )),
        }
    }
}
