//! The JSON form of one kernel's analysis.

use super::analysis::{Analysis, Group, Launch};
use super::text::{self, Speed};
use fences::{Fence, Finding, Line, Named, Outputs};
use serde_json::{Value, json};
use std::path::Path;
use std::time::Duration;

pub fn kernel(group: &Group, analysis: &Analysis, saved: Option<&Path>) -> Value {
    json!({
        "kernel": group.kernel,
        "name": cuda_api::demangle(&group.kernel),
        "fences": analysis.fences.iter().map(fence).collect::<Vec<_>>(),
        "advice": analysis.advice(),
        "applied": analysis.applied,
        "saved_ptx": saved.map(Path::to_string_lossy),
        "launches": analysis.launches.iter().map(launch).collect::<Vec<_>>(),
        "remarks": text::remarks(analysis),
    })
}

fn fence((fence, finding): &(Fence, Finding)) -> Value {
    let line = |line: &Line| json!({"file": line.file, "line": line.line});
    json!({
        "file": finding.line.as_ref().map(|line| &line.file),
        "line": finding.line.as_ref().map(|line| line.line),
        "inlined": fence.place.lines.iter().map(line).collect::<Vec<_>>(),
        "ptx_line": fence.place.ptx_line,
        "instruction": fence.instruction,
        "executions": finding.executions,
        "verdict": finding.verdict.name(),
        "variant": finding.verdict.variant(),
        "reason": finding.reason,
        "accesses": finding.accesses.iter().map(access).collect::<Vec<_>>(),
    })
}

fn access(Named { access, word }: &Named) -> Value {
    let line = access.place.lines.first();
    json!({
        "instruction": access.instruction,
        "file": line.map(|line| &line.file),
        "line": line.map(|line| line.line),
        "ptx_line": access.place.ptx_line,
        "buffer": word.as_ref().map(|word| &word.0),
        "offset": word.as_ref().map(|word| word.1),
    })
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn outputs(outputs: &Outputs) -> (&'static str, &[String]) {
    match outputs {
        Outputs::Identical => ("identical", &[]),
        Outputs::Vary(buffers) => ("non-deterministic", buffers),
        Outputs::Differ(buffers) => ("differs", buffers),
    }
}

fn launch(
    Launch {
        source,
        observation: seen,
        verification,
    }: &Launch,
) -> Value {
    let verification = verification
        .as_ref()
        .map(|verification| match verification {
            Ok(found) => {
                let (speed, (result, buffers)) = (Speed::of(found), outputs(&found.outputs));
                json!({
                    "outputs": result,
                    "buffers": buffers,
                    "runs": found.original_times.len(),
                    "original_ns": nanoseconds(speed.original),
                    "advised_ns": nanoseconds(speed.advised),
                    "speedup": speed.ratio,
                    "within_noise": speed.is_noise,
                })
            }
            Err(why) => json!({"outputs": "failed", "message": why}),
        });
    let (result, buffers) = outputs(&seen.outputs);
    json!({
        "capsule": source.path.to_string_lossy(),
        "launch": source.number,
        "grid": source.grid,
        "block": source.block,
        "device": seen.device,
        "outputs": result,
        "buffers": buffers,
        "original_ns": nanoseconds(seen.original_time),
        "instrumented_ns": seen.instrumented_times.iter().copied().map(nanoseconds).collect::<Vec<_>>(),
        "slowdown": text::slowdown(seen),
        "tracked_bytes": seen.tracked_bytes,
        "shadow_bytes": seen.shadow_bytes,
        "bookkeeping_bytes": seen.bookkeeping_bytes,
        "verification": verification,
    })
}
