//! Builds the syntax tree, statement by statement.

mod declaration;
mod directive;
mod operand;
mod plain;
mod recovery;
mod tokens;

use winnow::Parser;
use winnow::combinator::separated;
use winnow::stream::Stream;

use self::declaration::{
    at_bare_type, declaration, empty_function, has_dot, header, name, strings, variable,
};
use self::tokens::{Mark, Parsed, Stop, Tokens, expect};
use crate::ast::{
    Function, FunctionKind, Instruction, Linkage, Operand, Span, Statement, StatementKind, Targets,
    Text, Type, UnaryOperator,
};
use crate::diagnostic::Diagnostic;
use crate::isa::Version;
use crate::lexer::Kind;
use crate::limits::MAX_BLOCK_DEPTH;

/// Yields the top-level statements of a text, so that a caller may drop each when done with it.
pub(crate) struct Reader<'a> {
    input: Tokens<'a>,
    pub errors: Vec<Diagnostic>,
    /// Set when a function's end is found to be missing, until all its scopes are closed.
    unwinding: bool,
    /// Whether the text's `.version` is newer than we know.
    newer: bool,
}

impl<'a> Iterator for Reader<'a> {
    type Item = Statement<'a>;

    fn next(&mut self) -> Option<Statement<'a>> {
        self.input.peek_token()?;
        self.unwinding = false;
        let (mark, start) = (self.input.checkpoint(), self.input.current.span.start);
        let kind = self
            .module_statement()
            .unwrap_or_else(|stop| self.recover_in_module(stop, mark));
        if let StatementKind::Version(version) = &kind {
            self.newer = Version::parse(version) > Some(Version::NEWEST);
        }
        Some(Statement {
            span: self.input.span_from(start),
            kind,
        })
    }
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a str) -> Self {
        let (readable, errors) = recovery::readable_part(source);
        Reader {
            input: Tokens::new(&source[..readable.end as usize], readable.start),
            errors,
            unwinding: false,
            newer: false,
        }
    }

    /// For a caller that only checks or ignores initial values, which can be most of a text.
    pub fn skimming_tables(mut self) -> Self {
        self.input.skims_tables = true;
        self
    }

    pub fn take_comments(&mut self) -> Vec<Span> {
        std::mem::take(&mut self.input.comments)
    }

    fn module_statement(&mut self) -> Parsed<StatementKind<'a>> {
        let parse = match self.input.text() {
            ".version" => directive::version,
            ".target" => directive::target,
            ".address_size" => directive::address_size,
            ".file" => directive::file,
            ".nv_intermediate_source_section" => directive::embedded_sources,
            ".section" => return self.section(),
            _ => return self.statement_of_any_scope(0),
        };
        self.input.advance();
        parse(&mut self.input)
    }

    #[inline(never)]
    fn statement_of_any_scope(&mut self, depth: usize) -> Parsed<StatementKind<'a>> {
        let input = &mut self.input;
        let (mark, start) = (input.checkpoint(), input.current.span.start);
        let linkage = input.eat_with(Linkage::from_name);
        let kind = match input.text() {
            ".entry" => return self.function(FunctionKind::Kernel, linkage, mark, depth),
            ".func" => return self.function(FunctionKind::Function, linkage, mark, depth),
            ".reg" | ".param" | ".local" | ".shared" | ".global" | ".const" | ".tex" | ".align"
            | ".attribute" => StatementKind::Declaration(Box::new(declaration(input, linkage)?)),
            _ if at_bare_type(input) => {
                StatementKind::Declaration(Box::new(declaration(input, linkage)?))
            }
            _ if input.current.span.start != start => {
                return Err(Stop::ExpectedOneOf(
                    "`.entry`, `.func` or a state space",
                    directive::DIRECTIVES,
                ));
            }
            ".pragma" => {
                input.advance();
                StatementKind::Pragma(strings(input)?)
            }
            _ if input.at(Kind::Dwarf) => return Ok(StatementKind::Dwarf(input.take().into())),
            ".alias" => {
                input.advance();
                directive::alias(input)?
            }
            _ if depth == 0 => {
                return Err(Stop::ExpectedOneOf(
                    "a directive, variable or function",
                    directive::DIRECTIVES,
                ));
            }
            _ => {
                return Err(Stop::ExpectedOneOf(
                    "an instruction, label or declaration",
                    directive::DIRECTIVES,
                ));
            }
        };
        self.end_statement("`,` or `;`")?;
        Ok(kind)
    }

    fn function(
        &mut self,
        kind: FunctionKind,
        linkage: Option<Linkage>,
        mark: Mark,
        depth: usize,
    ) -> Parsed<StatementKind<'a>> {
        let start = self.input.current.span.start;
        self.input.advance();
        let mut function = empty_function(kind, linkage, "".into());
        let ended =
            header(&mut self.input, &mut function).and_then(|()| match self.input.current.kind {
                Kind::OpenBrace | Kind::Semicolon => Ok(()),
                // Old compilers wrote declarations without a `;`.
                _ if self.at_module_statement() => Ok(()),
                _ => Err(Stop::Expected("`{` or `;`")),
            });
        let has_body = match ended {
            Ok(()) => self.input.at(Kind::OpenBrace),
            Err(stop) if depth > 0 => return Err(stop),
            Err(stop) => self.recover_in_header(stop, start, &mut function),
        };
        if !has_body {
            self.input.eat(Kind::Semicolon);
        } else if depth > 0 {
            self.close_unfinished_function(mark);
            return Ok(StatementKind::Invalid);
        } else {
            self.input.eat(Kind::OpenBrace);
            function.body = Some(self.block(1));
        }
        Ok(StatementKind::Function(function))
    }

    /// The statements after a `{`, and the `}`.
    fn block(&mut self, depth: usize) -> Vec<Statement<'a>> {
        let mut statements = Vec::new();
        while !self.unwinding && !self.input.eat(Kind::CloseBrace) {
            let (mark, start) = (self.input.checkpoint(), self.input.current.span.start);
            let parsed = match self.input.current.kind {
                Kind::Word | Kind::At => self.instruction_or_label(&mut statements),
                _ => self
                    .other_statement(depth)
                    .map(|kind| self.push(&mut statements, start, kind)),
            };
            if let Err(stop) = parsed {
                let kind = self.recover_in_body(stop, mark);
                self.push(&mut statements, start, kind);
            }
        }
        statements.shrink_to_fit();
        statements
    }

    fn push(&self, statements: &mut Vec<Statement<'a>>, start: u32, kind: StatementKind<'a>) {
        let span = self.input.span_from(start);
        statements.push(Statement { span, kind });
    }

    #[inline(never)]
    fn other_statement(&mut self, depth: usize) -> Parsed<StatementKind<'a>> {
        let input = &mut self.input;
        let kind = input.current.kind;
        match kind {
            Kind::OpenBrace if depth < MAX_BLOCK_DEPTH => {
                input.advance();
                Ok(StatementKind::Block(self.block(depth + 1)))
            }
            Kind::OpenBrace => Ok(self.skip_deep_block()),
            _ if input.eat_text(".loc") => directive::loc(input),
            _ if input.eat_text(".loc_intermediate") => directive::loc_intermediate(input),
            _ if input.eat_text(".target") => directive::target(input),
            _ if input.at(Kind::End) || input.text() == ".section" => {
                let mark = input.checkpoint();
                self.close_unfinished_function(mark);
                Ok(StatementKind::Invalid)
            }
            _ => self.statement_of_any_scope(depth),
        }
    }

    /// Adds its statement itself, since returning one would copy it twice more.
    // Inlined without optimisation, it would make each level of scopes take several kB of stack.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn instruction_or_label(&mut self, statements: &mut Vec<Statement<'a>>) -> Parsed<()> {
        let input = &mut self.input;
        let start = input.current.span.start;
        let guard = if input.at(Kind::At) {
            Some(guard(input)?)
        } else {
            None
        };
        let word = input.text();
        let mut form = Text::from(word);
        let mut form_end = Some(input.current.span.end);
        // Only these bytes can start something other than an operand, or a comment before it.
        if matches!(input.next_byte(), b':' | b';' | b'.' | b'/' | b'#' | ..b' ') {
            input.advance();
            if input.at(Kind::Colon) && guard.is_none() && !has_dot(word) {
                return self.labelled(statements, start, word);
            }
            if input.at(Kind::Dotted) {
                form = with_spaced_modifiers(input, word).into();
            }
            form_end = (!input.at(Kind::Semicolon)).then_some(input.previous_end);
        }
        let operands = match form_end {
            Some(end) => operand::operands_after(input, end)?,
            None => Vec::new(),
        };
        if input.at(Kind::Semicolon) {
            input.advance_inline();
        } else {
            self.end_statement("`,` or `;`")?;
        }
        let span = self.input.span_from(start);
        plain::push_with(statements, || Statement {
            span,
            kind: StatementKind::Instruction(Instruction {
                guard,
                form,
                operands,
            }),
        });
        Ok(())
    }

    #[inline(never)]
    fn labelled(
        &mut self,
        statements: &mut Vec<Statement<'a>>,
        start: u32,
        name: &'a str,
    ) -> Parsed<()> {
        self.input.advance();
        let kind = self.after_label(name.into())?;
        self.push(statements, start, kind);
        Ok(())
    }

    /// A label, or one of the three directives that take their name from a label.
    fn after_label(&mut self, name: Text<'a>) -> Parsed<StatementKind<'a>> {
        let input = &mut self.input;
        let list = match input.text() {
            ".branchtargets" => StatementKind::BranchTargets,
            ".calltargets" => StatementKind::CallTargets,
            ".callprototype" => {
                input.advance();
                let mut prototype: Box<Function<'a>> =
                    empty_function(FunctionKind::Prototype, None, name);
                header(input, &mut prototype)?;
                self.end_statement("`;`")?;
                return Ok(StatementKind::Function(prototype));
            }
            _ => return Ok(StatementKind::Label(name)),
        };
        input.advance();
        let targets = separated(1.., variable, Kind::Comma).parse_next(input)?;
        self.end_statement("`,` or `;`")?;
        Ok(list(Box::new(Targets { name, targets })))
    }

    fn section(&mut self) -> Parsed<StatementKind<'a>> {
        self.input.advance();
        let title = expect(Kind::Dotted, "a section name, such as `.debug_info`")(&mut self.input)?;
        expect(Kind::OpenBrace, "`{`")(&mut self.input)?;
        let mut entries = Vec::new();
        while !self.input.eat(Kind::CloseBrace) {
            let start = self.input.current.span.start;
            if let Err(stop) = self.section_entry(&mut entries) {
                let more = self.recover_in_section(stop, start);
                entries.push(Statement {
                    span: self.input.span_from(start),
                    kind: StatementKind::Invalid,
                });
                if !more {
                    break;
                }
            }
        }
        Ok(StatementKind::Section(title.into(), entries))
    }

    fn section_entry(&mut self, entries: &mut Vec<Statement<'a>>) -> Parsed<()> {
        let input = &mut self.input;
        let start = input.current.span.start;
        if input.at(Kind::Word) {
            let label = name(input)?;
            expect(Kind::Colon, "`:`")(input)?;
            entries.push(Statement {
                span: input.span_from(start),
                kind: StatementKind::Label(label),
            });
            return Ok(());
        }
        let is_bits = |ty: &Type| matches!(ty, Type::B8 | Type::B16 | Type::B32 | Type::B64);
        let ty = input.eat_with(|text| Type::from_name(text).filter(is_bits));
        let ty = ty.ok_or(Stop::Expected(
            "`.b8`, `.b16`, `.b32`, `.b64`, a label or `}`",
        ))?;
        let continues = matches!(entries.last(), Some(Statement { kind: StatementKind::Data(previous, _), .. }) if *previous == ty);
        if !continues {
            entries.push(Statement {
                span: input.span_from(start),
                kind: StatementKind::Data(ty, Vec::with_capacity(1)),
            });
        }
        while let Some(Statement {
            span,
            kind: StatementKind::Data(_, values),
        }) = entries.last_mut()
        {
            values.push(directive::datum(input)?);
            span.end = input.previous_end;
            if !input.eat(Kind::Comma) {
                break;
            }
        }
        Ok(())
    }
}

/// `@p` or `@!p`. The stream is left at the instruction's first word.
#[inline(never)]
fn guard<'a>(input: &mut Tokens<'a>) -> Parsed<Box<Operand<'a>>> {
    input.advance();
    let negated = input.eat(Kind::Bang);
    let predicate = name(input).map_err(|_| Stop::Expected("a predicate"))?;
    if !input.at(Kind::Word) {
        return Err(Stop::Expected("an instruction"));
    }
    let guard = Box::new(Operand::Name(predicate));
    Ok(if negated {
        Box::new(Operand::Unary(UnaryOperator::Not, guard))
    } else {
        guard
    })
}

/// A form whose modifiers stand apart, as in `add .s32`.
#[cold]
fn with_spaced_modifiers(input: &mut Tokens<'_>, word: &str) -> String {
    let mut joined = word.to_owned();
    while input.at(Kind::Dotted)
        && !(input.starts_line() && matches!(input.text(), ".loc" | ".reg" | ".pragma"))
    {
        joined.push_str(input.take());
    }
    joined
}
