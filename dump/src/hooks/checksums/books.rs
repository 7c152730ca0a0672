//! All that the threads share under one lock, and the step that turns requests into a job.

use super::histories::Histories;
use super::plan::{Plan, Request, Rows};
use super::queue::{Job, Queue};
use super::reach::Reach;
use super::scanner::{self, Scanner};
use crate::hooks::shared::stream_handle::StreamId;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use trace_model::{Allocation, Model};

/// Scratch memory, which the scans of one stream use in turn.
pub struct Lane {
    pub address: u64,
    /// The stream and the id of its last job.
    pub stream: Option<StreamId>,
    pub last_job: u64,
    /// A thread has queued the scans before its call, and not yet those after it.
    pub is_open: bool,
}

pub struct Context {
    pub scanner: Arc<Scanner>,
    pub lanes: Vec<Lane>,
    /// The sequence number of the next free cell.
    pub next: u32,
}

#[derive(Default)]
pub struct Books {
    /// Nothing for a context in which the scan kernel cannot run.
    pub contexts: HashMap<u64, Option<Context>>,
    pub histories: Histories,
    pub reach: Reach,
    pub queue: Queue,
    /// How many jobs have begun.
    pub jobs: u64,
    /// How many pauses the histories know of.
    pub resumptions: u64,
    /// Whether a thread of ours is draining the queue.
    pub is_watched: bool,
}

/// A job that is in the queue, and whose scans have yet to be given to the driver.
pub struct Begun {
    pub id: u64,
    pub scanner: Arc<Scanner>,
    pub control: u64,
    /// For each request.
    pub rows: Vec<Rows>,
}

/// What has to happen, with the lock released, before a job can begin.
pub enum Need {
    Answers(Vec<Allocation>),
    /// The context has so many, and all are in use.
    Lane(usize),
    Room,
    /// Its context has ended.
    Nothing,
}

impl Books {
    pub fn context(&mut self, context: u64) -> Option<&mut Context> {
        self.contexts.get_mut(&context)?.as_mut()
    }

    /// The id up to which all jobs have their scans queued.
    pub fn last_queued_job(&self) -> u64 {
        let lanes = self.contexts.values().flatten().flat_map(|one| &one.lanes);
        let open = lanes
            .filter(|lane| lane.is_open)
            .map(|lane| lane.last_job - 1);
        open.min().unwrap_or(self.jobs)
    }

    /// From here until its results have come, a job keeps its memory from being freed.
    pub fn begin(
        &mut self,
        model: &Model,
        handle: u64,
        stream: StreamId,
        requests: &[Request],
    ) -> Result<Begun, Need> {
        let context = self.contexts.get_mut(&handle).and_then(Option::as_mut);
        let (context, queue) = (context.ok_or(Need::Nothing)?, &mut self.queue);
        let scanned = || {
            requests
                .iter()
                .filter(|one| !one.is_skipped)
                .flat_map(|one| &one.regions)
        };
        if !queue.has_room(handle, context.next, 2 * scanned().count() as u32) {
            return Err(Need::Room);
        }
        let free = || {
            context
                .lanes
                .iter()
                .enumerate()
                .filter(|(_, lane)| !lane.is_open)
        };
        let lane = free().find(|(_, lane)| lane.stream == Some(stream));
        let lane = lane.or_else(|| {
            free().find(|(_, lane)| lane.last_job <= self.jobs && queue.is_over(lane.last_job))
        });
        let (lane, _) = lane.ok_or(Need::Lane(context.lanes.len()))?;
        let mut unknown = Vec::new();
        let allowed = scanned().map(|region| {
            self.reach
                .allows(model, handle, region.range(), &mut unknown)
        });
        let mut allowed = allowed.collect::<Vec<_>>().into_iter();
        if !unknown.is_empty() {
            return Err(Need::Answers(unknown));
        }

        let (mut plans, mut rows, mut cells) = (VecDeque::new(), Vec::new(), 0);
        let mut regions = Vec::new();
        for request in requests {
            regions.clear();
            for region in &request.regions {
                match !request.is_skipped && allowed.next() == Some(true) {
                    true => regions.push((*region, self.histories.scan(model, region))),
                    false if request.is_skipped || !region.is_piece() => {
                        self.histories.skip(model, region)
                    }
                    false => {}
                }
            }
            let (plan, own) = Plan::new(request, &regions, cells);
            cells = plan.cells.end;
            plans.extend((!request.is_skipped).then_some(plan));
            rows.push(own);
        }
        self.jobs += 1;
        let (id, first, lane) = (self.jobs, context.next, &mut context.lanes[lane]);
        context.next = first.wrapping_add(cells);
        // A job without scans does not show when the lane's earlier ones are over.
        if cells > 0 {
            (lane.stream, lane.last_job, lane.is_open) = (Some(stream), id, true);
        }
        queue.add(Job {
            id,
            scanner: context.scanner.clone(),
            stream,
            first,
            plans,
            is_void: false,
        });
        Ok(Begun {
            id,
            scanner: context.scanner.clone(),
            control: scanner::control(lane.address, first),
            rows,
        })
    }

    /// Takes word that all of a job's scans are queued, or that some will not run.
    pub fn end(&mut self, model: &Model, job: &Begun, is_queued: bool) {
        let lanes = self
            .context(job.scanner.context)
            .into_iter()
            .flat_map(|one| &mut one.lanes);
        (lanes.filter(|lane| lane.last_job == job.id)).for_each(|lane| lane.is_open = false);
        if let Some(job) = self.queue.job(job.id).filter(|_| !is_queued) {
            job.is_void = true;
            self.histories.forget(model);
        }
    }
}
