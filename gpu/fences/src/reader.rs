//! Walks the functions that a kernel can reach, and numbers their fences and accesses.

use crate::adjacent::{Step, beside_barrier};
use crate::calls::{Calls, callee, flatten, instructions};
use crate::effect::{self, Context, Effect, has};
use crate::layout::{LISTENS, PLAIN, RESULT_UNUSED, WRITES};
use crate::names::{Names, declarations};
use crate::place::Places;
use crate::sites::{Access, Fence, Hook, Instance, Uses};
use ptx_parser::ast::{
    Function, FunctionKind, Instruction, Module, Operand, Position, Span, Statement, StatementKind,
};
use ptx_parser::visit::Visit;
use std::collections::HashMap;

/// Functions that the driver provides, and that order nothing for the kernel.
const HARMLESS: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

/// How often each name stands in a function's instructions.
#[derive(Default)]
struct Counts<'t>(HashMap<&'t str, u32>);

impl<'t> Visit<'t> for Counts<'t> {
    fn operand(&mut self, operand: &'t Operand<'t>) {
        match operand {
            Operand::Name(name) => *self.0.entry(name).or_default() += 1,
            _ => operand
                .children()
                .iter()
                .for_each(|inner| self.operand(inner)),
        }
    }
}

/// The fence in a function that holds nothing else. With `-G`, `__threadfence` is one, and each
/// call of it counts as a fence of its own.
fn wrapped_fence<'t>(function: &'t Function<'t>) -> Option<&'t Instruction<'t>> {
    let is_bare = function.kind == FunctionKind::Function
        && function.returns.is_empty()
        && function
            .parameters
            .as_deref()
            .unwrap_or_default()
            .is_empty()
        && function.name.starts_with("__threadfence");
    let mut body = is_bare.then(|| instructions(function))?;
    let fence = body
        .next()
        .filter(|i| i.guard.is_none() && effect::wide_fence(i).is_some())?;
    body.all(|rest| rest.opcode() == "ret").then_some(fence)
}

pub struct Reader<'t> {
    source: &'t str,
    calls: &'t Calls<'t>,
    places: Places<'t>,
    partial_barriers: u16,
    counts: Counts<'t>,
    by_position: HashMap<(Vec<Position>, &'t str), usize>,
    pub fences: Vec<Fence>,
    pub accesses: Vec<Access>,
    pub hooks: HashMap<u32, Hook>,
    pub uses: Uses,
}

impl<'t> Reader<'t> {
    pub fn new(module: &'t Module<'t>, calls: &'t Calls<'t>) -> Self {
        let reached = calls
            .reached
            .iter()
            .filter_map(|name| calls.defined.get(name));
        let partial = (reached.flat_map(|function| instructions(function)))
            .filter_map(effect::barrier_operands)
            .filter(|operands| operands.len() > 1);
        Self {
            source: module.source,
            calls,
            places: Places::new(module),
            partial_barriers: partial
                .fold(0, |mask, operands| mask | effect::numbers(&operands[0])),
            counts: Counts::default(),
            by_position: HashMap::new(),
            fences: Vec::new(),
            accesses: Vec::new(),
            hooks: HashMap::new(),
            uses: Uses::default(),
        }
    }

    pub fn module(&mut self, module: &'t Module<'t>) {
        let outermost = Names::new(None, declarations(&module.statements));
        let mut reached = Vec::new();
        for function in module.functions() {
            let Some(body) = &function.body else { continue };
            if !self.calls.reached.contains(&*function.name) || wrapped_fence(function).is_some() {
                continue;
            }
            self.places.enter_function();
            self.counts = Counts::default();
            self.counts.statements(body);
            // A result counts as read, by the caller.
            for result in function.returns.iter().flat_map(|result| &result.variables) {
                *self.counts.0.entry(&result.name).or_default() += 1;
            }
            let formal = function
                .returns
                .iter()
                .chain(function.parameters.iter().flatten());
            self.scope(body, &Names::new(Some(&outermost), formal));
            self.find_barriers(body);
            reached.push(function);
        }
        self.uses.polls = crate::polls::find(&reached, &self.hooks);
    }

    fn scope(&mut self, statements: &'t [Statement<'t>], outer: &Names) {
        let names = Names::new(Some(outer), declarations(statements));
        for statement in statements {
            match &statement.kind {
                StatementKind::Block(inner) => self.scope(inner, &names),
                StatementKind::Loc(loc) => self.places.pass(loc),
                StatementKind::Instruction(i) => self.instruction(i, statement.span, &names),
                _ => {}
            }
        }
    }

    fn instruction(&mut self, written: &'t Instruction<'t>, span: Span, names: &Names) {
        let target = callee(written);
        let function = target.and_then(|name| self.calls.defined.get(name));
        let instruction = function.and_then(|f| wrapped_fence(f)).unwrap_or(written);
        let result = instruction
            .operands
            .first()
            .and_then(|operand| match operand {
                Operand::Name(name) => Some(&**name),
                _ => None,
            });
        let context = Context {
            names,
            is_result_unused: instruction.opcode() == "atom"
                && result.is_some_and(|name| name == "_" || self.counts.0.get(name) == Some(&1)),
            partial_barriers: self.partial_barriers,
        };
        let is_unknown = |name| self.calls.declared.contains(name) && !HARMLESS.contains(&name);
        let effect = match target.filter(|_| instruction.opcode() == "call") {
            Some(name) if function.is_none() && is_unknown(name) => Effect::UnknownTarget,
            Some(_) => Effect::Shared,
            None => effect::of(instruction, &context),
        };
        self.note_uses(instruction, &effect);

        let is_remote = instruction.opcode() == "mapa"
            || instruction.opcode() != "cvta" && has(instruction, "shared::cluster");
        let kind = match effect {
            Effect::Access { kind, .. } | Effect::Untracked(kind) => Some(kind),
            Effect::UnknownTarget => Some(WRITES),
            _ => is_remote.then_some(0),
        };
        self.accesses.extend(kind.map(|kind| Access {
            instruction: match target {
                Some(name) => format!("call {name}"),
                None => instruction.form.to_string(),
            },
            place: self.places.of(span),
            writes: kind & WRITES != 0,
            is_plain: kind & PLAIN != 0,
            may_be_reduction: kind & RESULT_UNUSED != 0,
        }));
        let mut number = self.accesses.len() as u32;
        if is_remote {
            self.uses.cluster_memory.get_or_insert(number);
        }
        match effect {
            Effect::Private => return,
            Effect::Fence(_) => {
                let opcode = Span::of(&written.form, self.source).unwrap_or(span);
                let guard = Span {
                    start: span.start,
                    end: opcode.start,
                };
                number = self.fence(instruction, Instance { span, guard }) as u32;
            }
            _ => {}
        }
        self.hooks.insert(span.start, Hook { effect, number });
    }

    fn note_uses(&mut self, instruction: &Instruction, effect: &Effect) {
        let has = |word| has(instruction, word);
        let is_ordered = matches!(effect, Effect::Fence(_))
            || ["acquire", "release", "acq_rel", "mmio"]
                .into_iter()
                .any(has);
        let is_clock = |operand: &Operand| {
            let name = operand.first_text().unwrap_or_default();
            ["%clock", "%globaltimer", "%smid", "%warpid"]
                .iter()
                .any(|c| name.starts_with(c))
        };
        let uses = &mut self.uses;
        uses.warp_barriers |= matches!(effect, Effect::WarpBarrier(_));
        uses.parameter_addresses |= instruction.opcode() == "cvta" && has("param");
        uses.system_scope |= is_ordered && has("sys");
        uses.timing |= matches!(instruction.opcode(), "atom" | "red")
            || matches!(effect, Effect::Access { kind, .. } | Effect::Signal(kind) if kind & LISTENS != 0)
            || instruction.operands.iter().any(is_clock);
    }

    fn fence(&mut self, instruction: &'t Instruction<'t>, copy: Instance) -> usize {
        let (chain, fresh) = (self.places.chain(), self.fences.len());
        let index = match chain.is_empty() {
            true => fresh,
            false => *self
                .by_position
                .entry((chain, &instruction.form))
                .or_insert(fresh),
        };
        if index == fresh {
            self.fences.push(Fence {
                instruction: instruction.form.to_string(),
                place: self.places.of(copy.span),
                is_system: has(instruction, "sys"),
                is_beside_barrier: true,
                copies: Vec::new(),
            });
        }
        self.fences[index].copies.push(copy);
        index
    }

    fn find_barriers(&mut self, body: &'t [Statement<'t>]) {
        let statements = flatten(body);
        let hook = |statement: &Statement| self.hooks.get(&statement.span.start);
        let step = |statement: &&'t Statement<'t>| {
            let instruction = match &statement.kind {
                StatementKind::Label(name) => return Step::Label(name),
                StatementKind::Instruction(instruction) => instruction,
                _ => return Step::Quiet,
            };
            let is_guarded = instruction.guard.is_some();
            let label = instruction.operands.first().and_then(Operand::first_text);
            match (
                instruction.opcode(),
                hook(statement).map(|hook| &hook.effect),
            ) {
                ("bra", _) => Step::Branch(label.unwrap_or_default(), is_guarded),
                ("brx", _) => Step::Jump,
                // Compilers move these freely, since no thread may write what they read.
                ("ld", _) if has(instruction, "nc") => Step::Quiet,
                ("ret" | "exit" | "trap", _) => Step::Busy(is_guarded),
                (_, Some(Effect::Barrier(_))) if !is_guarded => Step::Barrier,
                (
                    _,
                    None | Some(Effect::Fence(_) | Effect::Barrier(_) | Effect::WarpBarrier(_)),
                ) => Step::Quiet,
                _ => Step::Busy(true),
            }
        };
        let beside = beside_barrier(&statements.iter().map(step).collect::<Vec<_>>());
        for (statement, is_beside) in statements.iter().zip(beside) {
            if let Some(&Hook {
                effect: Effect::Fence(_),
                number,
            }) = hook(statement)
            {
                self.fences[number as usize].is_beside_barrier &= is_beside;
            }
        }
    }
}
