//! Explains PTX that the driver refused, by checking it against the recorded device and driver.

use super::explanation::Explanation;
use crate::machine;
use crate::notable::Notable;
use crate::verdict::next::Next;
use cuda_api::text::{clipped, counted};
use cuda_image::{Member, MemberKind, module_dump};
use cuda_types::CUresult;
use ptx_parser::{Diagnostic, Machine, Severity};
use trace_format::read::Process;

/// The findings that are shown with their lines.
const SHOWN: usize = 3;
const LINE_CHARACTERS: usize = 160;

fn line<'t>(text: &'t [u8], finding: &Diagnostic) -> &'t [u8] {
    let mut lines = text.split(|&byte| byte == b'\n');
    lines
        .nth((finding.line as usize).saturating_sub(1))
        .unwrap_or_default()
}

/// How many bytes that are no PTX follow whole PTX. That is how text without its NUL looks.
fn stray_bytes(text: &[u8], first_error: &Diagnostic) -> Option<usize> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let above: usize = lines
        .take((first_error.line as usize).saturating_sub(1))
        .map(<[u8]>::len)
        .sum();
    let (whole, rest) =
        text.split_at_checked(above + (first_error.column as usize).saturating_sub(1))?;
    let is_no_text = |byte: &u8| !(byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    let is_stray = !rest.is_empty()
        && (rest.iter().any(is_no_text) && str::from_utf8(rest).is_err()
            || rest
                .iter()
                .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
            || !rest.iter().any(|byte| b";{}\n".contains(byte)));
    let is_sound = |found: &Diagnostic| found.severity != Severity::Error;
    (is_stray
        && whole.trim_ascii_end().ends_with(b"}")
        && ptx_parser::check(whole).iter().all(is_sound))
    .then_some(rest.len())
}

/// `members` are in the driver's order of preference.
pub fn explain(
    process: &Process,
    number: u32,
    image: &[u8],
    members: &[Member],
    call: &Notable,
) -> Option<Explanation> {
    let only_errors = !call.returned(CUresult::CUDA_ERROR_INVALID_PTX);
    let only_version = call.returned(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    let is_ptx = |member: &&Member| member.kind == MemberKind::Ptx;
    let chosen = &members.iter().find(is_ptx)?.architecture;
    let machine = Machine {
        driver: (process.meta.driver.version).and_then(|version| version.try_into().ok()),
        ..machine::with_device(machine::capability(&process.meta.devices))
    };
    let in_file_order = cuda_image::members(image).members;
    let candidates = (1..)
        .zip(&in_file_order)
        .filter(|(_, member)| is_ptx(member) && member.architecture == *chosen);
    let checked = candidates.filter_map(|(place, member)| {
        let text = member.contents().ok()?;
        let mut findings = ptx_parser::check_on(&text, machine);
        if only_version {
            findings
                .retain(|found| String::from_utf8_lossy(line(&text, found)).contains(".version"));
        }
        let has_errors = findings
            .iter()
            .any(|found| found.severity == Severity::Error);
        findings.retain(|found| found.severity == Severity::Error || !(has_errors || only_errors));
        (!findings.is_empty()).then_some((has_errors, place, text, findings))
    });
    let (has_errors, place, text, findings) = checked.min_by_key(|(has_errors, ..)| !has_errors)?;

    let first = &findings[0];
    let is_bare = cuda_image::classify(image) == cuda_image::ImageKind::Ptx;
    let cause = match stray_bytes(&text, first).filter(|_| is_bare && has_errors) {
        Some(stray) => format!(
            "The PTX of module {number} is followed by {} that are no PTX, so the NUL that must end the text is probably missing.",
            counted(stray as u64, "byte")
        ),
        None if !has_errors => format!(
            "The PTX of module {number} has no certain error. The likely cause is at line {}: {}.",
            first.line, first.message
        ),
        None if findings.len() == 1 => format!(
            "The PTX of module {number} has an error at line {}: {}.",
            first.line, first.message
        ),
        None => format!(
            "The PTX of module {number} has {} errors. The first is at line {}: {}.",
            findings.len(),
            first.line,
            first.message
        ),
    };
    let file = module_dump::file_name(number, place, "ptx");
    let evidence = findings.iter().take(SHOWN).flat_map(|found| {
        let source = String::from_utf8_lossy(line(&text, found).trim_ascii()).replace('\t', " ");
        [
            format!("{file}:{}:{}: {}", found.line, found.column, found.message),
            format!("    {}", clipped(&source, LINE_CHARACTERS)),
        ]
    });
    let explanation = Explanation {
        evidence: evidence.collect(),
        ..Explanation::new(cause.replace("?.", "?"))
    };
    Some(explanation.then(Next::read(
        "see each finding in its place",
        "ptx check",
        &[],
    )))
}
