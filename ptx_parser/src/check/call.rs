//! Checks calls against signatures, and the lists of targets that calls and branches use.

use super::Checker;
use super::fault::{Fault, Verdict};
use super::name::Named;
use super::scope::{Symbol, Variable};
use crate::ast::{FunctionKind, Operand, Space, Targets};
use crate::diagnostic::{counted, quoted};
use crate::isa::value::ValueType;

fn take_list<'o, 'a>(operands: &mut &'o [Operand<'a>]) -> &'o [Operand<'a>] {
    match *operands {
        [Operand::List(items), rest @ ..] => {
            *operands = rest;
            items
        }
        _ => &[],
    }
}

impl<'a> Checker<'a> {
    /// `call (results), callee, (arguments), prototype`, where all but the callee is optional.
    pub(super) fn call<'o>(&self, mut operands: &'o [Operand<'a>]) -> Verdict<'o, 'a> {
        let results = take_list(&mut operands);
        let [callee @ Operand::Name(name), rest @ ..] = operands else {
            return Err(Fault::Plain(
                operands.first(),
                "expected the function to call".into(),
            ));
        };
        let mut rest = rest;
        let arguments = take_list(&mut rest);
        let refuse = |operand, message: &str| Err(Fault::Plain(Some(operand), message.into()));
        let signature = match (self.named(name)?, rest) {
            (Named::Other(Symbol::Unknown), _) => None,
            (Named::Other(&Symbol::Function(index)), [])
                if self.functions[index].kind == FunctionKind::Kernel =>
            {
                return refuse(callee, "a kernel cannot be called; expected a `.func`");
            }
            (Named::Other(&Symbol::Function(index)), []) => Some(index),
            (Named::Register(..), []) => {
                return refuse(
                    callee,
                    "a call through a register needs a `.callprototype` or `.calltargets` as its last operand",
                );
            }
            (Named::Register(..), [last @ Operand::Name(name)]) => match self.named(name)? {
                Named::Other(&Symbol::Callees(signature)) => signature,
                Named::Other(Symbol::Unknown) | Named::Memory(_) => None,
                _ => {
                    return refuse(
                        last,
                        "expected a `.callprototype`, `.calltargets` or table of functions",
                    );
                }
            },
            (Named::Other(Symbol::Function(_)) | Named::Register(..), [.., extra]) => {
                return refuse(
                    extra,
                    "expected the arguments in parentheses, then the end of the call",
                );
            }
            _ => {
                return refuse(
                    callee,
                    "expected a function, or a register that holds its address",
                );
            }
        };
        let Some(signature) = signature.map(|index| &self.functions[index]) else {
            return results
                .iter()
                .chain(arguments)
                .try_for_each(|operand| self.all_declared(operand));
        };
        for (given, formal, noun) in [
            (results, &signature.returns, "result"),
            (arguments, &signature.parameters, "argument"),
        ] {
            // A last array of open size takes any number of bytes, or none.
            let may_omit =
                formal.last().is_some_and(|last| last.size == 0) && given.len() + 1 == formal.len();
            if given.len() != formal.len() && !may_omit {
                return refuse(
                    callee,
                    &format!(
                        "{} has {}, but the call has {}",
                        quoted(&signature.name),
                        counted(formal.len(), noun),
                        given.len()
                    ),
                );
            }
            given
                .iter()
                .zip(formal)
                .try_for_each(|(given, formal)| self.argument(given, formal))?;
        }
        Ok(())
    }

    fn argument<'o>(&self, given: &'o Operand<'a>, formal: &Variable) -> Verdict<'o, 'a> {
        let Operand::Name(name) = given else {
            return self.all_declared(given);
        };
        let wanted = ValueType::of_register(formal.ty);
        let fits = match self.named(name)? {
            Named::Register(ty, lanes) => {
                !formal.is_array
                    && wanted.takes_class(ValueType::of_register(ty).class)
                    && u64::from(ty.bits().div_ceil(8) * lanes) == formal.size
            }
            Named::Memory(held) if held.space == Space::Param => {
                if held.align != formal.align && held.is_array && formal.is_array && formal.size > 0
                {
                    let message = format!(
                        "expected an alignment of {}, but {} has {}",
                        formal.align,
                        quoted(name),
                        held.align
                    );
                    return Err(Fault::Plain(Some(given), message));
                }
                wanted.takes_class(ValueType::of_register(held.ty).class)
                    && (held.size == formal.size || formal.size == 0)
            }
            Named::Memory(_) | Named::Other(Symbol::Label) => false,
            _ => true,
        };
        if fits {
            return Ok(());
        }
        let message = format!(
            "expected {} of `{}` in a register or `.param`, found {}",
            counted(formal.size as usize, "byte"),
            formal.ty.name(),
            self.describe(given)
        );
        Err(Fault::Plain(Some(given), message))
    }

    pub(super) fn call_targets(&mut self, list: &Targets<'a>) {
        let signature = list.targets.iter().fold(None, |first, target| {
            first.or(self.function_named(&target.name))
        });
        self.declare(&list.name, None, Symbol::Callees(signature));
    }

    pub(super) fn branch_targets(&mut self, list: &Targets<'a>) {
        for target in &list.targets {
            let last = target
                .count
                .map(|count| format!("{}{}", target.name, count.saturating_sub(1)));
            let name = last.as_deref().unwrap_or(&target.name);
            match self.scopes.find(name) {
                Some(Symbol::Label | Symbol::Unknown) => {}
                Some(_) => self.error(name, format!("{} is not a label", quoted(name))),
                None => self.report_undeclared(name),
            }
        }
        self.declare(&list.name, None, Symbol::BranchTargets);
    }
}
