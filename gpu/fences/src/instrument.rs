//! Writes a module whose kernel does the same work, and also reports its accesses and fences.
//!
//! Each thread has a record in local memory, whose address every device function gets as a new
//! first parameter. Other kernels and debugging information are left out, to compile sooner.

use crate::calls::callee;
use crate::hooks::{self, STATE};
use crate::runtime::{self, Shape};
use crate::survey::Survey;
use ptx_parser::ast::{
    Declaration, Directive, Function, FunctionKind, Instruction, Module, Operand, Pointee, Space,
    Statement, StatementKind, Type, Variable,
};

const PARAMETER: &str = "__cutape_caller";
/// These would contradict the new limit on registers.
const LIMITS: [&str; 4] = [".maxnreg", ".maxntid", ".minnctapersm", ".maxnctapersm"];

/// The instrumented module, for a launch of this shape.
pub fn instrument(survey: &Survey, shape: &Shape) -> String {
    let mut writer = Writer {
        survey,
        shape,
        table: runtime::table_space(survey, shape),
        out: String::new(),
    };
    let mut runtime = Some(runtime::text(survey, shape));
    for statement in &survey.module.statements {
        match &statement.kind {
            StatementKind::Version(_) => {
                let (major, minor) = survey.version.max((4, 0));
                writer.line(&format!(".version {major}.{minor}"));
            }
            StatementKind::Target(names) => {
                let names: Vec<_> = names
                    .iter()
                    .map(|n| &**n)
                    .filter(|n| *n != "debug")
                    .collect();
                writer.line(&format!(".target {}", names.join(", ")));
            }
            StatementKind::AddressSize(_) => {
                writer.statement(statement);
                writer.line(&runtime.take().unwrap_or_default());
            }
            StatementKind::Function(function) if !survey.kept.contains(&*function.name) => {}
            StatementKind::Alias(alias, _) if !survey.kept.contains(&**alias) => {}
            _ => writer.statement(statement),
        }
    }
    writer.out
}

struct Writer<'s> {
    survey: &'s Survey<'s>,
    shape: &'s Shape,
    /// The state space of the runtime's table.
    table: &'static str,
    out: String,
}

impl Writer<'_> {
    fn line(&mut self, text: &str) {
        self.out.push_str(text);
        self.out.push('\n');
    }

    fn statement(&mut self, statement: &Statement) {
        let written = &self.survey.module.source[statement.span.range()];
        match &statement.kind {
            StatementKind::Loc(_)
            | StatementKind::File(_)
            | StatementKind::Section(..)
            | StatementKind::Dwarf(_)
            | StatementKind::EmbeddedSources(_) => {}
            StatementKind::Block(inner) => self.block("", inner),
            StatementKind::Function(function) => self.function(function),
            // It counts on the registers that the kernel was compiled with.
            StatementKind::Instruction(instruction) if instruction.opcode() == "setmaxnreg" => {}
            StatementKind::Instruction(instruction) => {
                let text = self
                    .passing_state(instruction)
                    .unwrap_or_else(|| written.into());
                match self.survey.hooks.get(&statement.span.start) {
                    Some(hook) => self.line(&hooks::around(hook, instruction, &text, self.table)),
                    None => self.line(&text),
                }
            }
            _ => self.line(written),
        }
    }

    fn block(&mut self, opening: &str, statements: &[Statement]) {
        self.line(&format!("{{\n{opening}"));
        statements
            .iter()
            .for_each(|statement| self.statement(statement));
        self.line("}");
    }

    /// A call with the new first argument, if its callee takes that.
    fn passing_state(&self, instruction: &Instruction) -> Option<String> {
        callee(instruction).filter(|name| !self.survey.imported.contains(*name))?;
        let mut call = instruction.clone();
        let at = 1 + call
            .operands
            .iter()
            .position(|o| matches!(o, Operand::Name(_)))?;
        if !matches!(call.operands.get(at), Some(Operand::List(_))) {
            call.operands.insert(at, Operand::List([].into()));
        }
        let others = call.operands[at].children().iter().cloned();
        call.operands[at] = Operand::List(
            [Operand::Name(STATE.into())]
                .into_iter()
                .chain(others)
                .collect(),
        );
        Some(call.to_string())
    }

    fn function(&mut self, function: &Function) {
        let mut header = Function {
            linkage: function.linkage,
            kind: function.kind,
            attributes: function.attributes.clone(),
            returns: function.returns.clone(),
            name: function.name.clone(),
            parameters: function.parameters.clone(),
            directives: function.directives.clone(),
            body: None,
            invalid_header: None,
        };
        let is_kernel = function.kind == FunctionKind::Kernel;
        if !is_kernel && !self.survey.imported.contains(&*function.name) {
            let name = if function.kind == FunctionKind::Prototype {
                "_"
            } else {
                PARAMETER
            };
            header
                .parameters
                .get_or_insert_default()
                .insert(0, parameter(name));
        }
        if function.name == *self.survey.kernel && function.body.is_some() {
            header
                .directives
                .retain(|directive| !LIMITS.contains(&&*directive.name));
            header.directives.push(Directive {
                name: ".maxnreg".into(),
                values: vec![self.shape.registers().to_string().into()],
            });
        }
        let statements = vec![StatementKind::Function(Box::new(header)).into()];
        let declaration = Module {
            statements,
            ..Module::default()
        }
        .to_string();
        let Some(body) = &function.body else {
            return self.line(&declaration);
        };
        let declaration = declaration.trim_end();
        self.line(declaration.strip_suffix(';').unwrap_or(declaration));
        let opening = match is_kernel {
            true => hooks::kernel_entry(self.survey.uses.system_scope),
            false => format!(".reg .b64 {STATE};\nld.param.b64 {STATE}, [{PARAMETER}];"),
        };
        self.block(&opening, body);
    }
}

fn parameter(name: &'static str) -> Declaration<'static> {
    Declaration {
        linkage: None,
        space: Space::Param,
        bank: None,
        attributes: Vec::new(),
        align: None,
        vector: None,
        ty: Type::B64,
        pointee: Pointee::default(),
        variables: vec![Variable {
            name: name.into(),
            count: None,
            dimensions: Vec::new(),
            initialiser: None,
        }],
    }
}
