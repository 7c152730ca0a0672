//! Puts the driver's own explanation of a failed call into the trace. It is always on.
//!
//! The driver keeps a log of errors from CUDA 12.9 on. Reading it takes nothing out. Once the
//! program uses that log too, we make no call of our own that could add to it.

use crate::os::{lock, threads};
use crate::record::hook::{Hook, Interest, Visit};
use crate::track::driver::{self, Real};
use cuda_api::{Function, Role, Status, id};
use cuda_driver::{DriverApi, output};
use cuda_types::CUlogIterator;
use std::collections::BTreeMap;
use std::sync::Mutex;
use trace_format::DRIVER_LOG;
use trace_model::{Concerns, is_routine};

/// The size of the driver's whole log, by `cuda.h`.
const LOG_BYTES: usize = 25600;
const MESSAGES: usize = 8;
const THREADS: usize = 4096;

/// How far each thread has read. With one place for all, a thread would pass over another's messages.
#[derive(Default)]
struct DriverLog(Mutex<BTreeMap<u32, CUlogIterator>>);

pub fn hook() -> Option<impl Hook> {
    Some(DriverLog::default())
}

fn reads_log(function: &Function) -> bool {
    function.name.starts_with("cuLogs")
}

impl DriverLog {
    /// What the driver has logged since this thread last looked.
    fn news(&self, tid: u32) -> Option<String> {
        let mut place = lock(&self.0).get(&tid).copied();
        let from = place
            .as_mut()
            .map_or(std::ptr::null_mut(), std::ptr::from_mut);
        let (mut text, mut size) = (Vec::<u8>::new(), LOG_BYTES);
        text.try_reserve_exact(LOG_BYTES + 1).ok()?;
        text.resize(LOG_BYTES + 1, 0);
        // SAFETY: the iterator is null or a local, and the buffer is longer than `size`.
        unsafe { Real.cuLogsDumpToMemory(from, text.as_mut_ptr().cast(), &mut size, 0) }.ok()?;
        // SAFETY: the only pointer is the output.
        let place = place.or_else(|| output(|end| unsafe { Real.cuLogsCurrent(end, 0) }).ok());
        let mut places = lock(&self.0);
        if places.len() >= THREADS {
            places.clear();
        }
        places.extend(place.map(|place| (tid, place)));
        Some(String::from_utf8_lossy(text.get(..size)?).into_owned())
    }
}

impl Hook for DriverLog {
    fn interest(&self, function: &Function) -> Option<Interest> {
        let polls = Concerns::of(function).waits && function.does(Role::Query);
        let has_log = driver::real(id::cuLogsDumpToMemory) != 0;
        match reads_log(function) {
            true => Some(Interest::Returns),
            false => (has_log && !polls).then_some(Interest::Failures),
        }
    }

    fn returned(&self, visit: &mut Visit, status: u32) {
        let open = &*visit.open;
        if reads_log(open.function) {
            return visit.thread.tracker.settings.watch_errors();
        }
        if !open.wanted || open.injected.is_some() || is_routine(open.function, Status(status)) {
            return;
        }
        let news = self.news(visit.thread.writer.tid).unwrap_or_default();
        let thread = threads::handle().to_string();
        for message in explanation(&news, &thread, status) {
            visit.remark(&format!("{DRIVER_LOG}{message}"));
        }
    }
}

/// Splits `[time][thread][CUDA][level] message` into its fields and its message.
fn parts(mut line: &str) -> (Vec<&str>, &str) {
    let mut fields = Vec::new();
    while let Some((field, rest)) = line.strip_prefix('[').and_then(|open| open.split_once(']')) {
        fields.push(field);
        line = rest;
    }
    (fields, line.trim())
}

/// The messages of the call that this thread has just made. The driver ends those of each call
/// with one that starts `Returning` and the status.
fn explanation<'a>(log: &'a str, thread: &str, status: u32) -> Vec<&'a str> {
    let mut lines: Vec<_> = log.lines().map(parts).collect();
    if lines.iter().any(|(fields, _)| fields.contains(&thread)) {
        lines.retain(|(fields, _)| fields.contains(&thread));
    }
    lines.retain(|(fields, message)| !fields.contains(&"W") && !message.is_empty());
    let returned = |message: &str| {
        message
            .strip_prefix("Returning ")?
            .split(' ')
            .next()?
            .parse::<u32>()
            .ok()
    };
    let mut latest_first = lines.iter().rev().map(|(_, message)| *message).peekable();
    let closing = latest_first.next_if(|message| returned(message).is_some());
    if closing.is_some_and(|closing| returned(closing) != Some(status)) {
        return Vec::new();
    }
    let own = latest_first.take_while(|message| returned(message).is_none());
    let mut messages: Vec<_> = own.take(MESSAGES).collect();
    messages.reverse();
    messages
}

#[cfg(test)]
mod tests {
    use super::explanation;

    #[test]
    fn a_call_gets_only_its_own_threads_last_messages() {
        let log = "[1.0][7][CUDA][E] stale\n[1.0][7][CUDA][E] Returning 1 (X) from cuA\n\
                   [1.1][7][CUDA][W] a warning\n[1.2][7][CUDA][E] first\n[1.2][8][CUDA][E] another's\n\
                   [1.2][7][CUDA][E] second\n[1.2][7][CUDA][E] Returning 218 (Y) from cuB\n\
                   [1.3][8][CUDA][E] Returning 2 (Z) from cuC\n";
        assert_eq!(explanation(log, "7", 218), ["first", "second"]);
        assert_eq!(explanation(log, "8", 2), ["another's"]);
        assert_eq!(explanation(log, "7", 1), [""; 0]);
    }
}
