//! `--gpu-time`: has CUPTI time the program's work while it can be had, and events otherwise.
//!
//! Neither way waits for the GPU.

mod by_events;
mod cupti;

use crate::hooks::core_dump;
use crate::hooks::shared::{Shared, exit::request_at_exit};
use crate::record::export_table;
use crate::record::hook::{Glance, Glances, Hook, Interest, Visit};
use crate::record::thread::Thread;
use cuda_api::{Function, Status};
use cupti::Cupti;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use trace_model::Concerns;

struct GpuTimer {
    shared: &'static Shared,
    events: by_events::Timer,
    /// CUPTI is taken at the first work, or never.
    may_take: AtomicBool,
    taken: OnceLock<&'static Cupti>,
}

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    let options = shared.options;
    options.gpu_time.then_some(())?;
    // The driver writes no core dump under another tool.
    let is_on = |name| std::env::var_os(name).is_some_and(|value| value != "0");
    let dumps = core_dump::SWITCHES.iter().any(is_on);
    Some(GpuTimer {
        shared,
        events: by_events::Timer::new(shared),
        may_take: AtomicBool::new(!(options.no_cupti || options.core || dumps)),
        taken: OnceLock::new(),
    })
}

impl GpuTimer {
    fn cupti(&self) -> Option<&'static Cupti> {
        self.taken.get().copied().filter(|cupti| cupti.is_ours())
    }

    fn take_cupti(&self) {
        if self.may_take.load(Relaxed)
            && let Some(_permit) = self.shared.graph_captures().permit()
            && self.may_take.swap(false, Relaxed)
        {
            // First, so that it is served when CUPTI has handed over its last buffers.
            request_at_exit();
            cupti::start(self.shared.tracker).inspect(|cupti| _ = self.taken.set(cupti));
        }
    }
}

impl Hook for GpuTimer {
    fn interest(&self, function: &Function) -> Option<Interest> {
        let matters = Concerns::of(function).works() || export_table::operands(function).is_some();
        (matters.then_some(Interest::Calls)).or(self.events.interest(function))
    }

    fn glances_at_launches(&self) -> Glances {
        Glances::Decides
    }

    #[unsafe(link_section = "cutape_glances")]
    fn lets_pass(&self, _: &mut Thread, _: &Glance) -> bool {
        self.cupti().is_some()
    }

    #[unsafe(link_section = "cutape_glances")]
    fn passing(&self, thread: &mut Thread, launch: &Glance) {
        if let Some(cupti) = self.cupti() {
            let layout = thread.kernels.layout(launch.kernel);
            cupti.time(thread, layout.map_or(0, |layout| layout.id));
        }
    }

    fn before(&self, visit: &mut Visit) {
        let call = visit.call;
        if export_table::id(visit.open).is_some_and(|id| cupti::FIRST_TABLES.contains(&id)) {
            self.may_take.store(false, Relaxed);
        }
        if !(Concerns::of(call.function).works() && visit.open.recorded) {
            return self.events.before(visit);
        }
        self.take_cupti();
        match self.cupti() {
            // The call may yet be taken back, and another would then get its number.
            Some(_) if visit.open.tentative.is_some() => {}
            Some(cupti) => cupti.time(
                visit.thread,
                call.kernels().next().map_or(0, |one| one.kernel),
            ),
            None => self.events.before(visit),
        }
    }

    fn returned(&self, visit: &mut Visit, status: u32) {
        // In a pause, a call that failed is recorded when CUPTI has already seen it.
        visit.thread.timed = None;
        self.events.returned(visit, status);
        let is_last = trace_model::is_fault(Status(status));
        if let Some(cupti) = self.taken.get()
            && (is_last || by_events::is_wait(visit.call.function))
        {
            cupti.collect(&mut visit.thread.writer, is_last);
        }
    }

    fn at_exit(&self, thread: &mut Thread) {
        self.events.at_exit(thread);
        if let Some(cupti) = self.taken.get() {
            cupti.collect(&mut thread.writer, true);
        }
    }
}
