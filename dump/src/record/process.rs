//! What start-up decided for the process: its hooks, and what each function's calls need.

use crate::os::NoWaitOnce;
use crate::record::hook::{Glances, Hook, Interest};
use crate::record::thread::{self, Thread};
use crate::record::{ranges, roles};
use crate::track::Tracker;
use cuda_api::{FUNCTIONS, Function, Role};
use std::sync::{OnceLock, atomic::AtomicU64};
use trace_model::Usual;

/// What the calls of one function need.
pub struct Plan {
    /// The hooks that it interests, in their order.
    pub hooks: Box<[(&'static dyn Hook, Interest)]>,
    /// It passes the filter.
    pub wanted: bool,
    /// Its calls are applied to the model of allocations.
    pub is_modelled: bool,
    /// They need nothing but their records and this entry in the ledger, unless they fail.
    pub usual: Option<Usual>,
    /// A hook or the model reads its decoded calls, also if they succeed.
    pub is_decoded: bool,
    /// Its calls need only their records. A launch may also need its lines in the log.
    pub is_only_recorded: bool,
    /// And a successful return needs only a record of its status.
    pub has_bare_return: bool,
    /// And that of its beginning is only its argument words.
    pub is_plain: bool,
    /// It is a query whose repeats need nothing but a byte and a line of the log.
    pub may_repeat: bool,
}

impl Plan {
    fn new(function: &Function, tracker: &Tracker, hooks: &[&'static dyn Hook]) -> Self {
        let interested = |&hook: &&'static dyn Hook| Some((hook, hook.interest(function)?));
        let hooks: Box<[_]> = hooks.iter().filter_map(interested).collect();
        let wanted = tracker
            .settings
            .options
            .function_filter()
            .passes(&[function.name]);
        let is_modelled = tracker.allocations.follows(function);
        let sees_only_failures = hooks.iter().all(|one| one.1 == Interest::Failures);
        let is_decoded = is_modelled || !sees_only_failures;
        let is_idle = |&(hook, interest): &(&dyn Hook, Interest)| {
            interest == Interest::Failures
                || hook.sleeps_in(function)
                || (function.does(Role::Launch) && hook.glances_at_launches() != Glances::Never)
        };
        let has_log = tracker.store.has_log;
        let is_only_recorded = wanted
            && !is_modelled
            && hooks.iter().all(is_idle)
            && (!has_log || function.does(Role::Launch));
        let has_role = |needs: fn(&Role) -> bool| function.roles.iter().any(needs);
        let has_bare_return = is_only_recorded
            && !(is_decoded || has_log)
            && function.outputs == 0
            && !has_role(roles::needs_result);
        Self {
            is_plain: has_bare_return && function.inputs == 0 && !has_role(roles::needs_arguments),
            may_repeat: function.does(Role::Query) && sees_only_failures,
            usual: (tracker.allocations.usual(function))
                .filter(|_| wanted && sees_only_failures && !has_log),
            hooks,
            wanted,
            is_modelled,
            is_decoded,
            is_only_recorded,
            has_bare_return,
        }
    }
}

pub struct Process {
    pub tracker: &'static Tracker,
    pub hooks: Vec<&'static dyn Hook>,
    /// By function id.
    pub plans: Vec<Plan>,
    /// For each rule of `--inject`, the calls of libraries that it has counted.
    pub injections: Vec<AtomicU64>,
}

static PROCESS: NoWaitOnce<OnceLock<Process>> = NoWaitOnce::new();

/// The process, if it has been started.
#[inline]
pub fn started() -> Option<&'static Process> {
    PROCESS.get()?.get()
}

/// The process, which the first thread to get here starts.
pub fn get_or_start(start: impl FnOnce() -> Process) -> &'static Process {
    PROCESS.get_or_make(OnceLock::new).get_or_init(start)
}

/// In a forked child, abandons the parent's state: threads that no longer exist may hold its locks.
pub extern "C" fn abandon() {
    if let Some(parent) = started() {
        parent.tracker.store.abandon();
    }
    PROCESS.forget();
    thread::current().abandon();
}

impl Process {
    pub fn new(tracker: &'static Tracker, hooks: Vec<&'static dyn Hook>) -> Self {
        let plan = |function| Plan::new(function, tracker, &hooks);
        let rules = tracker
            .settings
            .options
            .inject
            .iter()
            .flat_map(|rules| &rules.list);
        Self {
            tracker,
            injections: rules.map(|_| AtomicU64::new(0)).collect(),
            plans: FUNCTIONS.iter().map(plan).collect(),
            hooks,
        }
    }

    /// Does work that may write records, under the [thread's guard](thread::Guard::with).
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut Thread) -> R) -> Option<R> {
        thread::current().with(|thread| {
            let blocks = thread.writer.blocks();
            if blocks == 0 {
                ranges::restate(thread);
            }
            let result = work(thread);
            if thread.writer.blocks() != blocks {
                ranges::restate(thread);
                self.hooks.iter().for_each(|hook| hook.block_started());
            }
            result
        })
    }
}
