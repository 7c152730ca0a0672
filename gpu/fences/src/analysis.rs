//! Takes the capsules of one kernel from its PTX to verdicts, and on to their verification.

use super::Args;
use super::worker::{self, Job, Task};
use crate::terminal::Terminal;
use anyhow::{Result, anyhow};
use cuda_api::text::clipped;
use fences::{Evidence, Fence, Finding, Line, Observation, Survey, Verdict, Verification};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use trace_format::capsule::{Capsule, Digest};

const NAME_CHARACTERS: usize = 200;

/// The capsules of one build of one kernel.
pub struct Group {
    pub kernel: String,
    code: Digest,
    launches: Vec<Source>,
}

/// A captured launch.
#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    pub number: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub remarks: Vec<String>,
}

/// A launch that was analysed.
pub struct Launch {
    pub source: Source,
    pub observation: Observation,
    /// Or why the verification could not be finished.
    pub verification: Option<Result<Verification, String>>,
}

#[derive(Default)]
pub struct Analysis {
    pub fences: Vec<(Fence, Finding)>,
    pub launches: Vec<Launch>,
    /// The module with the advice applied, if any applies.
    pub advised: Option<String>,
    /// How many fences that changes.
    pub applied: usize,
    pub has_failures: bool,
}

impl Group {
    pub fn title(&self) -> String {
        clipped(&cuda_api::demangle(&self.kernel), NAME_CHARACTERS)
    }
}

impl Analysis {
    pub fn advice(&self) -> usize {
        self.fences
            .iter()
            .filter(|(_, finding)| finding.verdict.variant().is_some())
            .count()
    }
}

pub fn group(paths: &[PathBuf]) -> Result<Vec<Group>> {
    let mut groups: Vec<Group> = Vec::new();
    for path in paths {
        let capsule = Capsule::open(path)?;
        let (launch, code) = (
            capsule.launch().clone(),
            trace_format::capsule::digest(&capsule.code()?),
        );
        let source = Source {
            path: path.clone(),
            number: launch.number,
            grid: launch.grid,
            block: launch.block,
            remarks: launch.remarks,
        };
        match groups
            .iter_mut()
            .find(|g| g.kernel == launch.kernel && g.code == code)
        {
            Some(group) => group.launches.push(source),
            None => groups.push(Group {
                kernel: launch.kernel,
                code,
                launches: vec![source],
            }),
        }
    }
    Ok(groups)
}

/// Fails if any launch does: the evidence of the others could give advice that it would forbid.
pub fn analyse(
    group: &Group,
    args: &Args,
    scratch: &Path,
    terminal: &mut Terminal,
) -> Result<Analysis> {
    let ptx = fences::ptx_of(&Capsule::open(&group.launches[0].path)?)?;
    let survey = Survey::new(&ptx, &group.kernel)?;
    let mut analysis = Analysis::default();
    if survey.fences.is_empty() {
        return Ok(analysis);
    }
    survey.check_limits()?;
    let job = |source: &Source, task| Job {
        capsule: source.path.as_os_str().into(),
        driver: args.driver().map(Into::into),
        time_limit: args.time_limit(),
        ptx: ptx.clone(),
        task,
    };
    let steps = group.launches.len() as u64 * (1 + u64::from(args.verify));
    let progress = terminal.progress("replaying", steps);
    progress.tick();

    let mut evidence = Evidence::default();
    for source in &group.launches {
        let observation: Observation = worker::ask(&job(source, Task::Observe), scratch)
            .map_err(|why| anyhow!("in launch {}, {why}", source.number))?;
        evidence.add(&observation.evidence);
        analysis.launches.push(Launch {
            source: source.clone(),
            observation,
            verification: None,
        });
        progress.inc(1);
    }
    let findings = fences::judge(&survey, &evidence);
    let (advised, applied) = fences::apply(&survey, &findings, args.apply_variant_1);
    if args.verify && applied > 0 {
        for launch in &mut analysis.launches {
            let task = Task::Verify {
                advised: advised.clone(),
                runs: args.runs,
            };
            let answer = worker::ask(&job(&launch.source, task), scratch);
            analysis.has_failures |= answer.is_err();
            launch.verification = Some(answer);
            progress.inc(1);
        }
    }
    analysis.fences = survey.fences.iter().cloned().zip(findings).collect();
    let line = |finding: &Finding| finding.line.clone().map(|line| (line.file, line.line));
    analysis
        .fences
        .sort_by_cached_key(|(_, finding)| line(finding));
    analysis.advised = (applied > 0).then_some(advised);
    analysis.applied = applied;
    Ok(analysis)
}

/// Warns of advice for a source line on which another kernel has a fence that must stay as it is.
pub fn compare_kernels(analyses: &mut [(&Group, Analysis)]) {
    let mut by_line: HashMap<Line, Vec<(usize, Verdict)>> = HashMap::new();
    for (index, (_, analysis)) in analyses.iter().enumerate() {
        for (fence, finding) in &analysis.fences {
            for line in &fence.place.lines {
                by_line
                    .entry(line.clone())
                    .or_default()
                    .push((index, finding.verdict));
            }
        }
    }
    let groups: Vec<_> = analyses.iter().map(|(group, _)| *group).collect();
    for (index, (_, analysis)) in analyses.iter_mut().enumerate() {
        for (_, finding) in &mut analysis.fences {
            let mut others = finding
                .line
                .iter()
                .filter_map(|line| by_line.get(line))
                .flatten();
            let forbids =
                |other: &&(usize, Verdict)| other.0 != index && other.1.forbids(finding.verdict);
            if let Some(&(other, _)) = others.find(forbids) {
                let other = groups[other].title();
                finding.reason += &format!(". This does not hold for the same line in {other}");
            }
        }
    }
}
