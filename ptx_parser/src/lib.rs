//! Parses, checks and prints NVIDIA's PTX, with no CUDA toolkit.
//!
//! [`check`] says what `ptxas` would refuse, and [`render`] lays that out for people:
//!
//! ```
//! let text = b".version 8.0\n.target sm_80\n.entry k() {\n  .reg .b32 %r<2>;\n  ad.s32 %r0, %r1, 1;\n}";
//! let diagnostics = ptx_parser::check(text);
//! assert_eq!((diagnostics[0].line, diagnostics[0].column), (5, 3));
//! assert_eq!(diagnostics[0].message, "unknown instruction `ad`; did you mean `add`?");
//! print!("{}", ptx_parser::render("k.ptx", text, &diagnostics, false));
//! ```
//!
//! [`parse`] gives the [tree](ast), which [`visit`] walks and rewrites, and which prints as PTX
//! through `Display`. No input causes a panic, and cost is linear below the [`limits`].

#![forbid(unsafe_code)]

pub mod ast;
mod check;
mod constant;
mod diagnostic;
pub mod isa;
mod lexer;
pub mod limits;
mod machine;
mod parser;
mod print;
mod render;
mod signature;
mod text;
mod types;
mod usage;
pub mod visit;

pub use constant::Constant;
pub use diagnostic::{Diagnostic, Severity};
pub use machine::Machine;
pub use render::render;
pub use signature::{KernelSignature, Parameter, kernel_signatures};
pub use text::{Span, decode, with_original_bytes};
pub use usage::{Usage, usage};

/// Parses a text. There is always a tree; what did not parse is in it as
/// [`Invalid`](ast::StatementKind::Invalid), with one error for each mistake.
pub fn parse(source: &str) -> (ast::Module<'_>, Vec<Diagnostic>) {
    let mut reader = parser::Reader::new(source);
    let statements = reader.by_ref().collect();
    let comments = reader.take_comments();
    diagnostic::locate(source, &mut reader.errors);
    (
        ast::Module {
            source,
            statements,
            comments,
        },
        reader.errors,
    )
}

/// Parses and checks a text, and returns what is wrong with it, in order.
///
/// It holds the tree of one function at a time.
pub fn check(text: &[u8]) -> Vec<Diagnostic> {
    check_on(text, Machine::default())
}

/// Like [`check`], and also finds a `.target` or `.version` that this machine cannot load.
pub fn check_on(text: &[u8], machine: Machine) -> Vec<Diagnostic> {
    let source = decode(text);
    let mut reader = parser::Reader::new(&source).skimming_tables();
    let mut checker = check::Checker::new(&source, machine);
    for statement in reader.by_ref() {
        checker.module_statement(&statement);
    }
    checker.finish(text, reader.errors)
}
