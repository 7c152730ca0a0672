//! `--inject`: makes chosen calls fail without reaching the driver.

use crate::hooks::shared::Shared;
use crate::record::hook::{Hook, Interest, Visit};
use cuda_api::{Function, injection};
use std::sync::atomic::{AtomicU64, Ordering};

/// Each rule, with the calls that it has counted.
struct Inject(Vec<(&'static injection::Rule, AtomicU64)>);

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    let rules = shared.options.inject.as_ref()?.list.iter();
    Some(Inject(
        rules.map(|rule| (rule, AtomicU64::new(0))).collect(),
    ))
}

impl Hook for Inject {
    fn interest(&self, function: &Function) -> Option<Interest> {
        (self.0.iter().any(|(rule, _)| rule.covers(function))).then_some(Interest::Calls)
    }

    /// Counts the call under every rule that covers it. The first rule that chooses it wins.
    fn before(&self, visit: &mut Visit) {
        let function = visit.call.function;
        for (rule, count) in self.0.iter().filter(|(rule, _)| rule.covers(function)) {
            let number = count.fetch_add(1, Ordering::Relaxed) + 1;
            if rule.calls.contains(&number) && visit.open.injected.is_none() {
                visit.open.injected = rule.status().map(|status| status.0);
                visit.remark(injection::REMARK);
            }
        }
    }
}
