//! The options that work right around the real call: `--inject`, `--backtrace` and `--gpu-time`.

mod backtrace;
mod gpu_clock;
mod gpu_events;
mod gpu_hold;
mod gpu_time;
mod objects;

use super::Inspector;
use crate::forward::{self, Invoke, Open};
use crate::settings::Reader;
use crate::thread;
use cuda_api::{Call, Function, Role, injection};
use cuda_types::CUresult;
use regex::Regex;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Options {
    /// As the user gave them, and as rules.
    pub inject: Option<(String, Vec<injection::Rule>)>,
    pub backtrace: Option<Regex>,
    pub gpu_time: bool,
}

impl Options {
    pub fn read(reader: &mut Reader) -> Self {
        let rules = |text: &str| injection::parse(text).map(|rules| (text.to_owned(), rules));
        Self {
            inject: reader.parsed("CUTAPE_INJECT", rules),
            backtrace: reader.parsed("CUTAPE_BACKTRACE", Regex::new),
            gpu_time: reader.switch("CUTAPE_GPU_TIME").unwrap_or(false),
        }
    }

    fn rules(&self) -> &[injection::Rule] {
        self.inject.as_ref().map_or(&[], |(_, rules)| rules)
    }

    fn wants_stack(&self, name: &str) -> bool {
        (self.backtrace.as_ref()).is_some_and(|regex| regex.is_match(name))
    }
}

/// What these options do around a function's calls.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Interest {
    inject: bool,
    stack: bool,
    stack_on_failure: bool,
    gpu_time: Option<gpu_time::Step>,
}

impl Interest {
    pub fn of(function: &Function, options: &Options) -> Self {
        let stack = options.wants_stack(function.name);
        Self {
            inject: options.rules().iter().any(|rule| rule.covers(function)),
            stack,
            stack_on_failure: !stack && options.wants_stack("failed"),
            gpu_time: gpu_time::Step::of(function).filter(|_| options.gpu_time),
        }
    }

    /// Whether a query must give up its short record. See [`query_failed`] for the rest.
    pub fn sees_every_query(self) -> bool {
        self.inject || self.stack
    }
}

/// What these options keep for a process.
pub struct Around {
    /// The calls that each rule has counted.
    counts: Vec<AtomicU64>,
    stacks: backtrace::Stacks,
    timer: gpu_time::Timer,
}

impl Around {
    pub fn new(options: &Options) -> Self {
        Self {
            counts: options.rules().iter().map(|_| AtomicU64::new(0)).collect(),
            stacks: Default::default(),
            timer: Default::default(),
        }
    }

    /// Counts the call under every rule that covers it. The first rule that chooses it wins.
    fn injected(&self, function: &Function, options: &Options) -> Option<u32> {
        let mut status = None;
        for (rule, count) in options.rules().iter().zip(&self.counts) {
            if rule.covers(function)
                && rule
                    .calls
                    .contains(&(count.fetch_add(1, Ordering::Relaxed) + 1))
            {
                status.get_or_insert(rule.status.0);
            }
        }
        status
    }
}

/// Makes the real call, unless a rule fails it. `inputs` is the body of its record.
pub fn call_real(
    inspector: &'static Inspector,
    open: &mut Open,
    inputs: &[u8],
    invoke: Invoke,
) -> u32 {
    let (around, function) = (&inspector.around, open.function);
    let interest = inspector.interests[usize::from(function.id)].around;
    // Before the call, so that one that hangs or crashes has its stack too.
    if interest.stack && open.recorded {
        thread::with(|thread| around.stacks.record(thread));
    }
    let inject = |thread: &mut thread::Thread| {
        let status = around.injected(function, &thread.process.settings.around)?;
        open.remark(thread, injection::REMARK);
        Some(status)
    };
    let injected = interest.inject.then(|| thread::with(inject)?).flatten();
    let call = interest.gpu_time.and_then(|_| Call::decode(inputs, None));
    let status = match (injected, interest.gpu_time.zip(call)) {
        (Some(status), _) => status,
        (None, None) => forward::call_real(function.id, invoke),
        (None, Some((step, call))) => {
            let started = inspector.visit(open, &call, |visit| step.before(visit));
            let status = forward::call_real(function.id, invoke);
            inspector.visit(open, &call, |visit| {
                step.after(visit, started.flatten(), status == 0)
            });
            status
        }
    };
    record_failure(inspector, open, status);
    status
}

/// For a query that took its usual path. One that fails again just as before does not come here.
#[cold]
pub fn query_failed(open: &Open, status: u32) {
    if let Some(Some(inspector)) = thread::with(|thread| thread.process.inspector.as_ref()) {
        record_failure(inspector, open, status);
    }
}

fn record_failure(inspector: &Inspector, open: &Open, status: u32) {
    let interest = inspector.interests[usize::from(open.function.id)].around;
    let polls = open.function.does(Role::Query) && status == CUresult::CUDA_ERROR_NOT_READY.0;
    if interest.stack_on_failure && open.recorded && status != 0 && !polls {
        thread::with(|thread| inspector.around.stacks.record(thread));
    }
}
