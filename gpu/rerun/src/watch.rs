//! Runs a replay from its survey to its report, under the time limit.

use crate::arena::Arena;
use crate::drivers::Drivers;
use crate::host::Host;
use crate::images::Images;
use crate::memory::Memory;
use crate::player::{Player, Progress, Run};
use crate::survey::{self, Plan};
use crate::threads::Threads;
use crate::treatment::{self, Treatment};
use crate::{Ending, Error, Options, Report};
use replay::addresses::Hold;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use trace_format::note::Note;
use trace_format::read::Process;
use trace_format::replayable::Reader;
use trace_model::{BlockChange, Consumer, Event, State, Visit};

/// How often the watching thread looks for progress.
const PERIOD: Duration = Duration::from_millis(50);

/// Hands each call to the player, on the right thread.
struct Feeder<'a> {
    player: Player<'a>,
    threads: Threads,
    error: Option<Error>,
}

impl Feeder<'_> {
    fn on(&mut self, thread: u32, work: impl Fn(&mut Player) -> Result<(), Error>) {
        let (player, mut result) = (&mut self.player, Ok(()));
        let ran = self.threads.on(thread, &mut || result = work(player));
        let ran = ran.map_err(|cause| replay::Error::System("run a thread", cause).into());
        self.error = ran.and(result).err();
    }
}

impl Consumer for Feeder<'_> {
    fn wants_arguments(&self, _: &Event) -> bool {
        true
    }

    fn before(&mut self, _: Visit) {}

    fn after(&mut self, visit: Visit) {
        let (event, player) = (visit.event, &mut self.player);
        player.run.position += 1;
        let (position, thread) = (player.run.position, event.raw.thread);
        let treatment = match player.is_past_the_end() {
            true => Treatment::Skip,
            false => treatment::of(event, visit.call, visit.state),
        };
        let starts = player
            .plan
            .reduction
            .as_ref()
            .is_some_and(|one| one.start == position);
        if treatment != Treatment::Skip || starts || !event.raw.attachment.is_empty() {
            self.on(thread, |player| player.play(visit, treatment));
        }
        if self
            .player
            .plan
            .last_calls
            .get(&thread)
            .is_none_or(|last| *last <= position)
        {
            self.threads.end(thread);
        }
    }

    fn note(&mut self, note: &Note, _: &Process, _: &State) {
        if !self.player.drivers.is_recorded() || self.player.is_past_the_end() {
            return;
        }
        if note.kind == trace_format::window::CLOSED {
            self.player.set_window(false);
        } else if let Some((change, stack)) = BlockChange::decode(note) {
            self.player.tell_of_block(change, stack);
        }
    }

    fn skips_repeats(&self, _: usize, function: u16) -> bool {
        survey::skips_repeats(function)
    }

    fn skips_polls(&self, _: &Event) -> bool {
        true
    }

    fn is_done(&self) -> bool {
        let player = &self.player;
        let has_made_all = player.run.position >= player.plan.end;
        self.error.is_some()
            || player.run.is_over
            || (has_made_all && (!player.expects_results() || player.plan.fault.is_some()))
    }
}

/// What the two threads of a replay share.
struct Job {
    process: Arc<Process>,
    options: Options,
    plan: Plan,
    progress: Mutex<Progress>,
}

impl Job {
    fn run(&self, hold: Hold, insists: bool) -> Result<(), Error> {
        let Self {
            process,
            options,
            plan,
            progress,
        } = self;
        let drivers = &Drivers::load(options).map_err(replay::Error::from)?;
        let mut memory = Memory::default();
        memory.arena = Arena::new(plan.spans.clone(), hold, plan.has_peers);
        let player = Player {
            options,
            plan,
            drivers,
            progress,
            images: Images::new(process, &options.modules),
            memory,
            host: Host::new(Reader::new(&process.folder)),
            insists,
            run: Run::default(),
        };
        let (threads, error) = (Threads::default(), None);
        let mut feeder = Feeder {
            player,
            threads,
            error,
        };
        trace_model::read(std::slice::from_ref(&**process), &mut feeder, |_| {});
        let result = feeder.error.take().map_or(Ok(()), Err);
        if result.is_ok() {
            feeder.player.finish();
        }
        // Work may still be running, on our memory and from our images.
        std::mem::forget(feeder);
        result
    }

    fn watch(self: Arc<Self>, hold: Hold, insists: bool) -> Result<Report, Error> {
        let ((sender, ended), job) = (mpsc::channel(), self.clone());
        let worker = std::thread::Builder::new().stack_size(replay::STACK_BYTES);
        (worker.spawn(move || sender.send(job.run(hold, insists)).is_ok()))
            .map_err(|cause| replay::Error::System("start a thread", cause))?;
        let (mut beats, mut since) = (0, Instant::now());
        loop {
            let answer = ended.recv_timeout(PERIOD);
            let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
            let report = |ending| Report {
                ending,
                tries: 1,
                ..progress.report.clone()
            };
            match (answer, progress.call.zip(self.options.time_limit)) {
                (Ok(result), _) => return result.map(|()| report(progress.report.ending)),
                (Err(RecvTimeoutError::Disconnected), _) => {
                    return Err("the replay broke off".to_owned().into());
                }
                _ if progress.beats != beats => (beats, since) = (progress.beats, Instant::now()),
                (_, Some((place, limit))) if since.elapsed() > limit => {
                    let recurs = self.plan.unfinished.is_some();
                    return Ok(report(Ending::Hung {
                        place,
                        limit,
                        recurs,
                    }));
                }
                _ => {}
            }
        }
    }
}

/// Replays the calls of one process. If a recorded address is taken, this process is replaced by a
/// fresh run of the same command line; when that does not help, allocations are relocated.
///
/// Afterwards the process can replay nothing more, and after a hang it must end without its exit handlers.
pub fn replay(process: Arc<Process>, options: &Options) -> Result<Report, Error> {
    let job = Arc::new(Job {
        plan: survey::plan(&process, options)?,
        process,
        options: options.clone(),
        progress: Mutex::default(),
    });
    let placing = replay::Options {
        relocate: options.relocate,
        has_tool_attached: options.has_tool_attached,
        ..replay::Options::default()
    };
    let run = |hold, insists| match job.clone().watch(hold, insists) {
        Err(Error::Replay(error)) => Err(error),
        result => Ok(result),
    };
    replay::with_addresses(&job.plan.spans, &placing, replay::this_command, run)?
}
