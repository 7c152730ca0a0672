//! Weighs the troubles of all processes against each other.

use super::ranks::{self, Standing};
use super::trouble::{Kind, Trouble, Weight, Witness};
use super::{collectives, cores, failed_calls, faults, stalls, streams};
use crate::caveats::{self, Reason, Shortfall};
use crate::core_fault::CoreFault;
use crate::ending::{self, Ending, Endings};
use crate::labels;
use crate::notable::Notable;
use crate::summary::{Summary, summarise};
use cuda_api::text::counted;
use std::collections::{BTreeMap, BTreeSet};
use trace_format::read::{Process, Trace};

/// The most calls that are mentioned although nothing speaks against them.
const UNFINISHED_CALLS: usize = 8;

/// What went wrong in a run. Its strings are not escaped.
#[derive(Debug)]
pub struct Verdict<'a> {
    /// That of the first trouble, if there is one.
    pub kind: Kind,
    /// The title of the first trouble, or else the all-clear.
    pub title: String,
    /// The cause of the first trouble, or else the grounds for the all-clear.
    pub cause: String,
    /// The likeliest cause of the others first.
    pub troubles: Vec<Trouble<'a>>,
    /// The last real failure that the program got over.
    pub survived: Option<&'a Notable>,
    /// Unfinished calls and the program's ending, unless a trouble has them, and what limits the verdict.
    pub notes: Vec<String>,
    /// What the trace lacks by accident.
    pub shortfalls: Vec<Shortfall>,
    /// Where each rank stands, if some have been still for long.
    pub(super) ranks: Vec<Standing>,
    pub(super) processes: &'a [Process],
}

impl<'a> Verdict<'a> {
    /// `summaries` are those of the trace's processes.
    pub fn of(trace: &'a Trace, summaries: &'a [Summary]) -> Self {
        let mut shortfalls = caveats::shortfalls(trace);
        // A live job is judged as far as it has come.
        shortfalls.retain(|one| one.reason != Reason::StillRunning);
        let torn: BTreeSet<_> = (shortfalls.iter())
            .filter(|one| one.reason != Reason::ShortCatalog)
            .filter_map(|one| one.process.as_deref())
            .collect();
        let mut run_sizes = BTreeMap::<&str, usize>::new();
        for process in &trace.processes {
            *run_sizes.entry(&process.meta.run_id).or_default() += 1;
        }
        let witnesses: Vec<_> = (trace.processes.iter().zip(summaries).enumerate())
            .map(|(index, (process, summary))| Witness {
                index,
                process,
                summary,
                is_torn: torn.contains(&*process.name),
                is_alone: summaries.len() == 1,
                own_ending: summary.endings.own.filter(|_| {
                    // An older trace gives every process the program's ending.
                    let Endings {
                        own,
                        program,
                        ended_ns,
                        ..
                    } = summary.endings;
                    run_sizes[&*process.meta.run_id] == 1 || ended_ns.is_some() || own != program
                }),
            })
            .collect();

        let mut notes = Vec::new();
        let now_ns = ending::now_ns();
        let moved_ns = witnesses.iter().map(Witness::moved_ns).max().unwrap_or(0);
        let mut troubles = troubles(&witnesses, (moved_ns, now_ns), &mut notes);
        let has_hung = troubles.iter().any(|trouble| trouble.kind == Kind::Hang);
        troubles.extend(collectives::first_mismatch(&witnesses, has_hung));
        let ranks = ranks::compare(&witnesses, &mut troubles, moved_ns, now_ns);
        if ranks.is_empty() {
            collectives::explain_lone_hang(&witnesses, &mut troubles);
        }
        if has_hung {
            notes.extend(collectives::notes(&witnesses));
        }
        troubles.extend(super::nans::of(&trace.processes, &mut notes));
        troubles.sort_by_key(|trouble| (trouble.weight, trouble.at_ns));
        for trouble in &mut troubles {
            add_launches(trouble, &witnesses, now_ns);
        }
        if troubles.is_empty() {
            notes.extend(
                witnesses
                    .iter()
                    .find_map(|&one| stalls::unconfirmed(one, now_ns)),
            );
        }
        let has_suspects = troubles.iter().any(|trouble| trouble.suspects.is_some());
        notes.extend(super::pauses::notes(summaries, has_suspects));
        let survived = witnesses
            .iter()
            .filter_map(|&one| failed_calls::survived(one));
        let survived = survived.max_by_key(|call| call.wall_ns);
        let (kind, title, cause) = match troubles.first() {
            Some(first) => (first.kind, first.title.clone(), first.cause.clone()),
            None => all_clear(summaries, &shortfalls),
        };
        if !(shortfalls.is_empty() || troubles.is_empty()) {
            let lacks = caveats::in_brief(&shortfalls);
            notes.push(format!("More may have gone wrong: {lacks}."));
        }
        Self {
            kind,
            title,
            cause,
            troubles,
            survived,
            notes,
            shortfalls,
            ranks,
            processes: &trace.processes,
        }
    }

    /// What a core dump shows without a trace.
    pub fn of_dump(core: &'a CoreFault) -> Self {
        let troubles = Vec::from_iter(cores::alone(core));
        let (kind, title, cause) = match troubles.first() {
            Some(first) => (first.kind, first.title.clone(), first.cause.clone()),
            None => (
                Kind::Unknown,
                "The dump cannot tell whether anything went wrong".to_owned(),
                cores::note(core).unwrap_or_default(),
            ),
        };
        Self {
            kind,
            title,
            cause,
            troubles,
            survived: None,
            notes: Vec::new(),
            shortfalls: Vec::new(),
            ranks: Vec::new(),
            processes: &[],
        }
    }

    /// Withdraws an all-clear if a run that `trace` passed over would not get one.
    pub fn weigh_older_runs(&mut self, trace: &Trace, progress: impl FnMut(f64) + Send) {
        if self.kind != Kind::Ok || trace.other_runs == 0 {
            return;
        }
        let older = trace.open_other_runs();
        let summaries = summarise(&older.processes, progress);
        let verdict = Verdict::of(&older, &summaries);
        let troubles = (verdict.troubles.iter()).map(|trouble| Shortfall {
            process: (trouble.process).map(|index| older.processes[index].name.clone()),
            ..Shortfall::new(Reason::OlderRun, verdict.headline(trouble))
        });
        let all = troubles.chain(verdict.shortfalls.iter().cloned());
        self.shortfalls.extend(all.map(Shortfall::in_older_run));
        if !self.shortfalls.is_empty() {
            self.kind = Kind::Unknown;
            self.title =
                "The newest run shows nothing wrong, but an older one is not clean".to_owned();
            self.cause = "`--all-runs` takes in every run of the folder.".to_owned();
        }
    }

    /// The call to look at first.
    pub fn focus(&self) -> Option<&'a Notable> {
        self.troubles.iter().find_map(|trouble| trouble.call)
    }

    /// The file names of the images of the modules that failed, or that hold a suspect.
    pub fn images(&self) -> BTreeSet<&'a str> {
        let of_trouble = |trouble: &Trouble<'a>| {
            let modules = &self.processes[trouble.process?].catalog.modules;
            let suspects = trouble.suspects.into_iter().flat_map(|all| &all.suspects);
            let numbers = suspects.filter_map(|one| one.module).chain(trouble.module);
            Some(numbers.filter_map(|number| modules.get(&number)?.image.as_deref()))
        };
        self.troubles
            .iter()
            .filter_map(of_trouble)
            .flatten()
            .collect()
    }

    /// Names a trouble's process, unless the trace has only one and that has no rank. Safe to print.
    pub fn place(&self, trouble: &Trouble) -> Option<String> {
        let process = &self.processes[trouble.process?];
        (self.processes.len() > 1 || process.meta.rank.is_some()).then(|| labels::process(process))
    }
}

/// Gives a hang the kernels that its streams are in, and a fault the arguments of a lone suspect.
fn add_launches(trouble: &mut Trouble, witnesses: &[Witness], now_ns: u64) {
    let Some((index, suspects)) = trouble.process.zip(trouble.suspects) else {
        return;
    };
    let witness = witnesses[index];
    if trouble.kind == Kind::Hang {
        let fresh_until_ns = suspects
            .sampled_ns
            .map(|ns| ns.saturating_add(stalls::FRESH_NS));
        trouble.streams = streams::of(
            witness.process,
            &suspects.streams,
            witness.until_ns(now_ns).min(fresh_until_ns),
        );
        let lines = (trouble.streams.iter()).flat_map(|one| one.lines(witness.summary.running));
        trouble.evidence.extend(lines);
    } else if trouble.kind == Kind::GpuFault && trouble.core.is_none() {
        trouble
            .evidence
            .extend(streams::lone_launch(witness.process, suspects));
    }
}

fn troubles<'a>(
    witnesses: &[Witness<'a>],
    (moved_ns, now_ns): (u64, u64),
    notes: &mut Vec<String>,
) -> Vec<Trouble<'a>> {
    let program = witnesses
        .iter()
        .filter_map(|one| one.summary.endings.program);
    let program = program.max_by_key(Ending::is_failure);
    let ended_well = program == Some(Ending::ExitCode(0));
    let mut troubles = Vec::from_iter(faults::other_results(witnesses));
    let first_to_fail = stalls::first_to_fail(witnesses);
    let mut is_program_named = false;
    for &witness in witnesses {
        let stall = stalls::hang(witness, moved_ns, now_ns).or_else(|| stalls::vanished(witness));
        let stall = stall.filter(|_| !witness.is_dumped());
        let end = stalls::bad_own_ending(witness).map(|ending| {
            let is_program = witness.is_alone && program.is_none_or(|program| program == ending);
            is_program_named |= is_program || program == Some(ending);
            let subject = if is_program { "program" } else { "process" };
            let mut trouble = stalls::bad_ending(witness, subject, ending);
            if first_to_fail != Some(witness.index) && trouble.kind != Kind::Hang {
                trouble.weight = Weight::Followed;
            }
            (trouble, subject, ending)
        });
        let mut stops = stall
            .iter()
            .chain(end.as_ref().map(|(trouble, ..)| trouble));
        let hang = stops.find(|trouble| trouble.kind == Kind::Hang);
        let hang_ns = hang.and_then(|hang| Some(hang.call?.wall_ns));

        let dumped = cores::of(witness);
        let unread = witness.summary.core.as_ref().filter(|_| dumped.is_none());
        notes.extend(unread.and_then(cores::note));
        let mut own = Vec::from_iter(dumped.or_else(|| faults::of(witness)));
        own.extend(failed_calls::of(witness, hang_ns));
        own.extend(stall);
        if let Some((end, subject, ending)) = end {
            let causes = own
                .iter_mut()
                .filter(|one| end.kind != Kind::Hang && explains(one, ending));
            match causes.min_by_key(|trouble| trouble.weight) {
                Some(cause) => cause.evidence.push(format!("Then the {subject} {ending}.")),
                None => own.push(end),
            }
        }
        if let Some(note) =
            failed_calls::did_without_cuda(witness).filter(|note| !notes.contains(note))
        {
            notes.push(note);
        }
        if !witness.is_dumped()
            && own
                .iter()
                .all(|trouble| trouble.call.is_none_or(|call| call.status.is_some()))
        {
            let room = UNFINISHED_CALLS.saturating_sub(notes.len());
            notes.extend(stalls::unfinished_calls(witness).take(room));
        }
        troubles.append(&mut own);
    }
    if !ended_well
        && troubles
            .iter()
            .all(|trouble| trouble.weight >= Weight::Stopped)
    {
        troubles.extend(
            stalls::deserter(witnesses).filter(|_| program.is_some() || !troubles.is_empty()),
        );
    }
    if let Some(ending) = program.filter(|_| !is_program_named) {
        let tells = |trouble: &Trouble| {
            let is_an_end = matches!(trouble.kind, Kind::Hang | Kind::Signal | Kind::ExitCode);
            explains(trouble, ending) || (is_an_end && stalls::is_a_stop(ending))
        };
        if ending.is_failure() && !troubles.iter().any(tells) {
            troubles.extend(of_program(witnesses, ending));
        } else if !troubles.is_empty() {
            notes.push(format!("The program {ending}."));
        }
    }
    troubles
}

/// Only what stopped a process can account for a crash, and nothing in it for a stop from outside.
fn explains(trouble: &Trouble, ending: Ending) -> bool {
    !stalls::is_a_stop(ending)
        && (trouble.weight == Weight::Fatal || matches!(ending, Ending::ExitCode(_)))
}

/// A bad ending that is not known to be any one process's.
fn of_program<'a>(witnesses: &[Witness<'a>], ending: Ending) -> Option<Trouble<'a>> {
    let witness = witnesses.iter().max_by_key(|&&one| {
        let call = stalls::stuck_call(one).or(stalls::waiting_call(one));
        call.map(|call| call.wall_ns)
    })?;
    let trouble = stalls::bad_ending(*witness, "program", ending);
    let is_shown = witness.is_alone || trouble.call.is_some();
    Some(Trouble {
        process: trouble.process.filter(|_| is_shown),
        at_ns: u64::MAX,
        ..trouble
    })
}

fn all_clear(summaries: &[Summary], shortfalls: &[Shortfall]) -> (Kind, String, String) {
    if !shortfalls.is_empty() {
        let lacks = caveats::in_brief(shortfalls);
        let cause = format!("The calls that can be read show nothing wrong, but {lacks}.");
        return (
            Kind::Unknown,
            "The trace cannot tell whether anything went wrong".to_owned(),
            cause,
        );
    }
    let errors = || summaries.iter().flat_map(|one| &one.errors);
    let count = |routine| {
        errors()
            .filter(|row| row.routine == routine)
            .map(|row| row.calls)
            .sum()
    };
    let lacks_calls = summaries.iter().any(Summary::lacks_calls);
    let call = match lacks_calls {
        true => "recorded CUDA call",
        false => "CUDA call",
    };
    let mut cause = match (count(false), count(true)) {
        (0, 0) => format!("No {call} failed."),
        (0, routine) => format!(
            "No {call} failed, apart from {} that working programs get too, from polling, probing or exiting.",
            counted(routine, "routine error")
        ),
        (real, _) => format!(
            "{} failed, and the program got over that.",
            counted(real, "call")
        ),
    };
    let is_running = summaries.iter().any(|one| one.running);
    let has_ended = summaries
        .iter()
        .all(|one| one.endings.program.or(one.ending).is_some());
    let title = if lacks_calls {
        "Nothing went wrong in the CUDA calls that were kept"
    } else if is_running {
        "Nothing went wrong so far"
    } else if has_ended {
        "Nothing went wrong"
    } else {
        "Nothing went wrong in the CUDA calls that were recorded"
    };
    cause += match has_ended {
        _ if is_running => " The program is still running.",
        true => " The program exited with code 0.",
        false => " The trace does not say how the program ended.",
    };
    (Kind::Ok, title.to_owned(), cause)
}
