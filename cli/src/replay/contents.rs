//! `cutape capsule`: describes a capsule, reads its buffers or exports it, all without a GPU.

use super::words;
use crate::table::Table;
use crate::terminal::Terminal;
use crate::{Outcome, numbers, output_file};
use anyhow::{Context, Result, ensure};
use cuda_api::text::{counted, escape};
use serde_json::{Value, json};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use trace_format::capsule::{Attribute, Capsule, Parameter, When};
use trace_format::size;

/// Describe a capsule, read one of its buffers, or export it as a C program; needs no GPU
#[derive(clap::Args)]
pub struct Args {
    /// The capsule
    #[arg(value_hint = clap::ValueHint::FilePath)]
    capsule: PathBuf,

    /// The buffer to show as numbers, by its number in the description
    number: Option<u64>,

    /// Show it as the kernel left it [default: as the kernel was given it]
    #[arg(long, requires = "number")]
    after: bool,

    #[command(flatten)]
    numbers: numbers::Args,

    /// Write a C program, the module, the data and a Makefile into this new folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["number", "json"], value_hint = clap::ValueHint::DirPath)]
    export: Option<PathBuf>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let capsule = Capsule::open(&args.capsule)?;
    if let Some(out) = &args.numbers.npy {
        output_file::spare(out, [args.capsule.clone()])?;
    }
    if let Some(folder) = &args.export {
        replay::export::export(&capsule, folder)
            .with_context(|| format!("cannot export {}", args.capsule.display()))?;
        terminal.note(format_args!(
            "wrote {}; `make run` there repeats the launch",
            folder.display()
        ));
    } else if let Some(number) = args.number {
        show_buffer(&capsule, number, &args, terminal)?;
    } else if args.json {
        writeln!(terminal, "{}", as_json(&capsule)?)?;
    } else {
        describe(&capsule, terminal)?;
    }
    Ok(Outcome::Clean)
}

fn show_buffer(capsule: &Capsule, number: u64, args: &Args, terminal: &mut Terminal) -> Result<()> {
    let (path, count) = (args.capsule.display(), capsule.buffers().len() as u64);
    ensure!(
        (1..=count).contains(&number),
        "there is no buffer {number}: {path} holds {}",
        counted(count, "buffer")
    );
    ensure!(
        !args.after || capsule.ending() == Some(trace_format::capsule::Ending::Completed),
        "{path} holds no results, since its launch did not complete"
    );
    let index = number as usize - 1;
    let buffer = &capsule.buffers()[index];
    let (when, side) = if args.after {
        (When::After, "after")
    } else {
        (When::Before, "before")
    };
    let reader = |range: Range<u64>, take: numbers::Take| {
        let size = trace_format::capsule::BLOCK_BYTES as u64;
        for block in range.start / size..range.end.div_ceil(size) {
            let (bytes, start) = (capsule.block(index, when, block as usize)?, block * size);
            let end = (range.end - start).min(size);
            take(&bytes[range.start.saturating_sub(start) as usize..end as usize])?;
        }
        Ok(())
    };
    let mut json = words::buffer_json(capsule, index);
    json["when"] = json!(side);
    let source = numbers::Source {
        number,
        bytes: buffer.bytes,
        title: format!(
            "({side}): {}, {}",
            replay::label(buffer),
            size::format(buffer.bytes)
        ),
        json,
        reader: &reader,
    };
    numbers::show(&source, &args.numbers, args.json, terminal)
}

/// Each pointer in a parameter: where it is, the number of its buffer and its offset in that.
fn pointers(capsule: &Capsule, parameter: &Parameter) -> Vec<(usize, usize, u64)> {
    let (range, arguments) = (parameter.range(), &capsule.launch().arguments);
    let pointer = |at: usize| {
        let word = u64::from_le_bytes(*arguments[at..range.end].first_chunk()?);
        (1..).zip(capsule.buffers()).find_map(|(number, buffer)| {
            let offset = word.checked_sub(buffer.address()?)?;
            (offset < buffer.bytes).then_some((at - range.start, number, offset))
        })
    };
    (range.start.next_multiple_of(8)..range.end)
        .step_by(8)
        .filter_map(pointer)
        .collect()
}

fn cluster(capsule: &Capsule) -> Option<[u32; 3]> {
    let mut attributes = capsule.launch().attributes.iter();
    Some(
        attributes
            .find(|attribute| attribute.id == Attribute::CLUSTER)?
            .value,
    )
}

fn describe(capsule: &Capsule, terminal: &mut Terminal) -> Result<()> {
    let (launch, code) = (capsule.launch(), capsule.code()?);
    words::print_title(capsule, terminal)?;
    writeln!(
        terminal,
        "recorded on {}",
        escape(&words::device(&launch.device))
    )?;
    let shape = |[x, y, z]: [u32; 3]| format!("{x}x{y}x{z}");
    write!(
        terminal,
        "grid {}, block {}",
        shape(launch.grid),
        shape(launch.block)
    )?;
    if let Some(cluster) = cluster(capsule) {
        write!(terminal, ", cluster {}", shape(cluster))?;
    }
    if launch.attributes.contains(&Attribute::COOPERATIVE) {
        write!(terminal, ", cooperative")?;
    }
    writeln!(
        terminal,
        ", {} of dynamic shared memory",
        size::format(launch.shared_bytes.into())
    )?;
    let members = replay::architectures(&code).join(", ");
    writeln!(
        terminal,
        "module of {}: {members}",
        size::format(code.len() as u64)
    )?;
    if !launch.objects.is_empty() {
        writeln!(
            terminal,
            "texture and surface objects: {}",
            launch.objects.len()
        )?;
    }
    match words::status(capsule) {
        Some(status) => writeln!(terminal, "ended with {status}")?,
        None => writeln!(
            terminal,
            "not seen to end: the kernel hung, or the program died first"
        )?,
    }
    words::print_remarks(&launch.remarks, terminal)?;

    let parameter = |(index, parameter): (usize, &Parameter)| {
        let bytes = &launch.arguments[parameter.range()];
        let value = (bytes.len() <= 8)
            .then(|| format!("{:#x}", trace_format::varint::little_endian(bytes)));
        let targets = pointers(capsule, parameter).into_iter();
        let targets: Vec<_> = targets
            .map(|(_, number, offset)| format!("buffer {number} + {offset}"))
            .collect();
        [
            index.to_string(),
            parameter.size.to_string(),
            value.unwrap_or_default(),
            targets.join(", "),
        ]
    };
    let parameters = Table {
        headings: [">parameter", ">bytes", "value", "points to"],
        rows: launch
            .parameters
            .iter()
            .enumerate()
            .map(parameter)
            .collect(),
    };
    parameters.print(usize::MAX, terminal)?;
    let buffer = |index: usize| {
        let [number, label, address, size] = words::buffer_cells(capsule, index);
        let kind = words::kind(&capsule.buffers()[index].place);
        let changed = match capsule.ending() {
            Some(trace_format::capsule::Ending::Completed) if capsule.changed_bytes(index) > 0 => {
                "yes"
            }
            Some(trace_format::capsule::Ending::Completed) => "no",
            _ => "unknown",
        };
        [number, label, kind.into(), address, size, changed.into()]
    };
    let buffers = Table {
        headings: [">number", "buffer", "kind", "address", ">size", "changed"],
        rows: (0..capsule.buffers().len()).map(buffer).collect(),
    };
    Ok(buffers.print(usize::MAX, terminal)?)
}

fn as_json(capsule: &Capsule) -> Result<Value> {
    let (launch, code) = (capsule.launch(), capsule.code()?);
    let parameter = |parameter: &Parameter| {
        let bytes = launch.arguments[parameter.range()].iter();
        let pointer = |(at, buffer, offset)| json!({"at": at, "buffer": buffer, "offset": offset});
        json!({
            "offset": parameter.offset,
            "size": parameter.size,
            "bytes": bytes.map(|byte| format!("{byte:02x}")).collect::<String>(),
            "pointers": pointers(capsule, parameter).into_iter().map(pointer).collect::<Vec<_>>(),
        })
    };
    let buffer = |index| {
        let mut line = words::buffer_json(capsule, index);
        line["changed_block_bytes"] = json!(capsule.changed_bytes(index));
        line
    };
    Ok(json!({
        "version": trace_format::capsule::VERSION,
        "kernel": launch.kernel,
        "launch": launch.number,
        "program": launch.program,
        "device": launch.device,
        "grid": launch.grid,
        "block": launch.block,
        "cluster": cluster(capsule),
        "cooperative": launch.attributes.contains(&Attribute::COOPERATIVE),
        "shared_bytes": launch.shared_bytes,
        "module": {"bytes": code.len(), "members": replay::architectures(&code)},
        "params": launch.parameters.iter().map(parameter).collect::<Vec<_>>(),
        "objects": launch.objects.len(),
        "buffers": (0..capsule.buffers().len()).map(buffer).collect::<Vec<_>>(),
        "status": words::status(capsule),
        "remarks": launch.remarks,
    }))
}
