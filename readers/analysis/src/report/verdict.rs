//! Decides what the page opens with: the things that went wrong, the likeliest cause first.

use super::limits::VERDICT_ITEMS;
use super::{clipped_lines, ptx, shown};
use crate::Event;
use crate::check::Report;
use crate::ending::Ending;
use crate::fault::Fault;
use crate::summary::{Notable, SideBySide, Summary};
use serde_json::{Value, json};

/// The call that the list of calls is centred on.
pub struct Focus {
    process: usize,
    tid: u32,
    function: String,
    pub wall_ns: u64,
}

impl Focus {
    pub fn is(&self, event: &Event) -> bool {
        (event.raw.at_ns, event.raw.process, event.raw.tid)
            == (self.wall_ns, self.process, self.tid)
            && event.name() == self.function
    }
}

#[derive(Default)]
pub struct Verdict {
    /// Never empty once complete.
    pub items: Vec<Value>,
    pub focus: Option<Focus>,
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn is_injected(call: &Notable) -> bool {
    call.lines
        .iter()
        .any(|line| line.trim() == cuda_api::injection::REMARK)
}

impl Verdict {
    /// The part that decides the focus.
    pub fn of_calls(summaries: &[Summary]) -> Self {
        let mut verdict = Self::default();
        verdict.add_failures(summaries);
        verdict.add_differences(summaries);
        verdict.add_unfinished(summaries);
        verdict
    }

    /// Adds all that names no call.
    pub fn complete(&mut self, summaries: &[Summary], modules: &ptx::Results, reports: &[Report]) {
        self.add_ptx_errors(modules);
        let mut findings = (0..).zip(reports).flat_map(|(process, report)| {
            report
                .findings
                .iter()
                .map(move |finding| (process, finding))
        });
        if let Some((process, first)) = findings.next() {
            let title = format!("{} of API misuse", counted(1 + findings.count(), "finding"));
            let note = format!("{}: {}", first.kind.name(), first.message);
            self.items.push(json!({"level": "bad", "title": title, "process": process, "note": shown(&note), "link": "findings"}));
        }
        let calls_are_fine = self.items.is_empty();
        self.add_ending(summaries);
        if calls_are_fine {
            let failed: u64 = summaries.iter().map(|summary| summary.failed).sum();
            let partial = summaries
                .iter()
                .any(|one| one.filtered || one.cut || one.lost > 0 || one.running);
            let title = match (partial, failed) {
                (true, _) => "No real failure among the CUDA calls that were kept",
                (false, 0) => "No CUDA call failed",
                (false, _) => "No CUDA call failed, apart from routine errors",
            };
            let note = match failed {
                0 => "Every call succeeded.".to_owned(),
                _ => format!(
                    "{} returned an error that working programs get too, from polling, probing or exiting.",
                    counted(failed as usize, "call")
                ),
            };
            self.items
                .push(json!({"level": "good", "title": title, "note": note}));
        }
    }

    fn add_call(&mut self, level: &str, title: String, note: &str, process: usize, call: &Notable) {
        let is_focus = self.focus.is_none();
        self.focus.get_or_insert_with(|| Focus {
            process,
            tid: call.tid,
            function: call.function.clone(),
            wall_ns: call.wall_ns,
        });
        self.items.push(json!({
            "level": level, "title": shown(&title), "note": note, "process": process,
            "call": clipped_lines(&call.lines), "link": is_focus.then_some("calls"),
        }));
    }

    fn add_failures(&mut self, summaries: &[Summary]) {
        let each = || summaries.iter().enumerate();
        let failures = each()
            .filter_map(|(process, summary)| Some((process, summary.first_failure.as_ref()?)));
        let failure = failures
            .filter(|(_, call)| !call.routine)
            .min_by_key(|(_, call)| call.wall_ns);
        let faults =
            each().filter_map(|(process, summary)| Some((process, summary.fault.as_ref()?)));
        let fault = faults.min_by_key(|(_, fault)| (!fault.pinned, fault.call.wall_ns));
        // After a fault, innocent calls fail.
        let is_innocent =
            |call: &Notable| fault.is_some_and(|(_, fault)| fault.call.wall_ns <= call.wall_ns);
        if let Some((process, call)) = failure.filter(|(_, call)| !is_innocent(call)) {
            let status = call
                .lines
                .first()
                .and_then(|line| line.rsplit_once(") -> "))
                .map_or("an error", |parts| parts.1);
            let note = match is_injected(call) {
                true => "The first failure. It was injected, and never reached the driver.",
                false => "The first failure, not counting errors that working programs get too.",
            };
            self.add_call(
                "bad",
                format!("{} failed with {status}", call.function),
                note,
                process,
                call,
            );
        }
        if let Some((process, fault)) = fault {
            self.add_fault(process, fault);
        }
    }

    fn add_fault(&mut self, process: usize, fault: &Fault) {
        const SUSPECTS: usize = 12;
        let (title, note) = match fault.pinned {
            true => (
                format!("This launch crashed with {}", fault.status),
                "The run waited after each launch, so this is the one.",
            ),
            false => (
                format!("A kernel crashed with {}", fault.status),
                "This call only reported it. Record again with --sync to find the launch.",
            ),
        };
        self.add_call("bad", title, note, process, &fault.call);
        let latest = fault.suspects.iter().rev().take(SUSPECTS);
        let mut suspects: Vec<_> = latest
            .map(|one| shown(&format!("{} × {}", one.launches, one.demangled)))
            .collect();
        if fault.suspects.len() > SUSPECTS
            || fault.unnamed_suspects > 0
            || (fault.incomplete && !fault.pinned)
        {
            suspects.push("and others".to_owned());
        }
        if let Some(item) = self.items.last_mut() {
            item["suspects"] = json!(suspects);
        }
    }

    fn add_differences(&mut self, summaries: &[Summary]) {
        let each = || {
            (summaries.iter().enumerate())
                .filter_map(|(process, summary)| Some((process, summary.side_by_side.as_ref()?)))
        };
        let total = SideBySide {
            compared: each().map(|(_, one)| one.compared).sum(),
            differed: each().map(|(_, one)| one.differed).sum(),
            first: None,
        };
        if total.differed == 0 {
            return;
        }
        let firsts = each().filter_map(|(process, one)| Some((process, one.first.as_ref()?)));
        match firsts.min_by_key(|(_, call)| call.wall_ns) {
            Some((process, call)) => self.add_call("bad", total.to_string(), "This is the first.", process, call),
            None => self.items.push(json!({"level": "bad", "title": total.to_string(), "note": "Their calls are not in the trace."})),
        }
    }

    fn add_ending(&mut self, summaries: &[Summary]) {
        let mut endings = summaries.iter().filter_map(|summary| summary.ending);
        if let Some(ending) = endings.find(Ending::is_failure) {
            let note = match self.items.is_empty() {
                true => "The trace shows no cause, so it may lie outside the driver.",
                false => "As `cutape run` saw it.",
            };
            self.items.push(
                json!({"level": "warn", "title": format!("The program {ending}"), "note": note}),
            );
        }
    }

    fn add_unfinished(&mut self, summaries: &[Summary]) {
        let mut calls: Vec<_> = (summaries.iter().enumerate())
            .flat_map(|(process, summary)| {
                summary.unfinished.iter().map(move |call| (process, call))
            })
            .collect();
        // A thread that has been waiting all along is the least likely cause of the end.
        calls.sort_by_key(|(_, call)| std::cmp::Reverse(call.wall_ns));
        for &(process, call) in calls.iter().take(VERDICT_ITEMS) {
            let (state, note) = match summaries[process].running {
                true => (
                    "is still in",
                    "The process was running when this page was made.",
                ),
                false if summaries[process].end_unknown => (
                    "was last seen in",
                    "The process was recorded on another host. It may have ended there, or still be running.",
                ),
                false => (
                    "never returned from",
                    "The process crashed, was killed or exited while the call was under way.",
                ),
            };
            self.add_call(
                "warn",
                format!("Thread {} {state} {}", call.tid, call.function),
                note,
                process,
                call,
            );
        }
        self.add_more(calls.len(), "more unfinished call", "calls");
    }

    fn add_ptx_errors(&mut self, modules: &ptx::Results) {
        let mut wrong: Vec<_> = modules
            .iter()
            .filter(|(_, checked)| checked.error_count > 0)
            .collect();
        wrong.sort_by_key(|(key, _)| **key);
        for ((process, module), checked) in wrong.iter().take(VERDICT_ITEMS) {
            self.items.push(json!({
                "level": "bad", "process": process, "module": module, "link": "modules",
                "title": format!("Module {module} has {}", counted(checked.error_count, "PTX error")),
                "excerpt": checked.errors.first(),
            }));
        }
        self.add_more(wrong.len(), "more wrong module", "modules");
    }

    fn add_more(&mut self, count: usize, noun: &str, link: &str) {
        if count > VERDICT_ITEMS {
            self.items.push(json!({"level": "warn", "title": counted(count - VERDICT_ITEMS, noun), "link": link}));
        }
    }
}
