//! The summary that goes into a bundle, and that its sender pastes into the report.

use crate::bundle::{Contents, Kind, Member, Relevance};
use analysis::summary::Summary;
use analysis::verdict::Verdict;
use analysis::{caveats, labels};
use cuda_api::text::{clipped, escape};
use trace_format::size;

const PROCESSES: usize = 8;
const ROWS: usize = 10;
const LINE_CHARACTERS: usize = 400;

/// Text from the program goes into an indented block, where no character is markup.
fn block(out: &mut String, heading: &str, lines: impl IntoIterator<Item = String>) {
    let lines: Vec<_> = lines.into_iter().collect();
    if lines.is_empty() {
        return;
    }
    *out += &format!("\n{heading}\n\n");
    for line in lines {
        *out += &format!("    {}\n", escape(&clipped(&line, LINE_CHARACTERS)));
    }
}

fn facts(summary: &Summary) -> Vec<String> {
    let driver = labels::driver_version(&summary.driver).or(summary.driver.problem.clone());
    let mut lines = vec![format!("process   {}", summary.process)];
    lines.extend(summary.rank.map(|rank| format!("rank      {rank}")));
    if !summary.command_line.is_empty() {
        lines.push(format!("command   {}", summary.command_line.join(" ")));
    }
    lines.extend(driver.map(|driver| format!("driver    {driver}")));
    for device in &summary.devices {
        lines.push(format!("device    {}", labels::device(device)));
    }
    lines.push(format!(
        "calls     {}, of which {} failed",
        summary.calls, summary.failed
    ));
    lines.push(format!("launches  {}", summary.launches));
    lines.push(format!("modules   {}", summary.modules.len()));
    lines.extend(summary.ending.map(|ending| format!("program   {ending}")));
    lines.extend(
        summary
            .side_by_side
            .as_ref()
            .map(|compared| format!("compared  {compared}")),
    );
    lines.extend(caveats::lean(&summary.options).map(|note| format!("note      {note}")));
    if summary.lacks_calls() {
        lines.push("note      some calls are not in the trace".to_owned());
    }
    lines
}

fn process(out: &mut String, summary: &Summary) {
    block(out, "**Run**", facts(summary));
    let errors = summary.errors.iter().filter(|row| !row.routine).take(ROWS);
    let errors = errors.map(|row| format!("{} x {} from {}", row.calls, row.status, row.function));
    block(out, "**Errors**", errors);
}

fn inventory(contents: &Contents, redacted: bool) -> impl Iterator<Item = String> {
    let either = |whole, short| if redacted { short } else { whole };
    let kinds = [
        (
            Kind::Calls,
            either("calls, with kernel arguments and paths", "calls"),
        ),
        (
            Kind::Description,
            either(
                "command, host name, devices, kernel names",
                "devices, module sizes",
            ),
        ),
        (Kind::Code, "the program's GPU code"),
        (Kind::Buffers, "contents of buffers"),
        (
            Kind::Other,
            "other files of the trace, such as capsules and core dumps",
        ),
    ];
    kinds.into_iter().filter_map(|(kind, words)| {
        row(
            contents.members.iter().filter(|member| member.kind == kind),
            words,
        )
    })
}

fn left_out(contents: &Contents) -> impl Iterator<Item = String> {
    let kinds = [
        (
            Relevance::IdleCode,
            "GPU code of which no launch was recorded",
        ),
        (
            Relevance::LaunchedCode,
            "GPU code that ran, and is not suspect",
        ),
        (Relevance::Saved, "contents of buffers, or capsules"),
    ];
    kinds.into_iter().filter_map(|(relevance, words)| {
        let members = contents
            .left_out
            .iter()
            .filter(|(own, _)| *own == relevance);
        row(members.map(|(_, member)| member), words)
    })
}

fn row<'a>(members: impl Iterator<Item = &'a Member>, words: &str) -> Option<String> {
    let (count, bytes) = members.fold((0, 0), |(count, bytes), member| {
        (count + 1, bytes + member.bytes)
    });
    let files = if count == 1 { "file " } else { "files" };
    (count > 0).then(|| format!("{count:>4} {files} {:>10}  {words}", size::format(bytes)))
}

/// Describes the processes of a bundle, those with trouble first, and what it holds.
pub fn markdown(
    summaries: &[Summary],
    (verdict, bundle): (&Verdict, &str),
    contents: &Contents,
    redacted: bool,
) -> String {
    let mut out = format!("### CUDA trace (cutape {})\n", env!("CARGO_PKG_VERSION"));
    out += &super::verdict::markdown(verdict, bundle);
    let mut order: Vec<_> = (0..summaries.len()).collect();
    order.sort_by_cached_key(|index| {
        let mut troubles = verdict.troubles.iter();
        troubles
            .position(|one| one.process == Some(*index))
            .unwrap_or(usize::MAX)
    });
    for &index in order.iter().take(PROCESSES) {
        process(&mut out, &summaries[index]);
    }
    if order.len() > PROCESSES {
        out += &format!("\nThe bundle holds {} processes in all.\n", order.len());
    }
    block(&mut out, "**In the bundle**", inventory(contents, redacted));
    block(
        &mut out,
        "**Left out, to fit the size limit**",
        left_out(contents),
    );
    if redacted {
        out += "\nRedacted: no code, buffer contents, kernel arguments, paths, or host and user names. Kernel names are replaced.\n";
    }
    out
}
