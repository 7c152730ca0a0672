//! The verdict, as the first part of a bundle's summary.

use analysis::verdict::{Audience, Verdict};

/// The indented block holds text from the program, and no character in it is markup.
pub fn markdown(verdict: &Verdict, bundle: &str) -> String {
    let audience = Audience {
        trace: &[bundle.to_owned()],
        ..Audience::default()
    };
    let lines = verdict.lines(&audience).into_iter();
    let block: String = lines.map(|line| format!("    {}\n", line.text)).collect();
    format!("\n**Verdict**\n\n{block}")
}
