//! Reads a log of `zluda_trace`, `zluda_dump` or cutape into a trace, for every reader.
//!
//! A log has no times or threads. What it has and cannot be read stays as a remark. The text goes
//! through `lines`, `frame` and `entries`, and `importer` encodes each call that comes out.

mod code;
mod dialect;
mod dump_folder;
mod encode;
mod entries;
mod frame;
mod importer;
pub mod limits;
mod line;
mod lines;
mod machine;
mod names;
mod prefix;
mod search;

pub use entries::Counted;
pub use search::{Log, find};

use dump_folder::ModuleFiles;
use entries::Entries;
use frame::Found;
use importer::Importer;
use prefix::{Origin, Origins};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use trace_format::meta::Meta;

/// Why a log gave no trace.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No line shows a call.
    #[error(
        "it is no trace folder, no bundle, and no log with lines like `cuInit(Flags: 0) -> CUDA_SUCCESS` \
         (a log must be UTF-8, or UTF-16 with a byte order mark)"
    )]
    NoCalls,
    /// Lines start calls, and none ends one.
    #[error(
        "line {0} holds a part of a call, but no call is whole up to its `-> STATUS`; were the lines cut off or escaped?"
    )]
    OnlyParts(u64),
    /// The prefixes name too many processes.
    #[error("by line {0}, its prefixes name more than {limit} processes; pick some out with grep", limit = limits::PROCESSES)]
    TooManyProcesses(u64),
    /// Reading the log failed.
    #[error(transparent)]
    Read(io::Error),
    /// Writing the trace failed.
    #[error("cannot write its calls to a temporary folder: {0}")]
    Write(#[from] io::Error),
}

/// The lines of a log that one process wrote.
struct Writing {
    origin: Origin,
    entries: Entries,
    importer: Importer,
}

/// Writes each process of a log as a folder in `trace`. `place` orders the logs of one trace.
/// Gives the lines that are neither calls nor remarks, such as a program's own output.
pub fn import(log: &Log, place: u64, trace: &Path) -> Result<Counted, Error> {
    let mut lines = lines::of(File::open(&log.file).map_err(Error::Read)?);
    let first = lines.by_ref().take(limits::SURVEYED_LINES);
    let first: Vec<_> = first.collect::<io::Result<_>>().map_err(Error::Read)?;
    let origins = Origins::judged_by(first.iter().map(|line| &*line.text));
    let files = log.owns_folder.then(|| ModuleFiles::beside(&log.file));
    let files = files.transpose().map_err(Error::Read)?.unwrap_or_default();
    let name = log.name();
    let begin = |files| {
        io::Result::Ok(Writing {
            origin: Origin::default(),
            entries: Entries::default(),
            importer: Importer::create(&unused(trace, &name), place, files)?,
        })
    };
    // The first process also takes the calls that name none.
    let (mut processes, mut indices, mut current) = (vec![begin(files)?], HashMap::new(), 0);
    for line in first.into_iter().map(Ok).chain(lines) {
        let line = line.map_err(Error::Read)?;
        let found = frame::find(&line.text);
        let prefix = &line.text[..found.start().unwrap_or(line.text.len())];
        if quotes_a_call(prefix) {
            processes[current].entries.skipped.add(1, line.number);
            continue;
        }
        let origin = origins.of(prefix);
        let known = origin.as_ref().and_then(|origin| indices.get(origin));
        current = match (known.copied(), origin, &found) {
            (Some(index), ..) => index,
            (
                _,
                _,
                Found::Nothing
                | Found::Opening {
                    is_certain: false, ..
                },
            ) => current,
            (_, None, _) => 0,
            (_, Some(_), _) if indices.len() == limits::PROCESSES => {
                return Err(Error::TooManyProcesses(line.number));
            }
            (_, Some(origin), _) => {
                let index = indices.len();
                if index > 0 {
                    processes.push(begin(ModuleFiles::default())?);
                }
                processes[index].origin = origin.clone();
                indices.insert(origin, index);
                index
            }
        };
        let Writing {
            entries, importer, ..
        } = &mut processes[current];
        entries.push(&line, found);
        (entries.take_finished()).try_for_each(|entry| importer.add(entry))?;
    }
    finish(processes, &name, place, trace)
}

/// Whether any line of a log starts a call.
pub fn holds_a_call(log: &Log) -> bool {
    let Ok(file) = File::open(&log.file) else {
        return false;
    };
    lines::of(file).map_while(Result::ok).any(|line| {
        !matches!(
            frame::find(&line.text),
            Found::Nothing
                | Found::Opening {
                    is_certain: false,
                    ..
                }
        )
    })
}

/// Whether what follows repeats a call: in cutape's closing lines, or in PowerShell's error record.
fn quotes_a_call(prefix: &str) -> bool {
    prefix.contains("cutape: ") || prefix.contains("+ CategoryInfo")
}

/// A path in `trace` that is not taken yet.
fn unused(trace: &Path, name: &str) -> PathBuf {
    let mut path = trace.join(name);
    for number in 2.. {
        if !path.exists() {
            break;
        }
        path = trace.join(format!("{name}.{number}"));
    }
    path
}

fn finish(
    mut processes: Vec<Writing>,
    name: &str,
    place: u64,
    trace: &Path,
) -> Result<Counted, Error> {
    let (mut skipped, mut broken) = (Counted::default(), Counted::default());
    for Writing {
        entries, importer, ..
    } in &mut processes
    {
        (entries.take_rest().into_iter()).try_for_each(|entry| importer.add(entry))?;
        skipped.add(entries.skipped.lines, entries.skipped.first);
        broken.add(entries.broken.lines, entries.broken.first);
    }
    if processes.iter().all(|process| process.importer.calls == 0) {
        (processes.iter()).try_for_each(|process| fs::remove_dir_all(&process.importer.folder))?;
        return Err(match broken.lines {
            0 => Error::NoCalls,
            _ => Error::OnlyParts(broken.first),
        });
    }
    let are_several = processes.len() > 1;
    for Writing {
        origin,
        entries,
        importer,
    } in processes
    {
        let meta = Meta {
            format_version: trace_format::VERSION,
            run_id: format!("log-{place}"),
            rank: origin.rank.filter(|_| are_several),
            from_log: true,
            ..Meta::default()
        };
        let folder = importer.folder.clone();
        importer.finish(meta, entries.broken)?;
        if are_several {
            let rank = origin.rank.map(|rank| format!("rank{rank}"));
            let parts = [Some(name.to_owned()), origin.other, rank];
            let parts: Vec<_> = parts.into_iter().flatten().collect();
            fs::rename(folder, unused(trace, &parts.join("-")))?;
        }
    }
    Ok(skipped)
}

#[cfg(test)]
mod properties;
