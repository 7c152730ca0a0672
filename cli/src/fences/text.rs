//! The readable form of one kernel's analysis.

use crate::table::grouped;
use crate::terminal::{Styles, Terminal};
use cuda_api::text::{counted, escape};
use fences::{Analysis, Fence, Finding, Launch, Outputs, Verdict};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;
use trace_format::{duration, size};

/// How many of the calls through which a fence was inlined are printed. JSON has them all.
const SHOWN_CALLS: usize = 3;

pub fn print(analysis: &Analysis, saved: Option<&Path>, terminal: &mut Terminal) -> io::Result<()> {
    let Styles { name, warning, .. } = terminal.styles;
    write!(
        terminal,
        "{name}{}{name:#}: ",
        escape(analysis.group.title())
    )?;
    if analysis.fences.is_empty() {
        return writeln!(terminal, "no fence at device or system scope");
    }
    let (fences, advice) = (
        counted(analysis.fences.len() as u64, "fence"),
        analysis.advice(),
    );
    writeln!(terminal, "{fences}, {advice} with advice")?;
    for (fence, finding) in &analysis.fences {
        print_fence(fence, finding, terminal)?;
    }
    writeln!(terminal)?;
    for launch in &analysis.launches {
        print_launch(launch, analysis.applied, terminal)?;
    }
    if analysis.applied < analysis.advice() {
        writeln!(
            terminal,
            "--verify and --save-ptx apply variant 1 only with --apply-variant-1"
        )?;
    }
    if let Some(path) = saved {
        writeln!(
            terminal,
            "the advised PTX is in {}",
            escape(&path.to_string_lossy())
        )?;
    }
    for remark in analysis.remarks() {
        writeln!(terminal, "{warning}remark:{warning:#} {}", escape(&remark))?;
    }
    writeln!(terminal)
}

fn print_fence(fence: &Fence, finding: &Finding, terminal: &mut Terminal) -> io::Result<()> {
    let Styles {
        strong,
        faint,
        good,
        warning,
        ..
    } = terminal.styles;
    let (style, verdict) = match finding.verdict {
        Verdict::Needed => (strong, "needed"),
        Verdict::OnlyStrongAccesses => (warning, "block scope, not guaranteed (variant 1)"),
        Verdict::Remove => (good, "remove (variant 2)"),
        Verdict::Narrow => (good, "use block scope (variant 3)"),
        Verdict::SystemScope => (strong, "kept at system scope"),
        Verdict::Withheld => (strong, "advice withheld"),
        Verdict::NotExercised => (faint, "not exercised"),
    };
    let lines = fence.place.lines.iter();
    let mut lines = lines.skip_while(|line| Some(*line) != finding.line.as_ref());
    let mut place = lines.next().map_or(fence.place.to_string(), |l| {
        format!("{}:{}", l.file, l.line)
    });
    let calls: Vec<_> = lines.collect();
    let shown = calls.iter().take(SHOWN_CALLS);
    place.extend(shown.map(|call| format!(", inlined at {call}")));
    if calls.len() > SHOWN_CALLS {
        place += &format!(" and {} more", calls.len() - SHOWN_CALLS);
    }
    let times = if finding.executions == 1 {
        "time"
    } else {
        "times"
    };
    writeln!(
        terminal,
        "\n{}: {style}{verdict}{style:#}\n    {}, executed {} {times}: {}",
        escape(&place),
        escape(&fence.instruction),
        grouped(finding.executions),
        escape(&finding.reason)
    )
}

fn outputs(outputs: &Outputs, styles: Styles) -> String {
    let (bad, list) = (styles.bad, |buffers: &[String]| {
        escape(&buffers.join(", ")).into_owned()
    });
    match outputs {
        Outputs::Identical => "same outputs".into(),
        Outputs::Vary(buffers) => {
            format!(
                "same outputs, except in {}, where the original's vary too",
                list(buffers)
            )
        }
        Outputs::Differ(buffers) => format!("{bad}other outputs{bad:#} in {}", list(buffers)),
    }
}

fn print_launch(launch: &Launch, applied: usize, terminal: &mut Terminal) -> io::Result<()> {
    let (seen, styles) = (&launch.observation, terminal.styles);
    let shown = |time: Duration| duration::format(time.as_nanos() as u64);
    let times = |ratio: Option<f64>, digits| {
        ratio
            .map(|r| format!(" ({r:.digits$}x)"))
            .unwrap_or_default()
    };
    writeln!(
        terminal,
        "launch {}: {}; {} took {}{} with {} of shadow for {}; {}",
        launch.captured.number,
        shown(seen.original_time),
        counted(seen.instrumented_times.len() as u64, "instrumented run"),
        shown(seen.instrumented_times.iter().sum()),
        times(seen.slowdown(), 1),
        size::format(seen.shadow_bytes),
        size::format(seen.tracked_bytes),
        outputs(&seen.outputs, styles),
    )?;
    let (changed, bad) = (counted(applied as u64, "fence"), styles.bad);
    match &launch.verification {
        None => Ok(()),
        Some(Err(why)) => {
            writeln!(
                terminal,
                "    with {changed} changed: {bad}not verified{bad:#}: {}",
                escape(&why.to_string())
            )
        }
        Some(Ok(found)) => {
            let speed = found.speed();
            writeln!(
                terminal,
                "    with {changed} changed, over {} of each: {}; {} against {}, a speed-up of {}{}",
                counted(found.original_times.len() as u64, "run"),
                outputs(&found.outputs, styles),
                shown(speed.advised),
                shown(speed.original),
                speed
                    .ratio
                    .map_or("unknown size".into(), |ratio| format!("{ratio:.2}x")),
                if speed.is_noise {
                    " (within noise)"
                } else {
                    ""
                },
            )
        }
    }
}
