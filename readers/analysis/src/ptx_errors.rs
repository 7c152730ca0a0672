//! Checks the PTX in a module's image, and cuts out the lines around each error.

use crate::labels::shown;
use crate::limits::PTX_ERRORS;
use cuda_image::MemberKind;
use ptx_parser::{Diagnostic, Severity};
use serde::Serialize;
use std::path::Path;

/// The lines that are shown on each side of an error.
const CONTEXT: usize = 2;
/// The bytes of a long line that are shown before the error.
const LEAD: usize = 120;

/// What is known of one image's PTX.
#[derive(Default, Serialize)]
pub struct Checked {
    /// Its PTX members.
    pub files: usize,
    /// How many of those were checked.
    pub checked: usize,
    /// How many errors those have.
    pub error_count: usize,
    /// The first few.
    pub errors: Vec<Excerpt>,
}

/// One error. Its text is safe to print.
#[derive(Serialize)]
pub struct Excerpt {
    /// The member's place in its image, from 1.
    pub member: usize,
    /// From 1.
    pub line: u32,
    /// From 1.
    pub column: u32,
    /// What is wrong.
    pub message: String,
    before: Vec<String>,
    /// The error's line: up to the error, the error, and the rest.
    marked: [String; 3],
    after: Vec<String>,
}

/// Checks members until their bytes have used up `budget`. Gives nothing if the image is missing.
pub fn check_image(path: &Path, budget: &mut usize) -> Option<Checked> {
    let image = std::fs::read(Some(path).filter(|path| path.is_file())?).ok()?;
    let members = cuda_image::members(&image).members;
    let mut result = Checked::default();
    for (place, member) in (1..)
        .zip(&members)
        .filter(|(_, member)| member.kind == MemberKind::Ptx)
    {
        result.files += 1;
        let Some(Ok(text)) = (*budget > 0).then(|| member.contents()) else {
            continue;
        };
        *budget = budget.saturating_sub(text.len());
        result.checked += 1;
        for error in ptx_parser::check(&text)
            .iter()
            .filter(|found| found.severity == Severity::Error)
        {
            result.error_count += 1;
            if result.errors.len() < PTX_ERRORS {
                result.errors.push(excerpt(&text, place, error));
            }
        }
    }
    Some(result)
}

fn excerpt(text: &[u8], member: usize, error: &Diagnostic) -> Excerpt {
    let plain = |bytes: &[u8]| {
        shown(
            &String::from_utf8_lossy(bytes)
                .replace('\t', "    ")
                .replace('\r', ""),
        )
    };
    let above = (error.line as usize).saturating_sub(1);
    let mut lines = text
        .split(|&byte| byte == b'\n')
        .skip(above.saturating_sub(CONTEXT));
    let before = lines.by_ref().take(above.min(CONTEXT)).map(plain).collect();
    let line = lines.next().unwrap_or_default();
    let (start, rest) = line.split_at(line.len().min((error.column as usize).saturating_sub(1)));
    let length = (error.span.end as usize).saturating_sub(error.span.start as usize);
    let (wrong, rest) = rest.split_at(rest.len().min(length.max(1)));
    Excerpt {
        member,
        line: error.line,
        column: error.column,
        message: shown(&error.message),
        before,
        marked: [&start[start.len().saturating_sub(LEAD)..], wrong, rest].map(plain),
        after: lines.take(CONTEXT).map(plain).collect(),
    }
}
