//! `--snapshot`: saves the buffers that a launch refers to, before and after it.

use super::Visit;
use super::launch::Launch;
use super::saving::Saving;
use super::span::{Clue, Span};
use super::stream::Stream;
use trace_format::buffers::{Buffer, Contents, When};

/// The buffers that were saved before a launch.
pub struct Before(Vec<(Span, Buffer, Contents)>);

/// Each span that the arguments point into, with the offsets that they point at.
fn referred_to(visit: &Visit, launch: &Launch) -> Vec<(Span, Vec<u64>)> {
    let may_fail = !visit.thread.process.settings.errors_are_watched;
    let mut spans: Vec<(Span, Vec<u64>)> = Vec::new();
    for (_, word) in trace_model::words(&launch.arguments, 0) {
        if !spans.iter().any(|(span, _)| span.offset_of(word).is_some()) {
            let clue = visit.inspector.live.read(|model| Clue::new(model, word));
            spans.extend(clue.span(may_fail).map(|span| (span, Vec::new())));
        }
        for (span, offsets) in &mut spans {
            offsets.extend(span.offset_of(word).filter(|at| !offsets.contains(at)));
        }
    }
    spans
}

pub fn before(visit: &mut Visit, launch: &Launch) -> Option<Before> {
    let saving = Saving::begin(visit, "snapshot")?;
    let stream = Stream::idle(&visit.inspector.gate, launch.stream)
        .inspect_err(|halt| visit.remark(&format!("no snapshot: {halt}")))
        .ok()?;
    let spans = referred_to(visit, launch);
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
    (!saved.is_empty()).then_some(Before(saved))
}

pub fn after(visit: &mut Visit, launch: &Launch, before: Before) -> Option<()> {
    let saving = Saving::begin(visit, "snapshot after the launch")?;
    let stream = Stream::idle(&visit.inspector.gate, launch.stream)
        .inspect_err(|halt| visit.remark(&format!("no snapshot after the launch: {halt}")))
        .ok()?;
    let mut verdicts = Vec::new();
    for (span, mut buffer, contents) in before.0 {
        buffer.when = When::After;
        match saving.save(&mut buffer, Some(&contents), |at, into| {
            span.read(&stream, at, into)
        }) {
            Ok(_) if buffer.changed == Some(true) => verdicts.push(format!("{span} changed")),
            Ok(_) => verdicts.push(format!("{span} is the same")),
            Err(error) => saving.explain(
                visit,
                &format!("no snapshot of {span} after the launch"),
                error,
            ),
        }
    }
    if !verdicts.is_empty() {
        visit.remark(&format!(
            "snapshot of launch {}: {}",
            launch.number,
            verdicts.join(", ")
        ));
    }
    Some(())
}
