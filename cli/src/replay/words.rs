//! How the parts of a capsule read, in `replay` and in `capsule`.

use crate::terminal::Terminal;
use cuda_api::text::{clipped, escape};
use std::io::{self, Write};
use trace_format::capsule::Capsule;
use trace_format::size;

const LABEL_CHARACTERS: usize = 48;

pub fn print_title(capsule: &Capsule, terminal: &mut Terminal) -> io::Result<()> {
    let (launch, style) = (capsule.launch(), terminal.styles.name);
    let name = terminal.names_of([&*launch.kernel].into_iter()).concat();
    let (number, program) = (launch.number, escape(&launch.program));
    writeln!(
        terminal,
        "launch {number} of {style}{}{style:#} in {program}",
        escape(&name)
    )
}

pub fn print_remarks(remarks: &[String], terminal: &mut Terminal) -> io::Result<()> {
    let style = terminal.styles.warning;
    (remarks.iter())
        .try_for_each(|remark| writeln!(terminal, "{style}remark:{style:#} {}", escape(remark)))
}

/// A buffer's number, label, address and size.
pub fn buffer_cells(capsule: &Capsule, index: usize) -> [String; 4] {
    let buffer = &capsule.buffers()[index];
    [
        (index + 1).to_string(),
        clipped(&replay::label(buffer), LABEL_CHARACTERS),
        buffer
            .address()
            .map(|address| format!("{address:#x}"))
            .unwrap_or_default(),
        size::format(buffer.bytes),
    ]
}

/// The last line of a replay's report.
pub fn print_conclusion(
    verdict: replay::Verdict,
    text: &str,
    terminal: &mut Terminal,
) -> std::io::Result<()> {
    let style = match verdict {
        replay::Verdict::Identical | replay::Verdict::WithinTolerance => terminal.styles.good,
        verdict if verdict.is_finding() => terminal.styles.bad,
        _ => terminal.styles.warning,
    };
    writeln!(terminal, "{style}{text}{style:#}")
}
