//! The kernel in which ptxas judges many instructions at once, one a line.

use ptx_parser::isa::{self, Version};
use std::fmt::Display;

/// The number of the line that holds the first instruction.
pub const FIRST_LINE: u32 = 5;

/// An error at the end shows that ptxas read every line, and keeps it from compiling them.
pub const LAST_INSTRUCTION: &str = "trap.last";

/// `registers` declares more than the table's examples always need.
pub fn kernel(version: Version, target: impl Display, registers: &str, lines: &[&str]) -> String {
    let body: String = lines.iter().map(|line| format!("{line};\n")).collect();
    format!(
        ".version {version}\n.target {target}\n.address_size 64\n.entry k() {{ {registers} {}\n{body}}}\n",
        isa::EXAMPLE_DECLARATIONS
    )
}

pub fn opcode(line: &str) -> &str {
    line.split(['.', ' ']).next().unwrap_or_default()
}
