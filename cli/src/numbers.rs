//! Shows a buffer as numbers of a chosen type, or writes it as a NumPy array.

use crate::table::grouped;
use crate::terminal::Terminal;
use anyhow::{Context, Result};
use cuda_api::text::escape;
use serde_json::{Value, json};
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use trace_format::buffers::npy;
use trace_format::buffers::numbers::{Statistics, Type};
use trace_format::size;

/// How many numbers are printed if `--count` is not given.
const SHOWN: u64 = 64;
const PER_LINE: u64 = 8;

/// For a command that has an argument called `number`.
#[derive(clap::Args)]
#[group(id = "numbers")]
pub struct Args {
    /// The type of its numbers: u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32 or f64
    #[arg(
        long = "type",
        value_name = "TYPE",
        default_value = "u8",
        requires = "number"
    )]
    of: Type,

    /// Start this many bytes in
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = size::parse, requires = "number")]
    offset: u64,

    /// Take this many numbers and print them all [default: take all, and print the first 64]
    #[arg(long, value_name = "N", requires = "number")]
    count: Option<u64>,

    /// Write the numbers as a NumPy array; bf16 becomes float32
    #[arg(long, value_name = "FILE", requires = "number", value_hint = clap::ValueHint::FilePath)]
    pub npy: Option<PathBuf>,
}

/// Is given a range of a buffer's bytes, piece by piece.
pub type Take<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// A buffer of a trace or of a capsule.
pub struct Source<'a> {
    pub number: u64,
    pub bytes: u64,
    /// What follows its number in the heading.
    pub title: String,
    pub json: Value,
    /// Cuts the range only at multiples of 8 bytes, so that numbers stay whole.
    pub reader: &'a dyn Fn(Range<u64>, Take) -> Result<()>,
}

impl Source<'_> {
    fn read(&self, range: Range<u64>, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        (self.reader)(range, &mut take)
    }
}

pub fn show(saved: &Source, args: &Args, as_json: bool, terminal: &mut Terminal) -> Result<()> {
    let of = args.of;
    let range = of.range(args.offset, args.count, saved.number, saved.bytes)?;
    let count = (range.end - range.start) / of.size() as u64;
    let mut statistics = Statistics::default();
    let bar = terminal.progress("Reading", range.end - range.start);
    saved.read(range.clone(), |bytes| {
        statistics.add(of, bytes);
        bar.inc(bytes.len() as u64);
        Ok(())
    })?;
    // Only now, so that a damaged buffer does not cost the user an earlier file of that name.
    if let Some(path) = &args.npy {
        export(saved, range.clone(), of, path)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    drop(bar);

    let (least, most) = statistics.extremes.unzip();
    if as_json {
        let mut line = saved.json.clone();
        line["type"] = json!(of.to_string());
        line["count"] = json!(count);
        line["min"] = least.into();
        line["max"] = most.into();
        line["nans"] = json!(statistics.nans);
        return Ok(writeln!(terminal, "{line}")?);
    }
    let strong = terminal.styles.strong;
    let (number, title) = (saved.number, escape(&saved.title));
    writeln!(terminal, "{strong}buffer {number}{strong:#} {title}")?;
    write!(terminal, "{} of {of}", grouped(count))?;
    if let Some((least, most)) = statistics.extremes {
        write!(terminal, ", minimum {least}, maximum {most}")?;
    }
    if of.is_float() {
        write!(terminal, ", {} NaN", grouped(statistics.nans))?;
    }
    writeln!(terminal)?;
    if let Some(path) = &args.npy {
        terminal.note(format_args!("wrote {}", path.display()));
        return Ok(());
    }
    let shown = args.count.unwrap_or(SHOWN).min(count);
    print_numbers(saved, range.start, shown, of, terminal)?;
    if shown < count {
        let rest = grouped(count - shown);
        writeln!(
            terminal,
            "and {rest} more (--offset and --count pick others)"
        )?;
    }
    Ok(())
}

fn print_numbers(
    saved: &Source,
    start: u64,
    count: u64,
    of: Type,
    terminal: &mut Terminal,
) -> Result<()> {
    let faint = terminal.styles.faint;
    let digits = count.saturating_sub(1).to_string().len();
    let width = match of {
        Type::F64 => 22,
        Type::U64 | Type::I64 => 20,
        Type::F16 | Type::Bf16 | Type::F32 => 13,
        Type::U32 | Type::I32 => 11,
        Type::U16 | Type::I16 => 6,
        Type::U8 | Type::I8 => 4,
    };
    let mut index = 0;
    saved.read(start..start + count * of.size() as u64, |bytes| {
        for number in of.numbers(bytes) {
            if index % PER_LINE == 0 {
                write!(terminal, "{faint}{index:digits$}:{faint:#}")?;
            }
            write!(terminal, " {:>width$}", number.to_string())?;
            index += 1;
            if index % PER_LINE == 0 || index == count {
                writeln!(terminal)?;
            }
        }
        Ok(())
    })
}

fn export(saved: &Source, range: Range<u64>, of: Type, path: &Path) -> Result<()> {
    let mut file = File::create(path)?;
    file.write_all(&npy::header(
        of,
        (range.end - range.start) / of.size() as u64,
    ))?;
    saved.read(range, |bytes| Ok(file.write_all(&npy::data(of, bytes))?))
}
