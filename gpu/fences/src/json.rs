//! The JSON form of one kernel's analysis. Keys are only ever added.

use crate::{Analysis, Fence, Finding, Launch, Line, Named, Outputs};
use serde::Serialize;
use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;

#[derive(Serialize)]
struct KernelJson<'a> {
    kernel: &'a str,
    name: String,
    fences: Vec<FenceJson<'a>>,
    advice: usize,
    applied: usize,
    saved_ptx: Option<Cow<'a, str>>,
    launches: Vec<LaunchJson<'a>>,
    remarks: Vec<String>,
}

/// `saved` is the file that holds the advised PTX.
pub fn kernel<'a>(analysis: &'a Analysis, saved: Option<&'a Path>) -> impl Serialize {
    KernelJson {
        kernel: &analysis.group.kernel,
        name: cuda_api::demangle(&analysis.group.kernel),
        fences: analysis.fences.iter().map(fence).collect(),
        advice: analysis.advice(),
        applied: analysis.applied,
        saved_ptx: saved.map(Path::to_string_lossy),
        launches: analysis.launches.iter().map(launch).collect(),
        remarks: analysis.remarks(),
    }
}

#[derive(Serialize)]
struct FenceJson<'a> {
    file: Option<&'a String>,
    line: Option<u32>,
    inlined: &'a [Line],
    ptx_line: u32,
    instruction: &'a str,
    executions: u64,
    verdict: &'static str,
    variant: Option<u8>,
    reason: &'a str,
    accesses: Vec<AccessJson<'a>>,
}

fn fence((fence, finding): &(Fence, Finding)) -> FenceJson<'_> {
    FenceJson {
        file: finding.line.as_ref().map(|line| &line.file),
        line: finding.line.as_ref().map(|line| line.line),
        inlined: &fence.place.lines,
        ptx_line: fence.place.ptx_line,
        instruction: &fence.instruction,
        executions: finding.executions,
        verdict: finding.verdict.name(),
        variant: finding.verdict.variant(),
        reason: &finding.reason,
        accesses: finding.accesses.iter().map(access).collect(),
    }
}

#[derive(Serialize)]
struct AccessJson<'a> {
    instruction: &'a str,
    file: Option<&'a String>,
    line: Option<u32>,
    ptx_line: u32,
    buffer: Option<&'a String>,
    offset: Option<u64>,
}

fn access(Named { access, word }: &Named) -> AccessJson<'_> {
    let line = access.place.lines.first();
    AccessJson {
        instruction: &access.instruction,
        file: line.map(|line| &line.file),
        line: line.map(|line| line.line),
        ptx_line: access.place.ptx_line,
        buffer: word.as_ref().map(|word| &word.0),
        offset: word.as_ref().map(|word| word.1),
    }
}

#[derive(Serialize)]
struct LaunchJson<'a> {
    capsule: Cow<'a, str>,
    launch: u64,
    grid: [u32; 3],
    block: [u32; 3],
    device: &'a str,
    outputs: &'static str,
    buffers: &'a [String],
    original_ns: u64,
    instrumented_ns: Vec<u64>,
    slowdown: Option<f64>,
    tracked_bytes: u64,
    shadow_bytes: u64,
    bookkeeping_bytes: u64,
    verification: Option<VerificationJson<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum VerificationJson<'a> {
    Finished {
        outputs: &'static str,
        buffers: &'a [String],
        runs: usize,
        original_ns: u64,
        advised_ns: u64,
        speedup: Option<f64>,
        within_noise: bool,
    },
    Failed {
        outputs: &'static str,
        message: String,
    },
}

fn nanoseconds(time: &Duration) -> u64 {
    time.as_nanos() as u64
}

fn name_and_buffers(outputs: &Outputs) -> (&'static str, &[String]) {
    match outputs {
        Outputs::Identical => ("identical", &[]),
        Outputs::Vary(buffers) => ("non-deterministic", buffers),
        Outputs::Differ(buffers) => ("differs", buffers),
    }
}

fn launch<'a>(launch: &'a Launch) -> LaunchJson<'a> {
    let verification = launch.verification.as_ref().map(|result| match result {
        Ok(found) => {
            let (speed, (outputs, buffers)) = (found.speed(), name_and_buffers(&found.outputs));
            VerificationJson::Finished {
                outputs,
                buffers,
                runs: found.original_times.len(),
                original_ns: nanoseconds(&speed.original),
                advised_ns: nanoseconds(&speed.advised),
                speedup: speed.ratio,
                within_noise: speed.is_noise,
            }
        }
        Err(why) => VerificationJson::Failed {
            outputs: "failed",
            message: why.to_string(),
        },
    });
    let seen = &launch.observation;
    let (outputs, buffers) = name_and_buffers(&seen.outputs);
    LaunchJson {
        capsule: launch.path.to_string_lossy(),
        launch: launch.captured.number,
        grid: launch.captured.grid,
        block: launch.captured.block,
        device: &seen.device,
        outputs,
        buffers,
        original_ns: nanoseconds(&seen.original_time),
        instrumented_ns: seen.instrumented_times.iter().map(nanoseconds).collect(),
        slowdown: seen.slowdown(),
        tracked_bytes: seen.tracked_bytes,
        shadow_bytes: seen.shadow_bytes,
        bookkeeping_bytes: seen.bookkeeping_bytes,
        verification,
    }
}
