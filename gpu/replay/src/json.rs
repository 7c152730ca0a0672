//! The JSON forms of a capsule and of a replay's report. Keys are only ever added.

use crate::code::architectures;
use crate::contents::{self, Pointer};
use crate::report::{BufferReport, Ending, Report};
use cuda_api::Status;
use serde::Serialize;
use trace_format::capsule::{Attribute, Capsule, Device, Error, Place, VERSION};

#[derive(Serialize)]
struct BufferJson<'a, More> {
    number: usize,
    kind: &'static str,
    name: Option<&'a str>,
    allocation: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    part: Option<trace_format::capsule::Part>,
    address: Option<String>,
    bytes: u64,
    #[serde(flatten)]
    more: More,
}

fn buffer<More>(capsule: &Capsule, index: usize, more: More) -> BufferJson<'_, More> {
    let buffer = &capsule.buffers()[index];
    BufferJson {
        number: index + 1,
        kind: contents::kind(&buffer.place),
        name: match &buffer.place {
            Place::Global { name, .. } => Some(name),
            _ => None,
        },
        allocation: buffer.allocation,
        part: buffer.part,
        address: buffer.address().map(|address| format!("{address:#x}")),
        bytes: buffer.bytes,
        more,
    }
}

/// One buffer, as it was `when` the launch ran: `before` or `after`.
pub fn buffer_side(capsule: &Capsule, index: usize, when: &'static str) -> impl Serialize {
    #[derive(Serialize)]
    struct Side {
        when: &'static str,
    }
    buffer(capsule, index, Side { when })
}

#[derive(Serialize)]
struct CapsuleJson<'a> {
    version: u32,
    kernel: &'a str,
    launch: u64,
    program: &'a str,
    device: &'a Device,
    grid: [u32; 3],
    block: [u32; 3],
    cluster: Option<[u32; 3]>,
    cooperative: bool,
    shared_bytes: u32,
    module: ModuleJson,
    params: Vec<ParameterJson>,
    objects: usize,
    buffers: Vec<BufferJson<'a, Changes>>,
    status: Option<String>,
    remarks: &'a [String],
}

#[derive(Serialize)]
struct ModuleJson {
    bytes: usize,
    members: Vec<String>,
}

#[derive(Serialize)]
struct ParameterJson {
    offset: u32,
    size: u32,
    bytes: String,
    pointers: Vec<Pointer>,
}

#[derive(Serialize)]
struct Changes {
    changed_block_bytes: u64,
}

/// What a capsule holds.
pub fn capsule(capsule: &Capsule) -> Result<impl Serialize, Error> {
    let (launch, code) = (capsule.launch(), capsule.code()?);
    let params = launch.parameters.iter().map(|layout| ParameterJson {
        offset: layout.offset,
        size: layout.size,
        bytes: launch.arguments[layout.range()]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect(),
        pointers: contents::pointers(capsule, layout.range()),
    });
    let buffer = |index| {
        let changed_block_bytes = capsule.changed_bytes(index);
        buffer(
            capsule,
            index,
            Changes {
                changed_block_bytes,
            },
        )
    };
    Ok(CapsuleJson {
        version: VERSION,
        kernel: &launch.kernel,
        launch: launch.number,
        program: &launch.program,
        device: &launch.device,
        grid: launch.grid,
        block: launch.block,
        cluster: contents::cluster(launch),
        cooperative: launch.attributes.contains(&Attribute::COOPERATIVE),
        shared_bytes: launch.shared_bytes,
        module: ModuleJson {
            bytes: code.len(),
            members: architectures(&code),
        },
        params: params.collect(),
        objects: launch.objects.len(),
        buffers: (0..capsule.buffers().len()).map(buffer).collect(),
        status: contents::recorded_status(capsule).map(|status| status.to_string()),
        remarks: &launch.remarks,
    })
}

#[derive(Serialize)]
struct ReportJson<'a> {
    kernel: &'a str,
    launch: u64,
    device: &'a str,
    result: &'static str,
    message: String,
    status: Option<String>,
    recorded_status: Option<String>,
    tries: u32,
    relocated: usize,
    buffers: Vec<BufferJson<'a, Comparison>>,
    timing: Option<Timing>,
    remarks: Vec<String>,
}

#[derive(Serialize)]
struct Comparison {
    changed: bool,
    result: &'static str,
    varies: bool,
    steady_offset: Option<u64>,
    first_offset: Option<u64>,
    differing_bytes: u64,
    largest_error: Option<ErrorSize>,
    largest_relative_error: Option<ErrorSize>,
    outside_tolerance: Option<u64>,
}

#[derive(Serialize)]
struct Timing {
    runs: usize,
    min_ns: u64,
    median_ns: u64,
    max_ns: u64,
}

/// A number, or the string `inf`, since JSON has no infinity.
struct ErrorSize(f64);

impl Serialize for ErrorSize {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0.is_finite() {
            true => out.serialize_f64(self.0),
            false => out.serialize_str("inf"),
        }
    }
}

/// What a replay of this capsule found.
pub fn report<'a>(capsule: &'a Capsule, report: &'a Report) -> impl Serialize {
    let buffer = |found: &BufferReport| {
        let errors = found.difference.and_then(|difference| difference.errors);
        let comparison = Comparison {
            changed: found.changed,
            result: found.verdict.name(),
            varies: found.varies,
            steady_offset: found.steady_offset,
            first_offset: found.difference.map(|d| d.first_offset),
            differing_bytes: found.difference.map_or(0, |d| d.bytes),
            largest_error: errors.map(|errors| ErrorSize(errors.absolute)),
            largest_relative_error: errors.map(|errors| ErrorSize(errors.relative)),
            outside_tolerance: errors.map(|errors| errors.outside),
        };
        buffer(capsule, found.index, comparison)
    };
    ReportJson {
        kernel: &capsule.launch().kernel,
        launch: capsule.launch().number,
        device: &report.device.name,
        result: report.verdict().name(),
        message: report.conclusion(),
        status: match report.ending {
            Ending::Completed => Some(Status::SUCCESS.to_string()),
            Ending::Failed(status) => Some(Status(status).to_string()),
            Ending::Hung(_) => None,
        },
        recorded_status: contents::recorded_status(capsule).map(|status| status.to_string()),
        tries: report.tries,
        relocated: report.relocated,
        buffers: report.buffers.iter().map(buffer).collect(),
        timing: report.spread().map(|[min_ns, median_ns, max_ns]| Timing {
            runs: report.times.len(),
            min_ns,
            median_ns,
            max_ns,
        }),
        remarks: report.all_remarks(capsule.launch()),
    }
}
