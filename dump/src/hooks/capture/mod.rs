//! `--capture` and `--side-by-side`: writes a launch, and all that it needs, as a capsule.

mod code;
mod description;
mod history;
mod margins;
mod objects;
mod plan;
mod refusal;
mod side_by_side;
mod source;

use crate::hooks::shared::capsule_requests::CapsuleRequests;
use crate::hooks::shared::graphs::stepping::KernelWatcher;
use crate::hooks::shared::launches::{Chooser, EVERY_LAUNCH, Launch};
use crate::hooks::shared::stream::{Halt, Stream};
use crate::hooks::shared::{Shared, graph_captures::GraphCaptures};
use crate::os::{self, cpu, descriptors::to_high_number};
use crate::record::hook::{Hook, Interest, Visit};
use crate::store::files::make_private;
use crate::store::space::{Claim, on_disk};
use cuda_api::{Function, Role};
use history::History;
use objects::Objects;
use plan::Plan;
use refusal::Refusal;
use side_by_side::SideBySide;
use source::{Reader, Source};
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use trace_format::capsule::{Armed, EXTENSION, Writer};
use trace_format::catalog::{Entry, Outcome};
use trace_format::{CAPSULES_FOLDER, size};

const CAPSULE: &str = "capsule";
const COMPARISON: &str = "side-by-side comparison";
/// How much of a kernel's name goes into a file's.
const NAME_CHARACTERS: usize = 60;

struct Capture {
    captures: &'static GraphCaptures,
    /// Chooses the launches whose capsules are kept.
    kept: Option<Chooser>,
    requests: Option<&'static CapsuleRequests>,
    compared: Option<(Chooser, SideBySide)>,
    history: History,
    objects: Objects,
    codes: code::Codes,
    count: AtomicU32,
}

pub fn hook(shared: &'static Shared) -> Option<impl Hook + KernelWatcher> {
    let (options, recorder) = (shared.options, &shared.tracker.settings.recorder);
    let kept =
        (options.capture.as_ref()).map(|choice| shared.chooser(Some(choice), 1..=1, CAPSULE));
    let second = options.side_by_side.as_ref().zip(recorder.as_ref());
    let compared = second.map(|(library, recorder)| {
        shared.tracker.modules.keep_unsaved();
        let choice = options.side_by_side_kernels.as_ref();
        let chooser = shared.chooser(choice, EVERY_LAUNCH, COMPARISON);
        (chooser, SideBySide::new(&library.0, recorder))
    });
    let requests = CapsuleRequests::expect(shared, CAPSULE);
    (kept.is_some() || compared.is_some() || requests.is_some()).then(|| Capture {
        requests,
        captures: shared.graph_captures(),
        kept,
        compared,
        history: History::default(),
        objects: Objects::default(),
        codes: Default::default(),
        count: AtomicU32::new(0),
    })
}

impl Hook for Capture {
    fn interest(&self, function: &Function) -> Option<Interest> {
        let follows = History::follows(function) || Objects::follows(function);
        (follows || function.does(Role::Launch)).then_some(Interest::Calls)
    }

    fn sleeps_in(&self, function: &Function) -> bool {
        function.does(Role::Launch) && self.kept.is_none() && self.compared.is_none()
    }

    fn before(&self, visit: &mut Visit) {
        if !visit.call.function.does(Role::Launch) {
            return self.objects.before(visit);
        }
        let kept = self.kept.as_ref().and_then(|chooser| chooser.before(visit));
        let kept = kept.or(self.requests.and_then(|requests| requests.before(visit)));
        let compared = (self.compared.as_ref())
            .and_then(|(chooser, second)| chooser.before(visit).filter(|_| !second.has_given_up()));
        let purpose = Purpose {
            keep: kept.is_some(),
            compare: compared.is_some(),
        };
        if let Some(launch) = kept.or(compared) {
            os::uninterrupted(|| self.begin(visit, launch, purpose));
        }
    }

    fn after(&self, visit: &mut Visit) {
        if History::follows(visit.call.function) {
            self.history.after(visit);
        } else if Objects::follows(visit.call.function) {
            self.objects.after(visit);
        } else {
            let requested = self.requests.and_then(CapsuleRequests::chooser);
            (self.kept.iter().chain(requested)).for_each(|chooser| chooser.after(visit));
            self.compared.iter().for_each(|one| one.0.after(visit));
            if let Some((launch, before)) = visit.take::<(Launch, Before)>() {
                let refusal = visit.call.status.filter(|_| !visit.call.succeeded());
                let queued = refusal.map(Halt::Failed).map_or(Ok(()), Err);
                os::uninterrupted(|| self.write_after(visit, &launch, before, queued));
            }
        }
    }
}

impl KernelWatcher for Capture {
    fn is_awake(&self) -> bool {
        let is_asked = self.requests.and_then(CapsuleRequests::chooser).is_some();
        is_asked || self.kept.is_some() || self.compared.is_some()
    }

    fn wants(&self, launch: &Launch) -> bool {
        let Purpose { keep, compare } = self.purpose(launch, |chooser| chooser.wants(launch));
        keep || compare
    }

    fn refuse(&self, visit: &mut Visit, launches: &[&Launch], why: &dyn Display) {
        for launch in launches {
            refuse(
                visit,
                launch,
                self.purpose(launch, |chooser| chooser.wants(launch)),
                why,
            );
        }
    }

    fn before_kernel(&self, visit: &mut Visit, launch: &Launch) {
        let purpose = self.purpose(launch, |chooser| chooser.admits(visit, launch));
        if purpose.keep || purpose.compare {
            self.begin(visit, launch.clone(), purpose);
        }
    }

    fn after_kernel(&self, visit: &mut Visit, launch: &Launch, queued: Result<(), Halt>) {
        if let Some((_, before)) = visit.take::<(Launch, Before)>() {
            self.write_after(visit, launch, before, queued);
        }
    }
}

/// What a capsule is wanted for: either, or both.
#[derive(Clone, Copy)]
struct Purpose {
    keep: bool,
    compare: bool,
}

/// A capsule whose "before" half is on disk.
struct Before {
    armed: Armed,
    sources: Vec<Source>,
    file: File,
}

/// A capsule's file, which is removed with this unless it is to be kept.
struct File {
    path: PathBuf,
    purpose: Purpose,
    claim: Option<Claim>,
}

impl Drop for File {
    fn drop(&mut self) {
        if !self.purpose.keep {
            let _ = std::fs::remove_file(&self.path);
        } else if let (Some(claim), Ok(about)) = (self.claim.take(), self.path.metadata()) {
            claim.settle(on_disk(about.len()));
        }
    }
}

fn count(visit: &Visit, outcome: Outcome) {
    visit.thread.store.catalog(&Entry::Inspected { outcome });
}

/// Says why a launch that was chosen has no capsule.
fn refuse(visit: &mut Visit, launch: &Launch, purpose: Purpose, why: &dyn Display) {
    let uses = [
        (purpose.keep, CAPSULE, Outcome::NotCaptured),
        (purpose.compare, COMPARISON, Outcome::NotCompared),
    ];
    for (_, what, outcome) in uses.into_iter().filter(|one| one.0) {
        visit.remark(&format!("no {what}: {why}"));
        let (name, number) = (short_name(launch), launch.number);
        let warning = format!("no {what} of launch {number} of {name}: {why}");
        visit.thread.store.warn(warning);
        count(visit, outcome);
    }
}

fn short_name(launch: &Launch) -> String {
    let is_unsafe = |one: char| !one.is_ascii_alphanumeric();
    let name = launch.kernel.entry.name.replace(is_unsafe, "_");
    name.chars().take(NAME_CHARACTERS).collect()
}

impl Capture {
    fn purpose(&self, launch: &Launch, mut chooses: impl FnMut(&Chooser) -> bool) -> Purpose {
        let compared = self.compared.as_ref().filter(|one| !one.1.has_given_up());
        Purpose {
            keep: self.kept.as_ref().is_some_and(&mut chooses)
                || (self.requests).is_some_and(|requests| requests.take(launch, &mut chooses)),
            compare: compared.is_some_and(|one| chooses(&one.0)),
        }
    }

    fn begin(&self, visit: &mut Visit, launch: Launch, purpose: Purpose) {
        match self.write_before(visit, &launch, purpose) {
            Ok(before) => visit.keep((launch, before)),
            Err(why) => refuse(visit, &launch, purpose, &why),
        }
    }

    fn choose_path(&self, visit: &Visit, launch: &Launch, purpose: Purpose) -> io::Result<PathBuf> {
        let folder = visit.thread.store.folder.as_ref();
        if !purpose.keep {
            let parent = folder.map_or_else(std::env::temp_dir, |folder| folder.path.clone());
            let name = format!("cutape-{}-{:x}.part", visit.thread.writer.tid, cpu::ticks());
            return std::path::absolute(parent.join(name));
        }
        let folder = folder
            .ok_or_else(|| io::Error::other("there is no folder; name one with CUTAPE_OUT"))?;
        let number = self.count.fetch_add(1, Ordering::Relaxed) + 1;
        let (kernel, launch) = (short_name(launch), launch.number);
        let name = format!("{number:04}_{kernel}_{launch}.{EXTENSION}");
        folder.write(|path| {
            let capsules = path.join(CAPSULES_FOLDER);
            make_private(&capsules).map(|()| capsules.join(name))
        })
    }

    fn write_before(
        &self,
        visit: &mut Visit,
        launch: &Launch,
        purpose: Purpose,
    ) -> Result<Before, Refusal> {
        let tracker = visit.thread.tracker;
        let stream = Stream::idle_context(self.captures, launch.stream)?;
        let function = description::function(visit, launch)?;
        let mut description = description::describe(visit, &self.history, launch, function)?;
        let capability = description.device.capability;
        let code = self.codes.get(tracker.modules, launch, capability)?;
        let globals = code.globals(&tracker.kernels, launch, function);
        let mut plan = Plan::new(tracker, &self.objects, launch, globals)?;

        let folder = visit.thread.store.folder.as_ref();
        let claim = folder
            .map(|folder| plan.claim(&folder.space, code.image.len()))
            .transpose()?;
        let path = self.choose_path(visit, launch, purpose)?;
        let mut writer = Writer::create_with(&path, &code.image, to_high_number)?;
        let file = File {
            path,
            purpose,
            claim,
        };
        let sources = plan.write(&stream, &mut writer)?;
        (description.objects, description.remarks) = plan.finish();
        let caveats = code.caveats(&self.history, launch);
        description.remarks.extend(caveats);
        let armed = writer.arm(&description)?;

        for remark in &description.remarks {
            visit.remark(&format!("not captured: {remark}"));
        }
        if purpose.keep {
            let name = file.path.file_name().unwrap_or_default().display();
            let memory = size::format(sources.iter().map(Source::bytes).sum());
            visit.remark(&format!(
                "capsule: {CAPSULES_FOLDER}/{name}, with {memory} of memory"
            ));
            let outcome = match description.remarks.is_empty() {
                true => Outcome::Captured,
                false => Outcome::CapturedInPart,
            };
            count(visit, outcome);
        }
        Ok(Before {
            armed,
            sources,
            file,
        })
    }

    fn write_after(
        &self,
        visit: &mut Visit,
        launch: &Launch,
        before: Before,
        queued: Result<(), Halt>,
    ) {
        let (armed, sources, file) = (before.armed, before.sources, before.file);
        let waited = queued.and_then(|()| Stream::idle_context(self.captures, launch.stream));
        let ended = match waited {
            Ok(stream) => {
                let mut reader = Reader::new(&stream);
                armed.completed(|index, offset, block| {
                    let read = reader.read(&sources[index], offset, block);
                    read.map_err(io::Error::other)
                })
            }
            Err(Halt::Failed(status)) => {
                visit.remark(&format!("the capsule's launch ended with {status}"));
                armed.failed(status.0)
            }
            Err(halt @ Halt::Capturing) => Err(io::Error::other(halt)),
        };
        let Purpose { keep, compare } = file.purpose;
        match ended {
            Ok(_) => {
                if let Some((_, second)) = self.compared.as_ref().filter(|_| compare) {
                    let outcome = second.compare(visit, &file.path);
                    count(visit, outcome);
                }
            }
            Err(cause) => {
                if keep {
                    visit.remark(&format!("the capsule lacks the launch's results: {cause}"));
                }
                let keep = false;
                refuse(visit, launch, Purpose { keep, compare }, &cause);
            }
        }
    }
}
