//! Finds what is wrong in statements that parse.

mod address;
mod call;
mod debug;
mod declaration;
mod fault;
mod function;
mod header;
mod instruction;
mod name;
mod operand;
mod resources;
mod scope;
mod value;

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use self::scope::{Scopes, Symbol};
use crate::Machine;
use crate::ast::{Operand, Span, Statement, StatementKind, Text};
use crate::diagnostic::{Diagnostic, Severity, quoted};
use crate::isa::Platform;
use crate::isa::form::{Refusal, Signature};
use crate::limits::MAX_EXCERPT_BYTES;

/// Checks the top-level statements of one module, in order.
#[derive(Default)]
pub(crate) struct Checker<'a> {
    source: &'a str,
    diagnostics: Vec<Diagnostic>,
    platform: Platform,
    machine: Machine,
    stage: header::Stage,
    /// Which diagnostic says that the target is too new, while nothing has followed the header.
    early_target: Option<usize>,
    independent_textures: bool,
    wide_addresses: bool,
    scopes: Scopes<'a>,
    functions: Vec<function::Callee<'a>>,
    /// Each form is looked up in the table once.
    forms: HashMap<Text<'a>, Rc<Result<Vec<Signature>, Refusal>>>,
    /// The undeclared names already reported in this function.
    reported: HashSet<String>,
    /// The statement being checked.
    span: Span,
    shared: resources::SharedMemory<'a>,
    debug: debug::DebugInfo<'a>,
}

impl<'a> Checker<'a> {
    pub fn new(source: &'a str, machine: Machine) -> Self {
        Checker {
            source,
            machine,
            ..Checker::default()
        }
    }

    pub fn module_statement(&mut self, statement: &Statement<'a>) {
        self.span = statement.span;
        self.header(&statement.kind);
        self.statement(statement);
    }

    /// Adds the parser's errors to ours, and gives each its source line.
    pub fn finish(mut self, text: &[u8], syntax_errors: Vec<Diagnostic>) -> Vec<Diagnostic> {
        if syntax_errors.is_empty() {
            self.header_is_complete();
            self.comments_are_ascii(text);
            self.shared_memory_fits();
            self.declared_functions_are_defined();
        }
        self.drop_fragments(&syntax_errors);
        self.diagnostics.extend(syntax_errors);
        self.debug.add_origins(&mut self.diagnostics);
        crate::diagnostic::locate(self.source, &mut self.diagnostics);
        self.diagnostics
    }

    /// Anywhere else such a character is a syntax error, so the first one is in a comment.
    fn comments_are_ascii(&mut self, text: &[u8]) {
        let mut read = text.iter().take_while(|byte| **byte != 0);
        if !text.is_ascii()
            && let Some(start) = read.position(|byte| !byte.is_ascii())
            && let Some(character) = self
                .source
                .get(start..)
                .and_then(|rest| rest.chars().next())
        {
            let span = Span {
                start: start as u32,
                end: (start + character.len_utf8()) as u32,
            };
            let message =
                "non-ASCII text in a comment, which ptxas and drivers up to CUDA 13.0 refuse";
            let is_refused = self.machine.driver.is_some_and(|driver| driver < 13010);
            let severity = if is_refused {
                Severity::Error
            } else {
                Severity::Warning
            };
            self.report(severity, span, message.into());
        }
    }

    /// A stray or missing `;` leaves part of a statement, whose faults only repeat the syntax error.
    fn drop_fragments(&mut self, syntax_errors: &[Diagnostic]) {
        self.diagnostics.retain(|found| {
            let next = syntax_errors.partition_point(|error| error.span.start < found.span.start);
            let between = syntax_errors.get(next).and_then(|error| {
                self.source
                    .as_bytes()
                    .get(found.span.start as usize..error.span.start as usize)
            });
            !between.is_some_and(|between| {
                between.len() < MAX_EXCERPT_BYTES && !between.contains(&b'\n')
            })
        });
    }

    fn statement(&mut self, statement: &Statement<'a>) {
        self.span = statement.span;
        match &statement.kind {
            StatementKind::Instruction(instruction) => {
                self.note_uses(instruction);
                self.instruction(instruction)
            }
            StatementKind::Block(statements) => {
                self.scopes.open();
                self.statements(statements);
                self.scopes.close();
            }
            StatementKind::Declaration(declaration) => self.declaration(declaration),
            StatementKind::Function(function) => self.function(function),
            StatementKind::Alias(new, existing) => self.alias(new, existing),
            StatementKind::BranchTargets(list) => self.branch_targets(list),
            StatementKind::CallTargets(list) => self.call_targets(list),
            StatementKind::Target(names) => self.target(names),
            StatementKind::File(file) => self.file(file),
            StatementKind::Loc(loc) => self.loc(loc),
            StatementKind::Section(_, entries) => self.section(entries),
            StatementKind::Invalid if self.scopes.is_module() => {
                self.excuse_names_in(statement.span)
            }
            _ => {}
        }
    }

    /// Checks the statements of a scope that is already open.
    fn statements(&mut self, statements: &[Statement<'a>]) {
        for statement in statements {
            self.span = statement.span;
            match &statement.kind {
                StatementKind::Label(name) => self.declare(name, None, Symbol::Label),
                // It may have been meant as a label, which earlier lines can name.
                StatementKind::Invalid => self.excuse_names_in(statement.span),
                _ => {}
            }
        }
        for statement in statements {
            self.statement(statement);
        }
    }

    fn declare(&mut self, name: &Text<'a>, count: Option<u64>, symbol: Symbol) {
        if &**name != "_"
            && !matches!(
                self.scopes.declare(name, count, symbol),
                None | Some(Symbol::Unknown)
            )
        {
            self.error(
                name,
                format!("{} is already declared in this scope", quoted(name)),
            );
        } else if let Some(number) = count.and_then(|count| self.scopes.covered_by(name, count)) {
            let covered = quoted(&format!("{name}{number}"));
            self.error(
                name,
                format!("this range includes {covered}, which is already declared in this scope"),
            );
        }
    }

    /// Where a piece of the tree's text lies, or else the statement.
    fn span_of(&self, text: &str) -> Span {
        Span::of(text, self.source).unwrap_or(self.span)
    }

    fn span_of_operand(&self, operand: &Operand<'_>) -> Span {
        let (Some(first), Some(last)) = (operand.first_text(), operand.last_text()) else {
            return self.span;
        };
        Span {
            start: self.span_of(first).start,
            end: self.span_of(last).end,
        }
    }

    fn report(&mut self, severity: Severity, span: Span, message: String) {
        self.diagnostics.push(Diagnostic {
            severity,
            ..Diagnostic::error(span, message)
        });
    }

    fn error(&mut self, text: &str, message: String) {
        self.report(Severity::Error, self.span_of(text), message);
    }

    fn error_here(&mut self, message: impl Into<String>) {
        self.report(Severity::Error, self.span, message.into());
    }

    /// Reports something that a newer PTX than ours might allow.
    fn unknown(&mut self, span: Span, message: String) {
        let severity = if self.platform.is_newer_than_table() {
            Severity::Warning
        } else {
            Severity::Error
        };
        self.report(severity, span, message);
    }

    /// Reports `feature` if the file's version or target is too old for it.
    fn require(&mut self, feature: &str, needs: &str) {
        if let Some(lacking) = self.platform.lacks(needs) {
            self.error(feature, format!("{} {lacking}", quoted(feature)));
        }
    }
}
