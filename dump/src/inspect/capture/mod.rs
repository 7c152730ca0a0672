//! `--capture` and `--side-by-side`: writes a launch, and all that it needs, as a capsule.

mod code;
mod description;
mod history;
mod objects;
mod plan;
mod side_by_side;
mod source;

pub use history::History;

use super::Visit;
use super::launch::Launch;
use super::stream::{Halt, Stream};
use crate::clock;
use crate::folder::make_private;
use crate::process::Process;
use plan::Plan;
use source::{Reader, Source};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use trace_format::capsule::{Armed, Writer};
use trace_format::catalog::{Entry, Outcome};
use trace_format::{CAPSULES_FOLDER, size};

/// How much of a kernel's name goes into a file's.
const NAME_CHARACTERS: usize = 60;

/// What the two options keep for a process.
#[derive(Default)]
pub struct Capturing {
    pub history: History,
    pub codes: code::Codes,
    pub second_driver: side_by_side::Helper,
    count: AtomicU32,
}

/// What a capsule is wanted for: either, or both.
#[derive(Clone, Copy)]
pub struct Purpose {
    pub keep: bool,
    pub compare: bool,
}

/// A capsule whose "before" half is on disk.
pub struct Before {
    armed: Armed,
    sources: Vec<Source>,
    file: File,
}

/// A capsule's file, which is removed with this unless it is to be kept.
struct File {
    path: PathBuf,
    purpose: Purpose,
}

impl Drop for File {
    fn drop(&mut self) {
        if !self.purpose.keep {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

fn count(process: &Process, outcome: Outcome) {
    process.catalog(&Entry::Inspected { outcome });
}

/// Says why a launch that was chosen has no capsule.
fn refuse(visit: &mut Visit, launch: &Launch, purpose: Purpose, why: &str) {
    let process = visit.thread.process;
    let uses = [
        (purpose.keep, "capsule", Outcome::NotCaptured),
        (
            purpose.compare,
            "side-by-side comparison",
            Outcome::NotCompared,
        ),
    ];
    for (_, what, outcome) in uses.into_iter().filter(|one| one.0) {
        visit.remark(&format!("no {what}: {why}"));
        let name = short_name(launch);
        process.warn(format!(
            "no {what} of launch {} of {name}: {why}",
            launch.number
        ));
        count(process, outcome);
    }
}

fn short_name(launch: &Launch) -> String {
    let name = launch.kernel.entry.name.chars().take(NAME_CHARACTERS);
    name.map(|one| {
        if one.is_ascii_alphanumeric() {
            one
        } else {
            '_'
        }
    })
    .collect()
}

fn choose_path(visit: &Visit, launch: &Launch, purpose: Purpose) -> io::Result<PathBuf> {
    let folder = visit.thread.process.folder.as_ref();
    if !purpose.keep {
        let parent = folder.map_or_else(std::env::temp_dir, |folder| folder.path.clone());
        let name = format!(
            "cutape-{}-{:x}.part",
            visit.thread.writer.tid,
            clock::ticks()
        );
        return std::path::absolute(parent.join(name));
    }
    let folder =
        folder.ok_or_else(|| io::Error::other("there is no folder; name one with CUTAPE_OUT"))?;
    let number = visit
        .inspector
        .capturing
        .count
        .fetch_add(1, Ordering::Relaxed)
        + 1;
    let name = format!(
        "{number:04}_{}_{}.{}",
        short_name(launch),
        launch.number,
        trace_format::capsule::EXTENSION
    );
    folder.write(|path| {
        let capsules = path.join(CAPSULES_FOLDER);
        make_private(&capsules).map(|()| capsules.join(name))
    })
}

pub fn before(visit: &mut Visit, launch: &Launch, mut purpose: Purpose) -> Option<Before> {
    purpose.compare &= !visit.inspector.capturing.second_driver.has_given_up();
    if !purpose.keep && !purpose.compare {
        return None;
    }
    write_before(visit, launch, purpose)
        .inspect_err(|why| refuse(visit, launch, purpose, why))
        .ok()
}

fn write_before(visit: &mut Visit, launch: &Launch, purpose: Purpose) -> Result<Before, String> {
    let unwritable = |cause: io::Error| format!("it cannot be written: {cause}");
    let stream = Stream::idle_context(&visit.inspector.gate, launch.stream)?;
    let function = description::function(visit, launch)?;
    let mut description = description::describe(visit, launch, function)?;
    let code = visit
        .inspector
        .capturing
        .codes
        .get(visit, launch, description.device.capability)?;
    let mut plan = Plan::new(visit, launch, code.globals(visit, launch, function))?;

    let path = choose_path(visit, launch, purpose).map_err(unwritable)?;
    let mut writer = Writer::create(&path, &code.image).map_err(unwritable)?;
    let file = File { path, purpose };
    let sources = plan.write(&stream, &mut writer)?;
    (description.objects, description.remarks) = plan.finish();
    description.remarks.extend(code.caveats(visit, launch));
    let armed = writer.arm(&description).map_err(unwritable)?;

    for remark in &description.remarks {
        visit.remark(&format!("not captured: {remark}"));
    }
    if purpose.keep {
        let name = file.path.file_name().unwrap_or_default().display();
        let memory = size::format(sources.iter().map(Source::bytes).sum());
        visit.remark(&format!(
            "capsule: {CAPSULES_FOLDER}/{name}, with {memory} of memory"
        ));
        let whole = description.remarks.is_empty();
        count(
            visit.thread.process,
            if whole {
                Outcome::Captured
            } else {
                Outcome::CapturedInPart
            },
        );
    }
    Ok(Before {
        armed,
        sources,
        file,
    })
}

pub fn after(visit: &mut Visit, launch: &Launch, before: Before) {
    let Before {
        armed,
        sources,
        file,
    } = before;
    let waited = match visit.call.status.filter(|_| !visit.call.succeeded()) {
        Some(status) => Err(Halt::Failed(status)),
        None => Stream::idle_context(&visit.inspector.gate, launch.stream),
    };
    let ended = match waited {
        Ok(stream) => {
            let mut reader = Reader::new(&stream);
            armed.completed(|index, offset, block| {
                reader
                    .read(&sources[index], offset, block)
                    .map_err(io::Error::other)
            })
        }
        Err(Halt::Failed(status)) => {
            visit.remark(&format!("the capsule's launch ended with {status}"));
            armed.failed(status.0)
        }
        Err(halt @ Halt::Capturing) => Err(io::Error::other(halt.to_string())),
    };
    let Purpose { keep, compare } = file.purpose;
    match ended {
        Ok(_) if compare => side_by_side::compare(visit, &file.path),
        Ok(_) => {}
        Err(cause) => {
            if keep {
                visit.remark(&format!("the capsule lacks the launch's results: {cause}"));
            }
            refuse(
                visit,
                launch,
                Purpose {
                    keep: false,
                    compare,
                },
                &cause.to_string(),
            );
        }
    }
}
