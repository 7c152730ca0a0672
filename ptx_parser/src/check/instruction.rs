//! Checks an instruction against each signature that the table has for its form.

use std::rc::Rc;

use super::Checker;
use super::fault::{Fault, Verdict};
use super::name::Named;
use super::scope::{Role, Symbol};
use crate::ast::{Instruction, Operand, Space, Type};
use crate::diagnostic::{Severity, one_of, quoted};
use crate::isa::form::{Signature, resolve};
use crate::isa::pattern::{Length, Pattern, Window};
use crate::limits::MAX_CACHED_FORMS;

impl<'a> Checker<'a> {
    pub(super) fn instruction(&mut self, instruction: &Instruction<'a>) {
        let form = &instruction.form;
        if let Some(guard) = &instruction.guard
            && let Err(fault) = self.guard(guard)
        {
            self.report_fault(instruction, 0, fault);
        }
        let resolved = match self.forms.get(&**form) {
            Some(resolved) => Rc::clone(resolved),
            None => {
                let resolved = Rc::new(resolve(form, self.platform));
                if self.forms.len() < MAX_CACHED_FORMS {
                    self.forms.insert(form.clone(), Rc::clone(&resolved));
                }
                resolved
            }
        };
        match &*resolved {
            Ok(signatures) => self.operands(instruction, signatures),
            Err(refusal) => self.unknown(
                self.span_of(&form[refusal.part.clone()]),
                refusal.message.clone(),
            ),
        }
    }

    fn guard<'o>(&self, guard: &'o Operand<'a>) -> Verdict<'o, 'a> {
        let name = guard.children().first().unwrap_or(guard);
        match self.named(name.first_text().unwrap_or_default())? {
            Named::Register(Type::Pred, _) | Named::Other(Symbol::Unknown) => Ok(()),
            Named::Special(special, _) if special.ty == Type::Pred => Ok(()),
            _ => Err(Fault::Plain(
                Some(name),
                format!(
                    "expected a predicate after `@`, found {}",
                    self.describe(name)
                ),
            )),
        }
    }

    fn operands(&mut self, instruction: &Instruction<'a>, signatures: &[Signature]) {
        let given = &instruction.operands;
        // The fault of the signature that comes nearest, with its rank.
        let mut nearest: Option<((usize, usize), Fault<'_, 'a>)> = None;
        for signature in signatures {
            let verdict = match &signature.operands[..] {
                [Pattern::Call] => self.call(given).map_err(|fault| (0, fault)),
                patterns if patterns.len() != given.len() => continue,
                patterns => (given.iter().zip(patterns).enumerate()).try_for_each(
                    |(index, (operand, pattern))| {
                        self.operand(operand, pattern)
                            .map_err(|fault| (index, fault))
                    },
                ),
            };
            let Err((index, fault)) = verdict else {
                if let Some(idle) = &signature.idle {
                    self.report(
                        Severity::Warning,
                        self.span_of(&instruction.form),
                        idle.clone(),
                    );
                }
                return match &signature.lacking {
                    Some(lacking) if self.platform.is_newer_than_table() => {
                        self.unknown(self.span_of(&instruction.form), lacking.clone())
                    }
                    Some(lacking) => self.error(&instruction.form, lacking.clone()),
                    None => self.memory_access(instruction, &signature.operands),
                };
            };
            let alike = given
                .iter()
                .zip(&signature.operands)
                .filter(|(operand, pattern)| looks_like(operand, pattern))
                .count();
            if nearest
                .as_ref()
                .is_none_or(|(rank, _)| *rank < (alike, index))
            {
                nearest = Some(((alike, index), fault));
            }
        }
        match nearest {
            Some(((_, index), fault)) => self.report_fault(instruction, index, fault),
            None => self.report_count(instruction, signatures),
        }
    }

    /// The rules of loads and stores that depend on more than the operand's kind.
    fn memory_access(&mut self, instruction: &Instruction<'a>, patterns: &[Pattern]) {
        let (address, window, barred, complaint) = match (&instruction.operands[..], patterns) {
            ([address, _], [Pattern::Address(window), _]) => (
                address,
                *window,
                Role::Input,
                "is an input, so it cannot be written",
            ),
            ([_, address, ..], [_, Pattern::Address(window), ..]) => (
                address,
                *window,
                Role::Result,
                "is a result, so it cannot be read",
            ),
            _ => return,
        };
        let name = address.first_text().unwrap_or_default();
        let Some(Symbol::Variable(variable)) = self.scopes.find(name) else {
            return;
        };
        match (window, variable.space) {
            (Window::In(Space::Param), Space::Param) if variable.role == barred => {
                self.error(name, format!("{} {complaint}", quoted(name)))
            }
            (Window::Generic | Window::In(Space::Global), Space::Reg)
                if self.wide_addresses
                    && variable.ty.bits() < 64
                    && matches!(instruction.opcode(), "ld" | "st" | "atom" | "red") =>
            {
                let message = format!(
                    "{} is too narrow for an address under `.address_size 64`; recent versions of ptxas refuse this",
                    quoted(name)
                );
                self.report(Severity::Warning, self.span_of(name), message);
            }
            _ => {}
        }
    }

    fn report_count(&mut self, instruction: &Instruction<'a>, signatures: &[Signature]) {
        let usable = signatures
            .iter()
            .filter(|signature| signature.lacking.is_none() || signatures[0].lacking.is_some());
        let mut counts: Vec<_> = usable.map(|signature| signature.operands.len()).collect();
        counts.sort_unstable();
        counts.dedup();
        let plural = if counts == [1] { "" } else { "s" };
        let counts: Vec<_> = counts.iter().map(usize::to_string).collect();
        let message = format!(
            "{} takes {} operand{plural}, found {}",
            quoted(&instruction.form),
            one_of(&counts),
            instruction.operands.len()
        );
        self.unknown(self.span, message);
    }

    fn report_fault(&mut self, instruction: &Instruction<'a>, index: usize, fault: Fault<'_, 'a>) {
        match fault {
            Fault::Undeclared(name) => self.report_undeclared(name),
            Fault::Name(name, message) => self.error(name, message),
            Fault::Plain(operand, message) => {
                let span = operand.map_or(self.span, |operand| self.span_of_operand(operand));
                self.report(Severity::Error, span, message);
            }
            Fault::Mismatch(operand, expected) => {
                if let Err(Fault::Undeclared(name)) = self.all_declared(operand) {
                    return self.report_undeclared(name);
                }
                let message = format!(
                    "operand {} of {}: expected {expected}, found {}",
                    index + 1,
                    quoted(&instruction.form),
                    self.describe(operand)
                );
                self.report(Severity::Error, self.span_of_operand(operand), message);
            }
        }
    }
}

/// Whether an operand has the brackets that a pattern wants, which tells which one was meant.
fn looks_like(operand: &Operand<'_>, pattern: &Pattern) -> bool {
    match (operand, pattern) {
        (Operand::Vector(items), Pattern::Value(value)) => {
            value.length == Length::Exactly(items.len() as u32)
        }
        (Operand::Address(_), _) => matches!(pattern, Pattern::Address(_) | Pattern::Tuple(_)),
        (_, Pattern::Value(value)) => !matches!(value.length, Length::Exactly(_)),
        _ => !matches!(pattern, Pattern::Address(_) | Pattern::Tuple(_)),
    }
}
