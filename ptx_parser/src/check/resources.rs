//! Checks what each kernel needs as a whole: its parameter space and its static shared memory.

use foldhash::{HashMap, HashSet};

use super::Checker;
use super::scope::{Symbol, Variable};
use crate::ast::{FunctionKind, Instruction, Linkage, Space, Text};
use crate::diagnostic::{Severity, quoted};
use crate::isa::Target;
use crate::limits::MAX_REACHED;

/// The most bytes of parameters, and the most from PTX 8.1 and sm_70 on.
const PARAMETER_BYTES: u64 = 4352;
const WIDE_PARAMETER_BYTES: u64 = 32764;

/// Something that can hold shared memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    /// By its index in the checker's list.
    Function(usize),
    /// A variable outside any function, by its order.
    Variable(usize),
}

/// Who declares static shared memory, and who uses whom.
#[derive(Default)]
pub(super) struct SharedMemory<'a> {
    /// The function whose body is being checked.
    pub current: Option<usize>,
    variables: HashMap<Text<'a>, usize>,
    bytes: HashMap<Holder, u64>,
    uses: HashMap<usize, HashSet<Holder>>,
}

impl<'a> SharedMemory<'a> {
    pub fn declare(&mut self, name: &Text<'a>, variable: &Variable) {
        if variable.space != Space::Shared || variable.linkage == Some(Linkage::Extern) {
            return;
        }
        let holder = self.current.map(Holder::Function).unwrap_or_else(|| {
            let next = self.variables.len();
            Holder::Variable(*self.variables.entry(name.clone()).or_insert(next))
        });
        let bytes = self.bytes.entry(holder).or_default();
        *bytes = bytes.saturating_add(variable.size);
    }

    fn add_use(&mut self, holder: Holder) {
        if let Some(current) = self.current {
            self.uses.entry(current).or_default().insert(holder);
        }
    }

    /// The bytes of a kernel and of all that it reaches, without padding. Spends `steps`.
    fn reached_from(&self, kernel: usize, steps: &mut usize) -> u64 {
        let (mut seen, mut total) = (HashSet::default(), 0u64);
        let mut waiting = vec![Holder::Function(kernel)];
        while let Some(holder) = waiting.pop().filter(|_| *steps > 0) {
            *steps -= 1;
            if seen.insert(holder) {
                total = total.saturating_add(self.bytes.get(&holder).copied().unwrap_or(0));
                if let Holder::Function(index) = holder {
                    waiting.extend(self.uses.get(&index).into_iter().flatten());
                }
            }
        }
        total
    }
}

/// Only a target for one architecture alone may take all of that architecture's shared memory.
fn shared_limit(target: Target) -> u64 {
    match (target.suffix, target.number) {
        (Some('a'), 120..130) => 99 << 10,
        (Some('a'), _) => 227 << 10,
        _ => 48 << 10,
    }
}

impl<'a> Checker<'a> {
    pub(super) fn parameters_fit(&mut self, kernel: &str, parameters: &[Variable]) {
        let bytes = parameters.iter().fold(0u64, |end, parameter| {
            let start = end.checked_next_multiple_of(parameter.align.max(1));
            start.unwrap_or(end).saturating_add(parameter.size)
        });
        let has = || format!("{} has {bytes} bytes of parameters", quoted(kernel));
        if bytes > WIDE_PARAMETER_BYTES {
            let message = format!("{}; the limit is {WIDE_PARAMETER_BYTES}", has());
            self.unknown(self.span_of(kernel), message);
        } else if bytes > PARAMETER_BYTES
            && let Some(lacking) = self.platform.lacks("8.1 70")
        {
            let message = format!("{}; more than {PARAMETER_BYTES} {lacking}", has());
            self.error(kernel, message);
        }
    }

    /// Notes the function that an instruction calls, and the module's shared variables that it names.
    #[inline]
    pub(super) fn note_uses(&mut self, instruction: &Instruction<'a>) {
        let is_call = instruction.form.starts_with("call");
        if !is_call && self.shared.variables.is_empty() {
            return;
        }
        for name in (instruction.operands.iter()).filter_map(|operand| operand.first_text()) {
            let variable = self.shared.variables.get(name).copied();
            match (is_call || variable.is_some()).then(|| self.scopes.find(name)) {
                Some(Some(&Symbol::Function(index))) => {
                    self.functions[index].is_called = true;
                    self.shared.add_use(Holder::Function(index));
                }
                Some(Some(Symbol::Variable(found))) if found.space == Space::Shared => {
                    let uses = variable.map(Holder::Variable).into_iter();
                    uses.for_each(|holder| self.shared.add_use(holder));
                }
                _ => {}
            }
        }
    }

    pub(super) fn shared_memory_fits(&mut self) {
        let Some(target) = self.platform.target else {
            return;
        };
        let (shared, limit) = (std::mem::take(&mut self.shared), shared_limit(target));
        let declared = shared.bytes.values().copied().fold(0, u64::saturating_add);
        let mut steps = if declared > limit { MAX_REACHED } else { 0 };
        // ptxas leaves this to the linker, if there has to be one.
        let is_linked = self.functions.iter().any(|callee| callee.needs_linking());
        for index in 0..self.functions.len() {
            if self.functions[index].kind == FunctionKind::Kernel
                && let bytes = shared.reached_from(index, &mut steps)
                && bytes > limit
            {
                let name = self.functions[index].name.clone();
                let message = format!(
                    "{} has {bytes} bytes of static shared memory, and `{target}` allows {limit}; \
                     ask for the rest at the launch, through an `.extern .shared` array",
                    quoted(&name)
                );
                match is_linked {
                    true => self.report(Severity::Warning, self.span_of(&name), message),
                    false => self.unknown(self.span_of(&name), message),
                }
            }
        }
    }
}
