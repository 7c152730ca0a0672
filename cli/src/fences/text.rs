//! The readable form of one kernel's analysis.

use super::analysis::{Analysis, Group, Launch};
use crate::table::grouped;
use crate::terminal::{Styles, Terminal};
use cuda_api::text::{counted, escape};
use fences::{Fence, Finding, Observation, Outputs, Verdict, Verification};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;
use trace_format::size;

/// How many of the calls through which a fence was inlined are printed. JSON has them all.
const SHOWN_CALLS: usize = 3;

/// The medians of a verification.
pub struct Speed {
    pub original: Duration,
    pub advised: Duration,
    pub ratio: Option<f64>,
    /// Whether the middle halves of the two sets of times overlap.
    pub is_noise: bool,
}

fn ratio(time: Duration, base: Duration) -> Option<f64> {
    Some(time.div_duration_f64(base)).filter(|ratio| ratio.is_finite())
}

impl Speed {
    pub fn of(verification: &Verification) -> Self {
        let quartiles = |times: &[Duration]| {
            [1, 2, 3].map(|quarter| {
                times
                    .get(times.len() * quarter / 4)
                    .copied()
                    .unwrap_or_default()
            })
        };
        let (original, advised) = (
            quartiles(&verification.original_times),
            quartiles(&verification.advised_times),
        );
        Self {
            original: original[1],
            advised: advised[1],
            ratio: ratio(original[1], advised[1]),
            is_noise: original[0] <= advised[2] && advised[0] <= original[2],
        }
    }
}

/// All instrumented runs together, against one of the original.
pub fn slowdown(seen: &Observation) -> Option<f64> {
    ratio(seen.instrumented_times.iter().sum(), seen.original_time)
}

pub fn remarks(analysis: &Analysis) -> Vec<String> {
    let mut remarks = Vec::new();
    if analysis.advice() > 0 {
        remarks.push(format!(
            "advice holds for the inputs seen ({}), and only if no other kernel or host thread relies on these \
             fences while this one runs",
            launches(analysis.launches.len())
        ));
        if analysis
            .launches
            .iter()
            .all(|launch| launch.source.grid == [1; 3])
        {
            remarks.push("only one block ran, so nothing could pass between blocks".into());
        }
    }
    let is_refuted = |launch: &Launch| match &launch.verification {
        Some(Ok(found)) => matches!(found.outputs, Outputs::Differ(_)),
        failed => failed.is_some(),
    };
    if analysis.launches.iter().any(is_refuted) {
        remarks.push("the verification failed: do not apply this advice until you know why".into());
    }
    if analysis
        .fences
        .iter()
        .any(|(fence, _)| fence.place.lines.is_empty())
    {
        remarks.push("build with -lineinfo to get source lines".into());
    }
    let captured = analysis
        .launches
        .iter()
        .flat_map(|launch| &launch.source.remarks);
    for remark in captured.map(|remark| format!("not captured: {remark}")) {
        if !remarks.contains(&remark) {
            remarks.push(remark);
        }
    }
    remarks
}

fn launches(count: usize) -> String {
    format!("{count} launch{}", if count == 1 { "" } else { "es" })
}

pub fn print(
    group: &Group,
    analysis: &Analysis,
    saved: Option<&Path>,
    terminal: &mut Terminal,
) -> io::Result<()> {
    let Styles { name, warning, .. } = terminal.styles;
    write!(terminal, "{name}{}{name:#}: ", escape(&group.title()))?;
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
    for remark in remarks(analysis) {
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
    let times = |ratio: Option<f64>, digits| {
        ratio
            .map(|r| format!(" ({r:.digits$}x)"))
            .unwrap_or_default()
    };
    writeln!(
        terminal,
        "launch {}: {:.1?}; {} took {:.1?}{} with {} of shadow for {}; {}",
        launch.source.number,
        seen.original_time,
        counted(seen.instrumented_times.len() as u64, "instrumented run"),
        seen.instrumented_times.iter().sum::<Duration>(),
        times(slowdown(seen), 1),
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
                escape(why)
            )
        }
        Some(Ok(found)) => {
            let speed = Speed::of(found);
            writeln!(
                terminal,
                "    with {changed} changed, over {} of each: {}; {:.1?} against {:.1?}, a speed-up of {}{}",
                counted(found.original_times.len() as u64, "run"),
                outputs(&found.outputs, styles),
                speed.advised,
                speed.original,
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
