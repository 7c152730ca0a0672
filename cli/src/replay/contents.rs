//! `cutape capsule`: describes a capsule, reads its buffers or exports it, all without a GPU.

use super::words;
use crate::table::Table;
use crate::terminal::Terminal;
use crate::{Outcome, numbers, output_file};
use anyhow::{Context, Result, ensure};
use cuda_api::text::{counted, escape};
use replay::contents;
use serde_json::json;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use trace_format::capsule::{Attribute, Capsule, Ending, When};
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
        writeln!(terminal, "{}", json!(replay::json::capsule(&capsule)?))?;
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
        !args.after || capsule.ending() == Some(Ending::Completed),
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
        contents::read_range(capsule, index, when, range).try_for_each(|bytes| take(&bytes?))
    };
    let source = numbers::Source {
        number,
        bytes: buffer.bytes,
        title: format!(
            "({side}): {}, {}",
            replay::label(buffer),
            size::format(buffer.bytes)
        ),
        json: json!(replay::json::buffer_side(capsule, index, side)),
        reader: &reader,
    };
    numbers::show(&source, &args.numbers, args.json, terminal)
}

fn describe(capsule: &Capsule, terminal: &mut Terminal) -> Result<()> {
    let (launch, code) = (capsule.launch(), capsule.code()?);
    words::print_title(capsule, terminal)?;
    writeln!(
        terminal,
        "recorded on {}",
        escape(&contents::describe_device(&launch.device))
    )?;
    let shape = |[x, y, z]: [u32; 3]| format!("{x}x{y}x{z}");
    write!(
        terminal,
        "grid {}, block {}",
        shape(launch.grid),
        shape(launch.block)
    )?;
    if let Some(cluster) = contents::cluster(launch) {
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
    match contents::recorded_status(capsule) {
        Some(status) => writeln!(terminal, "ended with {status}")?,
        None => writeln!(
            terminal,
            "not seen to end: the kernel hung, or the program died first"
        )?,
    }
    words::print_remarks(&launch.remarks, terminal)?;

    let rows = launch
        .parameters
        .iter()
        .enumerate()
        .map(|(index, parameter)| {
            let bytes = &launch.arguments[parameter.range()];
            let value = (bytes.len() <= 8)
                .then(|| format!("{:#x}", trace_format::varint::little_endian(bytes)));
            let targets = contents::pointers(capsule, parameter.range()).into_iter();
            let targets: Vec<_> = targets
                .map(|to| format!("buffer {} + {}", to.buffer, to.offset))
                .collect();
            [
                index.to_string(),
                parameter.size.to_string(),
                value.unwrap_or_default(),
                targets.join(", "),
            ]
        });
    let parameters = Table {
        headings: [">parameter", ">bytes", "value", "points to"],
        rows: rows.collect(),
    };
    parameters.print(usize::MAX, terminal)?;
    let buffer = |index: usize| {
        let [number, label, address, size] = words::buffer_cells(capsule, index);
        let kind = contents::kind(&capsule.buffers()[index].place);
        let changed = match capsule.ending() {
            Some(Ending::Completed) if capsule.changed_bytes(index) > 0 => "yes",
            Some(Ending::Completed) => "no",
            _ => "unknown",
        };
        [number, label, kind.into(), address, size, changed.into()]
    };
    let keys = contents::listing_keys(capsule);
    let mut order = Vec::from_iter(0..keys.len());
    order.sort_by_key(|index| keys[*index]);
    let buffers = Table {
        headings: [">number", "buffer", "kind", "address", ">size", "changed"],
        rows: order.into_iter().map(buffer).collect(),
    };
    Ok(buffers.print(usize::MAX, terminal)?)
}
