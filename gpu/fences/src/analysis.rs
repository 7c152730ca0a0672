//! Takes the capsules of one kernel from its PTX to verdicts, and on to their verification.

use crate::capsules::Group;
use crate::error::{Error, WorkerError};
use crate::worker::{Task, Worker};
use crate::{Evidence, Fence, Finding, Line, Observation, Outputs, Survey, Verdict, Verification};
use crate::{apply, judge, ptx_of};
use std::collections::HashMap;
use std::path::Path;
use trace_format::capsule::{self, Capsule};

/// What to do with the advice.
#[derive(Clone, Copy)]
pub struct Request {
    /// Verify it, with this many runs of each version.
    pub verify_runs: Option<u32>,
    /// Apply variant 1 too.
    pub apply_variant_1: bool,
}

/// A launch that was analysed.
pub struct Launch<'a> {
    /// Its capsule.
    pub path: &'a Path,
    /// As it was captured.
    pub captured: &'a capsule::Launch,
    /// What its instrumented runs showed.
    pub observation: Observation,
    /// Or why the verification could not be finished.
    pub verification: Option<Result<Verification, WorkerError>>,
}

/// All that was found for one kernel.
pub struct Analysis<'a> {
    /// The kernel.
    pub group: &'a Group,
    /// By source line.
    pub fences: Vec<(Fence, Finding)>,
    /// Empty if the kernel has no fence.
    pub launches: Vec<Launch<'a>>,
    /// The module with the advice applied, if any applies.
    pub advised: Option<String>,
    /// How many fences that changes.
    pub applied: usize,
}

impl<'a> Analysis<'a> {
    /// Fails if any launch does: the evidence of the others could give advice that it would forbid.
    /// `progress` is told how many replays are done, and how many there may be.
    pub fn new(
        group: &'a Group,
        request: Request,
        worker: &Worker,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Self, Error> {
        let ptx = ptx_of(&Capsule::open(&group.launches[0].0)?)?;
        let survey = Survey::new(&ptx, &group.kernel)?;
        let (mut launches, mut evidence) = (Vec::new(), Evidence::default());
        let steps = group.launches.len() * (1 + usize::from(request.verify_runs.is_some()));
        if !survey.fences.is_empty() {
            survey.check_limits()?;
            for (path, captured) in &group.launches {
                progress(launches.len(), steps);
                let observation: Observation = (worker.ask(path, &ptx, Task::Observe))
                    .map_err(|why| Error::InLaunch(captured.number, why))?;
                evidence.add(&observation.evidence);
                launches.push(Launch {
                    path,
                    captured,
                    observation,
                    verification: None,
                });
            }
        }
        let findings = judge(&survey, &evidence);
        let (advised, applied) = apply(&survey, &findings, request.apply_variant_1);
        if let Some(runs) = request.verify_runs.filter(|_| applied > 0) {
            for (done, launch) in (launches.len()..).zip(&mut launches) {
                progress(done, steps);
                let advised = advised.clone();
                let task = Task::Verify { advised, runs };
                launch.verification = Some(worker.ask(launch.path, &ptx, task));
            }
        }
        let mut fences: Vec<_> = survey.fences.iter().cloned().zip(findings).collect();
        fences.sort_by_cached_key(|(_, finding)| finding.line.clone().map(|at| (at.file, at.line)));
        Ok(Self {
            group,
            fences,
            launches,
            advised: (applied > 0).then_some(advised),
            applied,
        })
    }

    /// How many fences have advice.
    pub fn advice(&self) -> usize {
        let verdicts = self.fences.iter().map(|(_, finding)| finding.verdict);
        verdicts.filter_map(Verdict::variant).count()
    }

    /// Whether a verification could not be finished.
    pub fn has_failures(&self) -> bool {
        (self.launches.iter()).any(|launch| matches!(launch.verification, Some(Err(_))))
    }

    /// What the reader should know before acting on the advice.
    pub fn remarks(&self) -> Vec<String> {
        let (mut remarks, launches) = (Vec::new(), || self.launches.iter());
        if self.advice() > 0 {
            let count = self.launches.len();
            remarks.push(format!(
                "advice holds for the inputs seen ({count} launch{}), and only if no other kernel or \
                 host thread relies on these fences while this one runs",
                if count == 1 { "" } else { "es" }
            ));
            if launches().all(|launch| launch.captured.grid == [1; 3]) {
                remarks.push("only one block ran, so nothing could pass between blocks".into());
            }
        }
        let is_refuted = |launch: &Launch| match &launch.verification {
            Some(Ok(found)) => matches!(found.outputs, Outputs::Differ(_)),
            failed => failed.is_some(),
        };
        if launches().any(is_refuted) {
            remarks.push(
                "the verification failed: do not apply this advice until you know why".into(),
            );
        }
        if (self.fences.iter()).any(|(fence, _)| fence.place.lines.is_empty()) {
            remarks.push("build with -lineinfo to get source lines".into());
        }
        let captured = launches().flat_map(|launch| &launch.captured.remarks);
        for remark in captured.map(|remark| format!("not captured: {remark}")) {
            if !remarks.contains(&remark) {
                remarks.push(remark);
            }
        }
        remarks
    }
}

/// Warns of advice for a source line on which another kernel has a fence that must stay as it is.
pub fn compare_kernels(analyses: &mut [Analysis]) {
    let mut by_line: HashMap<Line, Vec<(&Group, Verdict)>> = HashMap::new();
    for analysis in &*analyses {
        for (fence, finding) in &analysis.fences {
            for line in &fence.place.lines {
                let users = by_line.entry(line.clone()).or_default();
                users.push((analysis.group, finding.verdict));
            }
        }
    }
    for Analysis { group, fences, .. } in analyses {
        for (_, finding) in fences {
            let users = finding.line.as_ref().and_then(|line| by_line.get(line));
            let forbids = |(other, verdict): &&(&Group, Verdict)| {
                !std::ptr::eq(*other, *group) && verdict.forbids(finding.verdict)
            };
            if let Some((other, _)) = users.into_iter().flatten().find(forbids) {
                let other = other.title();
                finding.reason += &format!(". This does not hold for the same line in {other}");
            }
        }
    }
}
