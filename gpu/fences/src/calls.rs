//! Finds the functions that a kernel can reach, and those that its module cannot do without.

use ptx_parser::ast::Statement;
use ptx_parser::ast::{Function, FunctionKind, Instruction, Module, Operand, StatementKind};
use ptx_parser::visit::{Visit, walk_instruction, walk_statement};
use std::collections::{HashMap, HashSet};

/// The function or register that a `call` names.
pub fn callee<'t>(instruction: &'t Instruction) -> Option<&'t str> {
    let name = |operand: &'t Operand| match operand {
        Operand::Name(name) => Some(&**name),
        _ => None,
    };
    (instruction.opcode() == "call").then(|| instruction.operands.iter().find_map(name))?
}

/// Every statement of a body in order, without the blocks around them.
pub fn flatten<'t>(statements: &'t [Statement<'t>]) -> Vec<&'t Statement<'t>> {
    let each = |statement: &'t Statement<'t>| match &statement.kind {
        StatementKind::Block(inner) => flatten(inner),
        _ => vec![statement],
    };
    statements.iter().flat_map(each).collect()
}

pub fn instructions<'t>(function: &'t Function<'t>) -> impl Iterator<Item = &'t Instruction<'t>> {
    let body = flatten(function.body.as_deref().unwrap_or_default());
    body.into_iter()
        .filter_map(|statement| match &statement.kind {
            StatementKind::Instruction(instruction) => Some(instruction),
            _ => None,
        })
}

pub struct Calls<'t> {
    /// The functions with a body, also by their aliases.
    pub defined: HashMap<&'t str, &'t Function<'t>>,
    /// Every function, with a body or not.
    pub declared: HashSet<&'t str>,
    /// Those that can run.
    pub reached: HashSet<&'t str>,
    /// Those, and the ones that variables or they refer to.
    pub kept: HashSet<&'t str>,
    /// Whether the depth of calls is unknown.
    pub is_unbounded: bool,
}

/// The functions that some code names.
struct Mentions<'c, 't> {
    declared: &'c HashSet<&'t str>,
    called: Vec<&'t str>,
    addressed: Vec<&'t str>,
    calls_by_address: bool,
}

impl<'t> Visit<'t> for Mentions<'_, 't> {
    fn statement(&mut self, statement: &'t Statement<'t>) {
        match &statement.kind {
            StatementKind::CallTargets(list) => {
                self.addressed
                    .extend(list.targets.iter().map(|target| &*target.name));
            }
            StatementKind::Section(..) => {}
            _ => walk_statement(self, statement),
        }
    }

    fn instruction(&mut self, instruction: &'t Instruction<'t>) {
        match callee(instruction) {
            Some(name) if self.declared.contains(name) => self.called.push(name),
            Some(_) => self.calls_by_address = true,
            None => walk_instruction(self, instruction),
        }
    }

    fn operand(&mut self, operand: &'t Operand<'t>) {
        match operand {
            Operand::Name(name) if self.declared.contains(&**name) => self.addressed.push(name),
            _ => operand
                .children()
                .iter()
                .for_each(|inner| self.operand(inner)),
        }
    }
}

impl<'t> Calls<'t> {
    pub fn new(module: &'t Module<'t>, kernel: &'t str) -> Self {
        let declared: HashSet<_> = module.functions().map(|f| &*f.name).collect();
        let mut defined: HashMap<_, _> = (module
            .functions()
            .filter(|f| f.body.is_some())
            .map(|f| (&*f.name, f)))
        .collect();
        let mentions = |statement: &'t Statement<'t>| {
            let mut mentions = Mentions {
                declared: &declared,
                called: Vec::new(),
                addressed: Vec::new(),
                calls_by_address: false,
            };
            mentions.statement(statement);
            mentions
        };
        let (mut by_function, mut in_variables) = (HashMap::new(), Vec::new());
        for statement in &module.statements {
            let mut found = mentions(statement);
            match &statement.kind {
                StatementKind::Function(f) if f.body.is_some() => {
                    by_function.insert(&*f.name, found);
                }
                StatementKind::Alias(alias, existing) => {
                    defined.extend(defined.get(&**existing).map(|&f| (&**alias, f)));
                    found.called.push(existing);
                    by_function.insert(alias, found);
                }
                _ => in_variables.extend(found.addressed),
            }
        }
        let closure = |mut pending: Vec<&'t str>, with_addressed: bool| {
            let mut found = HashSet::new();
            while let Some(name) = pending.pop() {
                if let (true, Some(mentions)) = (found.insert(name), by_function.get(name)) {
                    pending.extend(&mentions.called);
                    pending.extend(mentions.addressed.iter().filter(|_| with_addressed));
                }
            }
            found
        };

        let mut reached = closure(vec![kernel], false);
        let of_reached = || {
            reached
                .iter()
                .filter_map(|name| Some((name, by_function.get(name)?)))
        };
        let calls_by_address = of_reached().any(|(_, found)| found.calls_by_address);
        let is_unbounded = calls_by_address
            || of_reached()
                .any(|(name, found)| closure(found.called.clone(), false).contains(name));
        if calls_by_address {
            let addressed = by_function.values().flat_map(|found| &found.addressed);
            let is_callable = |name: &&str| {
                defined
                    .get(name)
                    .is_none_or(|f| f.kind == FunctionKind::Function)
            };
            let targets = addressed.chain(&in_variables).copied().filter(is_callable);
            reached = closure(targets.chain([kernel]).collect(), false);
        }
        let kept = closure(reached.iter().copied().chain(in_variables).collect(), true);
        Self {
            defined,
            declared,
            reached,
            kept,
            is_unbounded,
        }
    }
}
