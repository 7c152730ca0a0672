//! Checks the PTX of a trace's modules, and cuts out the lines around each error.

use super::limits::{PTX_BYTES, PTX_ERRORS};
use super::shown;
use crate::summary::Summary;
use cuda_image::MemberKind;
use ptx_parser::{Diagnostic, Severity};
use serde::Serialize;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use trace_format::read::Process;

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
    pub error_count: usize,
    pub errors: Vec<Excerpt>,
}

#[derive(Serialize)]
pub struct Excerpt {
    /// The member's place in its image, from 1.
    member: usize,
    line: u32,
    column: u32,
    message: String,
    before: Vec<String>,
    /// The error's line: up to the error, the error, and the rest.
    marked: [String; 3],
    after: Vec<String>,
}

/// By process and module number. A module whose image is missing has no entry.
pub type Results = HashMap<(usize, u32), Rc<Checked>>;

pub fn check(processes: &[Process], summaries: &[Summary]) -> Results {
    let mut modules: Vec<_> = (summaries.iter().enumerate())
        .flat_map(|(index, summary)| summary.modules.iter().map(move |row| (index, row)))
        .map(|(index, row)| {
            (
                row.status.as_deref() == Some("CUDA_SUCCESS"),
                index,
                row.number,
            )
        })
        .collect();
    modules.sort_unstable();
    let (mut results, mut by_image, mut budget) = (Results::new(), HashMap::new(), PTX_BYTES);
    for (loaded, index, number) in modules {
        let process = &processes[index];
        let module = process.catalog.modules.get(&number);
        let Some(path) = module.and_then(|module| process.image_path(module)) else {
            continue;
        };
        // An image is named by the hash of its contents.
        let checked = by_image
            .entry(path.file_name().map(ToOwned::to_owned))
            .or_insert_with(|| {
                let mut own_budget = PTX_BYTES;
                check_image(&path, if loaded { &mut budget } else { &mut own_budget }).map(Rc::new)
            });
        results.extend(checked.clone().map(|checked| ((index, number), checked)));
    }
    results
}

fn check_image(path: &Path, budget: &mut usize) -> Option<Checked> {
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
