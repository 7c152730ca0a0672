//! Words what a core dump shows: the exception, its launch, its threads and its line.

use super::next::Next;
use super::streams::{counted_launches, ordinal};
use super::trouble::{Kind, Trouble, Weight, Witness};
use crate::core_dump::{Dump, Exception, Frame, Threads};
use crate::core_fault::CoreFault;
use cuda_api::text::{clipped, hex_bytes};
use serde_json::{Value, json};

const NAME_CHARACTERS: usize = 400;
/// The bytes of arguments that are shown without a trace.
const ARGUMENT_BYTES: usize = 128;

/// A short name that tells it from nothing else, since a dump shows only one kernel.
fn shown(symbol: &str) -> String {
    clipped(
        &cuda_api::names::distinct([symbol].into_iter()).concat(),
        NAME_CHARACTERS,
    )
}

fn kernel(dump: &Dump) -> String {
    (dump.kernel.as_deref()).map_or("a kernel that it does not name".to_owned(), shown)
}

fn frame_line(frame: &Frame) -> String {
    let function = frame
        .function
        .as_deref()
        .map_or("a function".to_owned(), shown);
    let place = match (frame.source(), frame.offset) {
        (Some(source), _) => format!(" at {source}"),
        (None, Some(offset)) => format!(" + {offset:#x}"),
        (None, None) => String::new(),
    };
    let inlined = if frame.inlined { ", inlined" } else { "" };
    format!("    in {function}{place}{inlined}")
}

fn index([x, y, z]: [u32; 3]) -> String {
    format!("({x},{y},{z})")
}

fn threads_line(threads: &Threads) -> String {
    let [block, first, last] = [threads.block, threads.first, threads.last].map(index);
    match threads.first == threads.last {
        true => format!("Thread {first} of block {block}:"),
        false => format!("The warp of threads {first} to {last} of block {block}:"),
    }
}

fn hex(bytes: &[u8]) -> String {
    let mut digits = Vec::new();
    hex_bytes(&mut digits, bytes);
    String::from_utf8_lossy(&digits).into_owned()
}

/// Where the threads were, and how the kernel was launched.
fn evidence(core: &CoreFault, dump: &Dump) -> Vec<String> {
    let ended = "A thread that had ended when the GPU stopped, so the dump lacks its index:";
    let mut lines = vec![dump.threads.as_ref().map_or(ended.to_owned(), threads_line)];
    lines.extend(dump.frames.iter().map(frame_line));
    lines.extend(
        match () {
            _ if dump.frames.is_empty() => Some("    at an address whose code the dump lacks"),
            _ if dump.source().is_none() => {
                Some("    The code has no line information. nvcc adds it with -lineinfo.")
            }
            _ if !dump.is_exact && dump.exception.is_some() => {
                Some("    The thread may have run on past the instruction that faulted.")
            }
            _ => None,
        }
        .map(str::to_owned),
    );
    for launch in &core.launches {
        let which = if core.fitting == 1 {
            "The"
        } else {
            "A possible"
        };
        let ordinal = ordinal(launch.place.launch, launch.place.node);
        lines.push(format!("{which} launch of {}{ordinal}:", kernel(dump)));
        lines.extend(launch.lines.iter().cloned());
    }
    if let Some(launch) = dump.launch.as_ref().filter(|_| core.launches.is_empty()) {
        let [grid, block] = [launch.grid, launch.block].map(|[x, y, z]| format!("{x}x{y}x{z}"));
        lines.push(format!("The launch had grid {grid} and block {block}."));
        let arguments = launch.arguments.as_ref().filter(|bytes| !bytes.is_empty());
        lines.extend(arguments.map(|bytes| {
            format!(
                "    arguments: {}",
                clipped(&hex(bytes), 2 * ARGUMENT_BYTES)
            )
        }));
    }
    lines.push(format!("The core dump is {}.", core.path.display()));
    lines
}

fn of_exception<'a>(
    core: &'a CoreFault,
    dump: &Dump,
    exception: Exception,
    joined: &str,
) -> Trouble<'a> {
    let (name, status) = (exception.name(), exception.status());
    let title = format!("A kernel crashed with {}", status.unwrap_or(&name));
    let place = dump
        .source()
        .map_or(String::new(), |source| format!(", at {source}"));
    let cause = format!(
        "The core dump shows the exception \"{name}\" in {}{place}.{joined}",
        kernel(dump)
    );
    Trouble {
        status,
        evidence: evidence(core, dump),
        core: Some(core),
        ..Trouble::new(Kind::GpuFault, Weight::Fatal, title, cause)
    }
}

/// The fault that a process's dump shows. Of one that cannot be read, a call's error says more.
pub(super) fn of(witness: Witness<'_>) -> Option<Trouble<'_>> {
    let summary = witness.summary;
    let core = summary.core.as_ref().filter(|core| core.shows_fault())?;
    let trouble = match &core.dump {
        Ok(dump) => {
            let joined = match core.fitting {
                0 => " No unfinished launch in the trace fits the dump.".to_owned(),
                1 => String::new(),
                count => format!(
                    " {} that may not have finished fit the dump.",
                    counted_launches(count)
                ),
            };
            of_exception(core, dump, dump.exception?, &joined)
        }
        Err(_) if summary.fault.is_some() => return None,
        Err(error) => {
            let cause = format!(
                "The driver began a core dump, but {} {error}.",
                core.path.display()
            );
            Trouble::new(
                Kind::GpuFault,
                Weight::Fatal,
                "A kernel crashed".to_owned(),
                cause,
            )
        }
    };
    let trouble = Trouble {
        process: Some(witness.index),
        suspects: Some(summary.fault.as_ref().map_or(
            &summary.in_flight,
            |fault| match fault.pinned {
                true => &fault.culprits,
                false => &fault.suspects,
            },
        )),
        next: Some(Next::read(
            "look for freed or stray pointers among its arguments",
            "check",
            &[],
        )),
        at_ns: witness.last_call_ns(),
        ..trouble
    };
    Some(match &summary.fault {
        Some(fault) => trouble.shown_by(&fault.call),
        None => trouble,
    })
}

/// What to say of a dump that gives no trouble of its own.
pub(super) fn note(core: &CoreFault) -> Option<String> {
    let path = core.path.display();
    Some(match &core.dump {
        Ok(dump) if dump.exception.is_some() => return None,
        Ok(dump) if dump.threads.is_none() => {
            format!("The core dump {path} holds no exception, and no kernel was running.")
        }
        Ok(dump) => {
            let place = dump.source().map_or(String::new(), |source| {
                format!(", with a thread at {source}")
            });
            format!(
                "The core dump {path} holds no exception. It shows {} running{place}.",
                kernel(dump)
            )
        }
        Err(error) => format!("The core dump {path} {error}."),
    })
}

/// The fault that a dump without a trace shows.
pub(super) fn alone(core: &CoreFault) -> Option<Trouble<'_>> {
    let dump = core.with_exception()?;
    Some(of_exception(core, dump, dump.exception?, ""))
}

/// Adds a dump's keys to the JSON of its trouble.
pub(super) fn add_json(core: &CoreFault, trouble: &mut Value) {
    let Some(dump) = core.with_exception() else {
        return;
    };
    let launch = dump.launch.as_ref();
    let mut object = json!({
        "file": core.path.to_string_lossy(),
        "exception": dump.exception.map(Exception::name),
        "kernel": dump.kernel,
        "threads": dump.threads,
        "frames": dump.frames,
        "exact": dump.is_exact,
        "grid": launch.map(|launch| launch.grid),
        "block": launch.map(|launch| launch.block),
        "arguments": launch.and_then(|launch| launch.arguments.as_deref()).map(hex),
    });
    object
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    trouble["core"] = object;
    let Some(kernel) = &dump.kernel else { return };
    let mut suspects = trouble["suspects"].as_array().cloned().unwrap_or_default();
    let found = suspects.iter().position(|one| one["kernel"] == **kernel);
    let mut first = match found {
        Some(index) => suspects.remove(index),
        None => json!({"kernel": kernel, "demangled": cuda_api::demangle(kernel)}),
    };
    if let Some(source) = dump.source() {
        first["source"] = source.into();
    }
    suspects.insert(0, first);
    trouble["suspects"] = suspects.into();
}
