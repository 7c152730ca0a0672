//! How the parts of a capsule read, in `replay` and in `capsule`.

use crate::terminal::Terminal;
use cuda_api::text::{clipped, escape};
use replay::{Report, Verdict};
use serde_json::{Value, json};
use std::io::{self, Write};
use trace_format::capsule::{Capsule, Device, Ending, MemoryKind, Place};
use trace_format::size;

const NAME_CHARACTERS: usize = 200;
const LABEL_CHARACTERS: usize = 48;

pub fn print_title(capsule: &Capsule, terminal: &mut Terminal) -> io::Result<()> {
    let (launch, style) = (capsule.launch(), terminal.styles.name);
    let name = clipped(&cuda_api::demangle(&launch.kernel), NAME_CHARACTERS);
    let (number, program) = (launch.number, escape(&launch.program));
    writeln!(
        terminal,
        "launch {number} of {style}{}{style:#} in {program}",
        escape(&name)
    )
}

pub fn print_remarks(remarks: &[String], terminal: &mut Terminal) -> io::Result<()> {
    let style = terminal.styles.warning;
    (remarks.iter())
        .try_for_each(|remark| writeln!(terminal, "{style}remark:{style:#} {}", escape(remark)))
}

pub fn device(device: &Device) -> String {
    let ([major, minor], version) = (device.capability, device.driver_version);
    let (release, update) = (version / 1000, version % 1000 / 10);
    format!(
        "{} (sm_{major}{minor}, CUDA {release}.{update})",
        device.name
    )
}

/// How the recorded launch ended, if it was seen to.
pub fn status(capsule: &Capsule) -> Option<String> {
    Some(replay::status_name(match capsule.ending()? {
        Ending::Completed => 0,
        Ending::Failed(status) => status,
    }))
}

/// The verdict in a sentence. A recorded fault that does not recur is a difference.
pub fn conclusion(report: &Report) -> String {
    match (report.verdict(), report.recorded) {
        (Verdict::Differs, Some(Ending::Failed(status))) => format!(
            "differs: it completed, but the recorded launch failed with {}",
            replay::status_name(status)
        ),
        _ => report.conclusion(),
    }
}

pub fn kind(place: &Place) -> &'static str {
    match place {
        Place::Global { .. } => "global",
        Place::Array(_) => "array",
        Place::Memory { kind, .. } => match kind {
            MemoryKind::Device => "device",
            MemoryKind::Pooled => "pooled",
            MemoryKind::Virtual => "virtual",
            MemoryKind::Managed => "managed",
            MemoryKind::Pinned => "pinned",
        },
    }
}

/// A buffer's number, label, address and size.
pub fn buffer_cells(capsule: &Capsule, index: usize) -> [String; 4] {
    let buffer = &capsule.buffers()[index];
    [
        (index + 1).to_string(),
        clipped(&replay::label(buffer), LABEL_CHARACTERS),
        buffer
            .address()
            .map(|address| format!("{address:#x}"))
            .unwrap_or_default(),
        size::format(buffer.bytes),
    ]
}

pub fn buffer_json(capsule: &Capsule, index: usize) -> Value {
    let buffer = &capsule.buffers()[index];
    let name = match &buffer.place {
        Place::Global { name, .. } => Some(name),
        _ => None,
    };
    json!({
        "number": index + 1,
        "kind": kind(&buffer.place),
        "name": name,
        "allocation": buffer.allocation,
        "address": buffer.address().map(|address| format!("{address:#x}")),
        "bytes": buffer.bytes,
    })
}
