//! Takes one recorded call after the other, and judges what each does.

use crate::arguments::Arguments;
use crate::drivers::Drivers;
use crate::handles::Handles;
use crate::host::Host;
use crate::images::Images;
use crate::memory::Memory;
use crate::places::Places;
use crate::survey::Plan;
use crate::treatment::{self, Treatment};
use crate::{Ending, Error, Kind, Options, Place, Report};
use cuda_api::Status;
use cuda_driver::{CallError, DriverApi};
use cuda_types::CUresult;
use foldhash::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use trace_format::replayable::{self, Item};
use trace_model::{BlockChange, Visit};

/// What a replay has done so far, for the thread that watches it.
#[derive(Default)]
pub struct Progress {
    pub report: Report,
    /// Grows with each step.
    pub beats: u64,
    /// The call being made, unless it may take any time.
    pub call: Option<Place>,
}

/// Why a call's turn ends early.
pub enum Halt {
    Error(Error),
    /// A call of the replay's own failed.
    Driver(CallError),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

pub struct Player<'a> {
    pub options: &'a Options,
    pub plan: &'a Plan,
    pub drivers: &'a Drivers,
    pub progress: &'a Mutex<Progress>,
    pub images: Images<'a>,
    pub memory: Memory,
    pub host: Host,
    /// Whether to start afresh if an address is taken.
    pub insists: bool,
    pub run: Run,
}

/// What changes from call to call.
#[derive(Default)]
pub struct Run {
    pub position: u64,
    pub handles: Handles,
    pub arguments: Arguments,
    /// The event behind each work with a ticket that has not ended, and its call.
    pub tickets: HashMap<u64, (usize, Place)>,
    /// The calls whose tickets the items being read have ended.
    pub ended: HashMap<u64, Place>,
    /// The devices whose primary context the replay has retained for itself.
    pub retained: HashSet<i32>,
    /// Kernels that no call gave out, and that are never launched.
    pub unused: HashSet<u64>,
    pub captures: u32,
    /// The context of the last work, and its call.
    pub last_work: Option<(usize, Place)>,
    pub first_launch: Option<Instant>,
    pub is_initialised: bool,
    pub is_size_checked: bool,
    pub is_in_window: bool,
    pub is_over: bool,
}

impl Player<'_> {
    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn beat(&self, call: Option<Place>) {
        let mut progress = self.progress();
        (progress.beats, progress.call) = (progress.beats + 1, call);
    }

    fn end(&mut self, ending: Ending) {
        self.progress().report.ending = ending;
        self.run.is_over = true;
    }

    /// Whether the calls that are left can only tell of results.
    pub fn is_past_the_end(&self) -> bool {
        self.run.position > self.plan.end
    }

    pub fn expects_results(&self) -> bool {
        !self.run.tickets.is_empty()
    }

    /// Takes the next call of the trace, on the thread that stands for its own.
    pub fn play(&mut self, visit: Visit, treatment: Treatment) -> Result<(), Error> {
        let place = Place::of(visit.event);
        match self.try_to_play(visit, treatment, place) {
            Ok(()) => Ok(()),
            Err(Halt::Driver(error)) => {
                // The recorder has not seen the call that met the fault, so one that it sees meets it again.
                if trace_model::is_fault(error.status()) && self.drivers.is_recorded() {
                    // SAFETY: it takes no arguments.
                    _ = unsafe { self.drivers.program.cuCtxSynchronize() };
                }
                self.judge(
                    place,
                    visit.event.status.unwrap_or(Status::SUCCESS),
                    error.status(),
                    false,
                );
                Ok(())
            }
            Err(Halt::Error(Error::Unfit(why))) => Err(Error::Call {
                call: place.describe(visit.event.process),
                why,
                earlier: None,
            }),
            Err(Halt::Error(error)) => Err(error),
        }
    }

    fn try_to_play(
        &mut self,
        visit: Visit,
        treatment: Treatment,
        place: Place,
    ) -> Result<(), Halt> {
        let event = visit.event;
        let [mut before, mut after] = replayable::items(event.raw.attachment).unwrap_or_default();
        self.run.handles.times = [event.raw.at_ns, event.end_ns()];
        self.host.temporary = Places::default();
        self.beat(Some(place));
        if self.is_past_the_end() {
            before.append(&mut after);
            before.retain(|item| matches!(item, Item::Done(_) | Item::Output(1.., ..)));
            return self.perform(&before, place, 0);
        }
        let reduction = self.plan.reduction.as_ref();
        if reduction.is_some_and(|one| one.start == self.run.position) {
            self.set_window(true);
        }
        let is_dropped = reduction.is_some_and(|one| one.drops(self.run.position));
        let call = visit
            .call
            .filter(|_| matches!(treatment, Treatment::Make | Treatment::Try));
        if let (Some(call), Some(model)) = (call, visit.state.model()) {
            let lasts = !treatment::is_work(event, call, visit.state);
            if event.concerns.transfers || event.concerns.graphs {
                self.host
                    .stand_in(call, model, &mut self.memory.places, lasts)?;
            }
        } else if event.concerns.transfers {
            before.retain(|item| !matches!(item, Item::Input(..)));
        }
        self.perform(&before, place, 0)?;
        if let Treatment::Refuse(why) = treatment {
            self.progress().report.pass_over(&event.name(), why);
        }
        let stream = match call.filter(|_| !is_dropped) {
            Some(call) => self.make(visit, call, treatment == Treatment::Make)?,
            None => None,
        };
        if stream.is_none() {
            after.retain(|item| !matches!(item, Item::Ticket(_) | Item::Output(0, ..)));
        }
        match self.run.is_over {
            true => Ok(()),
            false => self.perform(&after, place, stream.unwrap_or(0)),
        }
    }

    /// Opens or closes a window of the replay's own recording.
    pub fn set_window(&mut self, is_open: bool) {
        if std::mem::replace(&mut self.run.is_in_window, is_open) != is_open {
            self.drivers.set_window(is_open);
        }
    }

    /// Compares a status with the recorded one, and ends the replay if it cannot go on.
    pub fn judge(&mut self, place: Place, recorded: Status, found: Status, is_question: bool) {
        if trace_model::is_fault(found) {
            let recurs = self.plan.fault.is_some_and(|(_, status)| status == found)
                && self.run.position > self.plan.last_wait;
            return self.end(Ending::Fault {
                place,
                status: found.0,
                recurs,
            });
        }
        let mut progress = self.progress();
        let report = &mut progress.report;
        if is_question && found != recorded && found.is(CUresult::CUDA_ERROR_INVALID_DEVICE) {
            report.remark("the program asked about a device that this machine lacks");
        } else if found != recorded {
            report.differ(
                place,
                Kind::Status {
                    recorded: recorded.0,
                    found: found.0,
                },
            );
            if found != Status::SUCCESS {
                report.pass_over(place.function(), found);
            }
            drop(progress);
            if !is_question && !self.options.keeps_going {
                self.end(Ending::Stopped);
            }
        }
    }

    /// Tells the recorder what the program's allocator did.
    pub fn tell_of_block(&self, mut change: BlockChange, stack: u32) {
        use BlockChange::*;
        if let Made { address, .. }
        | Freed { address, .. }
        | Cleared { address, .. }
        | Forgot { address, .. } = &mut change
        {
            *address = self.memory.places.find(*address).unwrap_or(*address);
        }
        change.encode(stack, |kind, words| self.drivers.tell_of_block(kind, words));
    }

    /// Waits for the work that is left, if the recording or the user cares what becomes of it.
    pub fn finish(&mut self) {
        let (plan, driver) = (self.plan, &self.drivers.program);
        let expected = plan.fault.map(|fault| fault.0).or(plan.unfinished);
        let is_asked = expected.is_some() || self.options.until.is_some();
        if let Some((context, last)) = self
            .run
            .last_work
            .filter(|_| is_asked && !self.run.is_over && self.run.captures == 0)
        {
            let place = expected.unwrap_or(last);
            self.beat(Some(place));
            // SAFETY: the context was current at the last work, and no call has ended one since.
            let waited = unsafe {
                driver
                    .cuCtxSetCurrent(context as _)
                    .and_then(|()| driver.cuCtxSynchronize())
            };
            let found = waited.map_or_else(CallError::status, |()| Status::SUCCESS);
            match plan.fault {
                _ if trace_model::is_fault(found) => {
                    self.judge(place, Status::SUCCESS, found, false)
                }
                Some((_, recorded)) => self.judge(place, recorded, found, false),
                None if plan.unfinished.is_some() => {
                    self.progress().report.differ(place, Kind::NoHang)
                }
                None => {}
            }
        } else if let Some((place, recorded)) = plan.fault.filter(|_| !self.run.is_over) {
            self.judge(place, recorded, Status::SUCCESS, false);
        }
        let report = &mut self.progress().report;
        report.duration = self
            .run
            .first_launch
            .map(|start| start.elapsed())
            .unwrap_or_default();
        report.relocated = self.memory.relocated;
    }
}
