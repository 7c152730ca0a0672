//! Prints what the replay of a run found.

use super::words;
use crate::table::grouped;
use crate::terminal::Terminal;
use analysis::diff;
use anyhow::Result;
use cuda_api::Status;
use cuda_api::text::{counted, escape};
use replay::Verdict;
use rerun::{Difference, Ending, Kind, Place, Report};
use serde_json::{Value, json};
use std::io::Write;
use std::path::PathBuf;
use trace_format::duration;
use trace_format::read::Process;

#[derive(Default)]
pub struct Findings {
    pub report: Report,
    /// The first launch whose output differs, if checksums show one.
    pub output: Option<diff::Difference>,
    /// Where the replay was recorded.
    pub out: Option<PathBuf>,
    /// For a reduced trace, whose replay the report is of: the launches of the whole one.
    pub reduced_from: Option<u64>,
    /// The report's, if that is of another trace.
    pub conclusion: Option<String>,
}

fn call_json(place: &Place, process: &Process) -> Value {
    let mut object = json!({"call": place.id(process), "function": place.function()});
    place
        .python(process)
        .inspect(|stack| stack.add_to(&mut object));
    object
}

fn difference_json(one: &Difference, process: &Process) -> Value {
    let mut object = call_json(&one.place, process);
    let name = |status| Status(status).to_string();
    let more = match one.kind {
        Kind::Status { recorded, found } => {
            json!({"kind": "status", "status": name(found), "recorded_status": name(recorded)})
        }
        Kind::Data { bytes, .. } => json!({"kind": "data", "bytes": bytes, "varies": one.varies}),
        Kind::NoHang => json!({"kind": "no-hang"}),
    };
    (more.as_object().into_iter().flatten()).for_each(|(key, value)| object[key] = value.clone());
    object
}

impl Findings {
    pub fn verdict(&self) -> Verdict {
        match (self.report.verdict(), &self.output) {
            (Verdict::Identical | Verdict::NotCompared, Some(_)) => Verdict::Differs,
            (verdict, _) => verdict,
        }
    }

    fn conclusion(&self, process: &Process) -> String {
        match (&self.conclusion, self.verdict() == self.report.verdict()) {
            (Some(given), _) => given.clone(),
            (None, true) => self.report.conclusion(process),
            (None, false) => {
                "differs: a launch wrote other data, of which none came back to the host".to_owned()
            }
        }
    }

    fn remarks(&self) -> Vec<String> {
        let moved = counted(self.report.relocated, "allocation");
        let moved =
            format!("{moved} did not get the recorded address, so known pointers were relocated");
        let moved = (self.report.relocated > 0).then_some(moved);
        let may_be_host = self.report.skips_host_functions
            && self.report.copies_differing > 0
            && self.verdict() == Verdict::Differs;
        let host = may_be_host.then(|| "the program's host functions do nothing in a replay, so anything that they wrote is missing".to_owned());
        moved
            .into_iter()
            .chain(host)
            .chain(self.report.remarks.clone())
            .collect()
    }

    fn json(&self, process: &Process) -> Value {
        let report = &self.report;
        let unsupported = (report.unsupported.iter()).map(
            |(function, one)| json!({"function": function, "count": one.count, "cause": one.why}),
        );
        let is_own = self.reduced_from.is_none();
        let mut object = json!({
            "result": self.verdict().name(),
            "message": self.conclusion(process),
            "process": process.name,
            "device": report.device,
            "calls": report.calls,
            "launches": report.launches,
            "graph_launches": report.graph_launches,
            "copies_compared": report.copies_compared,
            "copies_differing": report.copies_differing,
            "first_difference": report.first_difference().filter(|_| is_own).map(|one| difference_json(one, process)),
            "first_output": self.output,
            "unsupported": Vec::from_iter(unsupported),
            "tries": report.tries,
            "relocated": report.relocated,
            "duration_ns": report.duration.as_nanos() as u64,
            "remarks": self.remarks(),
            "out": self.out.as_ref().map(|out| out.display().to_string()),
            "reduced_from": self.reduced_from,
        });
        if let Ending::Fault { place, recurs, .. } | Ending::Hung { place, recurs, .. } =
            report.ending
        {
            (object["recurs"], object["seen_at"]) = (
                recurs.into(),
                is_own.then(|| call_json(&place, process)).into(),
            );
        }
        if let Ending::Fault { status, .. } = report.ending {
            object["status"] = Status(status).to_string().into();
        }
        object
    }

    pub fn print(&self, process: &Process, as_json: bool, terminal: &mut Terminal) -> Result<()> {
        if as_json {
            return Ok(writeln!(terminal, "{}", self.json(process))?);
        }
        let report = &self.report;
        if let Some((before, out)) = self.reduced_from.zip(self.out.as_ref()) {
            let [kept, before] = [report.launches + report.graph_launches, before].map(grouped);
            writeln!(
                terminal,
                "{} holds {kept} of {before} launches, and this is its replay:",
                out.display()
            )?;
        }
        let [calls, launches, graphs] =
            [report.calls, report.launches, report.graph_launches].map(grouped);
        let (device, time) = (
            escape(&report.device),
            duration::format(report.duration.as_nanos() as u64),
        );
        writeln!(
            terminal,
            "replayed {calls} calls on {device} in {time}; kernel launches: {launches}, graph launches: {graphs}"
        )?;
        for (function, one) in &report.unsupported {
            writeln!(
                terminal,
                "  {}: {}: {}",
                escape(function),
                counted(one.count, "call"),
                escape(&one.why)
            )?;
        }
        words::print_remarks(&self.remarks(), terminal)?;
        let is_concluded = self.reduced_from.is_some() || report.verdict() == Verdict::Differs;
        if let Some(first) = report.first_difference().filter(|_| !is_concluded) {
            writeln!(
                terminal,
                "first difference: {}",
                first.describe(process, report.tries)
            )?;
        }
        if let Some(call) = self.output.as_ref().and_then(|output| output.a.as_ref()) {
            writeln!(
                terminal,
                "first launch with equal inputs and another output: {}",
                call.lines.join(" ")
            )?;
        }
        if report.ending == Ending::Stopped && report.unsupported.len() == 1 {
            writeln!(
                terminal,
                "the replay stopped there; --keep-going goes on, and lists all such calls"
            )?;
        }
        Ok(words::print_conclusion(
            self.verdict(),
            &self.conclusion(process),
            terminal,
        )?)
    }
}
