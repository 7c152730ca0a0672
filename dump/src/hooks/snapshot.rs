//! `--snapshot`: saves the buffers that a launch refers to, before and after it.

use crate::hooks::shared::graphs::stepping::KernelWatcher;
use crate::hooks::shared::launches::{Chooser, EVERY_LAUNCH, Launch};
use crate::hooks::shared::span::{Clue, Span};
use crate::hooks::shared::stream::{Halt, Stream};
use crate::hooks::shared::{Shared, saving::Saving};
use crate::os;
use crate::record::hook::{Hook, Interest, Visit};
use cuda_api::{Function, Role};
use std::fmt::Display;
use trace_format::buffers::{Buffer, Contents, SNAPSHOT_REMARK, Store, When};

struct Snapshot {
    chooser: Chooser,
    buffers: &'static Store,
}

/// A launch, with the buffers that were saved before it.
struct Before(Launch, Vec<(Span, Buffer, Contents)>);

pub fn hook(shared: &'static Shared) -> Option<impl Hook + KernelWatcher> {
    let choice = shared.options.snapshot.as_ref()?;
    Some(Snapshot {
        chooser: shared.chooser(Some(choice), EVERY_LAUNCH, "snapshot"),
        buffers: &shared.buffers,
    })
}

impl Hook for Snapshot {
    fn interest(&self, function: &Function) -> Option<Interest> {
        function.does(Role::Launch).then_some(Interest::Calls)
    }

    fn before(&self, visit: &mut Visit) {
        if let Some(launch) = self.chooser.before(visit)
            && let Some(before) = os::uninterrupted(|| self.save_before(visit, launch))
        {
            visit.keep(before);
        }
    }

    fn after(&self, visit: &mut Visit) {
        self.chooser.after(visit);
        if let Some(before) = visit.take().filter(|_| visit.call.succeeded()) {
            os::uninterrupted(|| self.save_after(visit, before));
        }
    }
}

impl KernelWatcher for Snapshot {
    fn wants(&self, launch: &Launch) -> bool {
        self.chooser.wants(launch)
    }

    fn refuse(&self, visit: &mut Visit, _: &[&Launch], why: &dyn Display) {
        visit.remark(&format!("no snapshot: {why}"));
    }

    fn before_kernel(&self, visit: &mut Visit, launch: &Launch) {
        if self.chooser.admits(visit, launch)
            && let Some(before) = self.save_before(visit, launch.clone())
        {
            visit.keep(before);
        }
    }

    fn after_kernel(&self, visit: &mut Visit, _: &Launch, queued: Result<(), Halt>) {
        if let Some(before) = visit.take().filter(|_| queued.is_ok()) {
            self.save_after(visit, before);
        }
    }
}

/// Each span that the arguments point into, with the offsets that they point at.
fn referred_to(visit: &Visit, launch: &Launch) -> Vec<(Span, Vec<u64>)> {
    let may_fail = !visit.thread.tracker.settings.errors_are_watched();
    let mut spans: Vec<(Span, Vec<u64>)> = Vec::new();
    for (_, word) in trace_model::words(&launch.arguments, 0) {
        if !spans.iter().any(|(span, _)| span.offset_of(word).is_some()) {
            let clue = visit
                .thread
                .tracker
                .allocations
                .read(|model| Clue::in_launch(model, launch.node_kernel(), word));
            spans.extend(clue.span(may_fail).map(|span| (span, Vec::new())));
        }
        for (span, offsets) in &mut spans {
            offsets.extend(span.offset_of(word).filter(|at| !offsets.contains(at)));
        }
    }
    spans
}

impl Snapshot {
    fn save_before(&self, visit: &mut Visit, launch: Launch) -> Option<Before> {
        let saving = Saving::begin(self.buffers, visit, "snapshot")?;
        let stream = Stream::idle(self.chooser.captures, launch.stream)
            .inspect_err(|halt| visit.remark(&format!("no snapshot: {halt}")))
            .ok()?;
        let spans = referred_to(visit, &launch);
        if spans.is_empty() {
            visit.remark("no snapshot: no argument points into an allocation");
        }
        let mut saved = Vec::new();
        for (span, offsets) in spans {
            let mut buffer = Buffer {
                function: visit.call.function.name.to_owned(),
                kernel: Some(launch.kernel.entry.id),
                launch: Some(launch.number),
                allocation: span.allocation,
                block: span.block,
                address: span.address,
                bytes: span.bytes,
                offsets,
                ..Buffer::default()
            };
            match saving.save(&mut buffer, None, |at, into| span.read(&stream, at, into)) {
                Ok(contents) => saved.push((span, buffer, contents)),
                Err(error) => saving.explain(visit, &format!("no snapshot of {span}"), error),
            }
        }
        (!saved.is_empty()).then_some(Before(launch, saved))
    }

    fn save_after(&self, visit: &mut Visit, Before(launch, saved): Before) -> Option<()> {
        let saving = Saving::begin(self.buffers, visit, "snapshot after the launch")?;
        let stream = Stream::idle(self.chooser.captures, launch.stream)
            .inspect_err(|halt| visit.remark(&format!("no snapshot after the launch: {halt}")))
            .ok()?;
        let mut verdicts = Vec::new();
        for (span, mut buffer, contents) in saved {
            buffer.when = When::After;
            match saving.save(&mut buffer, Some(&contents), |at, into| {
                span.read(&stream, at, into)
            }) {
                Ok(_) if buffer.changed == Some(true) => verdicts.push(format!("{span} changed")),
                Ok(_) => verdicts.push(format!("{span} is the same")),
                Err(error) => {
                    let what = format!("no snapshot of {span} after the launch");
                    saving.explain(visit, &what, error)
                }
            }
        }
        if !verdicts.is_empty() {
            let (number, verdicts) = (launch.number, verdicts.join(", "));
            visit.remark(&format!("{SNAPSHOT_REMARK}{number}: {verdicts}"));
        }
        Some(())
    }
}
