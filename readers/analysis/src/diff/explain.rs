//! Reads the calls of the findings again, to put them into words.

use crate::describe::Describer;
use crate::diff::comparison::{CallText, Difference, Field, excerpt};
use crate::diff::fields::Label;
use crate::diff::findings::Finding;
use crate::diff::limits::FIELDS;
use crate::diff::padding::readings;
use crate::diff::reducer::{self, Depth, Pass, on_both_sides};
use crate::diff::rules::{Part, Terms};
use crate::diff::step::{Site, Step};
use cuda_api::CudaDisplay;
use foldhash::{HashMap, HashSet};
use std::collections::VecDeque;
use trace_format::read::Process;
use trace_model::{Event, Visit};

/// How many calls are shown before and after a difference.
const BEFORE: usize = 3;
const AFTER: usize = 2;
/// How far they are looked for, in calls of the thread.
const REACH: u64 = 200;

struct Described {
    call: CallText,
    status: String,
    labels: Vec<Label>,
}

/// Describes some calls of a process, and the surroundings of one.
#[derive(Default)]
struct Search {
    missing: HashSet<Site>,
    found: HashMap<Site, Described>,
    /// The call whose surroundings are wanted, until they are complete.
    centre: Option<Site>,
    before: VecDeque<Vec<String>>,
    after: Vec<Vec<String>>,
}

impl Pass for Search {
    fn choose(&mut self, visit: Visit, part: Part, describer: &mut Describer) -> Depth {
        let Visit { event, state, .. } = visit;
        let site = Site::of(event);
        if let Some(centre) = self.centre.filter(|centre| centre.thread == site.thread) {
            let distance = site.number.abs_diff(centre.number);
            // Among queries, the neighbours that say where it is are queries too.
            if matches!(
                (part, distance),
                (Part::Step, 1..=REACH) | (Part::Query, 1..=2)
            ) {
                match site < centre {
                    true => self.before.push_back(describer.describe(event, state)),
                    false => self.after.push(describer.describe(event, state)),
                }
                self.before
                    .drain(..self.before.len().saturating_sub(BEFORE));
            }
            self.centre
                .take_if(|_| self.after.len() >= AFTER || (distance > REACH && site > centre));
        }
        if !self.missing.remove(&site) {
            return Depth::Effect;
        }
        let call = CallText {
            id: event.id(),
            tid: event.raw.tid,
            number: event.raw.number,
            function: event.name().into_owned(),
            lines: describer.describe(event, state),
            topic: topic(event, describer),
            python: event.python(),
            before: Vec::new(),
            after: Vec::new(),
        };
        let status = match event.status_name() {
            Some(name) => name.into_owned(),
            None if event.is_name_only() => "(no failure)".to_owned(),
            None => "(did not return)".to_owned(),
        };
        let labels = Vec::new();
        let described = Described {
            call,
            status,
            labels,
        };
        self.found.insert(site, described);
        Depth::Labels
    }

    fn take(&mut self, _: &Event, step: &Step, labels: Vec<Label>) {
        if let Some(described) = self.found.get_mut(&step.site) {
            described.labels = labels;
        }
    }

    fn is_done(&self) -> bool {
        self.missing.is_empty() && self.centre.is_none()
    }
}

fn topic(event: &Event, describer: &mut Describer) -> Option<String> {
    let call = event.call()?;
    let kernel = call.kernels().find_map(|launch| {
        Some(
            describer
                .signature(event.process, launch.kernel)?
                .name
                .clone(),
        )
    });
    let mut asked = call
        .arguments()
        .filter(|(name, _)| name.ends_with("attrib") || *name == "symbol");
    kernel.or_else(|| Some(asked.next()?.1.text()))
}

fn describe(
    process: &Process,
    terms: Terms,
    missing: HashSet<Site>,
    centre: Option<Site>,
) -> HashMap<Site, Described> {
    let search = Search {
        missing,
        centre,
        ..Search::default()
    };
    let mut search = reducer::run(process, terms, search);
    if let Some(centre) = centre.and_then(|site| search.found.get_mut(&site)) {
        centre.call.before = search.before.into_iter().flatten().collect();
        centre.call.after = search.after.concat();
    }
    search.found
}

/// `byte` is where a struct differs.
fn field([a, b]: [Option<&Label>; 2], byte: Option<usize>) -> Field {
    let name = a.or(b).map(|label| label.name.clone()).unwrap_or_default();
    if let (Some(a), Some(b), Some(start)) = (a, b, byte) {
        let end = a.bytes.len().min(b.bytes.len()).min(start + 8);
        let shown = [a, b].map(|one| one.bytes.get(start..end).unwrap_or_default());
        let count = shown[0]
            .iter()
            .zip(shown[1])
            .filter(|(a, b)| a != b)
            .count();
        let name = format!(
            "{name}: {count} of {} bytes, from byte {start}",
            a.bytes.len()
        );
        let mut values = shown.map(|bytes| excerpt(bytes, 0));
        let readings = readings([&a.bytes, &b.bytes], start);
        for (side, value) in values
            .iter_mut()
            .enumerate()
            .filter(|_| !readings.is_empty())
        {
            let numbers: Vec<_> = readings.iter().map(|both| &*both[side]).collect();
            *value += &format!(" ({})", numbers.join(" or "));
        }
        return Field::new(name, values);
    }
    Field::new(
        name,
        [a, b].map(|one| one.map_or("(none)", |one| &one.text)),
    )
}

fn fields_of(labels: [Option<&Label>; 2], byte: Option<usize>) -> Vec<Field> {
    match labels {
        [Some(a), Some(b)] if !a.parts.is_empty() => (a.parts.iter().zip(&b.parts))
            .filter(|(a, b)| a != b)
            .map(|((name, a), (_, b))| Field::new(name, [a, b]))
            .collect(),
        _ => vec![field(labels, byte)],
    }
}

/// `findings` are in order. The first gets the calls around it.
pub fn explain(processes: [&Process; 2], terms: Terms, findings: &[Finding]) -> Vec<Difference> {
    let described = on_both_sides(|side| {
        let sites = findings.iter().filter_map(|finding| finding.sites[side]);
        let centre = findings.first().and_then(|first| first.sites[side]);
        describe(processes[side], terms, sites.collect(), centre)
    });
    let difference = |finding: &Finding| {
        let calls = [0, 1].map(|side| described[side].get(&finding.sites[side]?));
        let mut fields = Vec::new();
        if let [Some(a), Some(b)] = calls
            && a.status != b.status
        {
            fields.push(Field::new("status", [&a.status, &b.status]));
        }
        fields.extend(finding.mismatches.iter().take(FIELDS).flat_map(|mismatch| {
            let labels = [0, 1].map(|side| calls[side]?.labels.get(mismatch.leaves[side]?));
            fields_of(labels, mismatch.byte)
        }));
        let [a, b] = calls.map(|described| described.map(|described| described.call.clone()));
        let call = a.as_ref().or(b.as_ref());
        Difference {
            site: None,
            kind: finding.kind,
            process: processes[0].name.clone(),
            subject: call.map_or(String::new(), |call| call.function.clone()),
            fields,
            reason: finding.reason,
            a,
            b,
        }
    };
    findings.iter().map(difference).collect()
}
