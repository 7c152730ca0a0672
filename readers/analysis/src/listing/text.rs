//! A call as a line of text, with its time, thread and duration.

use super::repeats::Repeats;
use crate::describe::palette::{Palette, coloured};
use crate::describe::{Describer, outcome};
use cuda_api::text::{decimal, escape};
use trace_format::duration;
use trace_format::read::Process;
use trace_model::{Visit, is_routine};

/// Writes the lines of one process.
pub struct Text<'a> {
    pub label: String,
    pub origin_ns: u64,
    /// Whether a line must read back as a line of `log.txt`.
    pub bare: bool,
    pub palette: &'a Palette,
}

/// What stands between a line's time and its thread.
pub fn label(process: &Process, processes: usize) -> String {
    let label = match process.meta.rank {
        _ if processes == 1 => " [".to_owned(),
        Some(rank) => format!(" [rank {rank} {} ", process.meta.host),
        None => format!(" [{} ", process.name),
    };
    escape(&label).into_owned()
}

impl Text<'_> {
    /// All but [`Describer::last_lines`].
    pub fn start(
        &self,
        visit: Visit,
        describer: &mut Describer,
        repeats: &mut Repeats,
        out: &mut Vec<u8>,
    ) {
        let (event, call, state) = (visit.event, visit.call, visit.state);
        let (raw, palette, bare) = (event.raw, self.palette, self.bare);
        if !bare {
            coloured(out, &palette.faint, |out| {
                crate::labels::write_seconds(out, raw.at_ns.saturating_sub(self.origin_ns));
                out.extend_from_slice(self.label.as_bytes());
                decimal(out, raw.tid);
                out.extend_from_slice(b"] ");
            });
        }
        match call {
            _ if call.is_some() || event.library.is_some() => {
                outcome(event, call, state.model().filter(|_| !bare), palette, out)
            }
            _ => repeats.write(event, out, |out| {
                outcome(event, event.call().as_ref(), None, palette, out)
            }),
        }
        let is_usual = || match event.function.zip(event.status) {
            Some((function, status)) => is_routine(function, status),
            None => event.library.is_some() && event.failed_routinely(),
        };
        if event.failed() && !bare && is_usual() {
            coloured(out, &palette.faint, |out| {
                out.extend_from_slice(b" (routine)")
            });
        }
        if let Some(duration) = raw.duration_ns.filter(|_| !bare) {
            coloured(out, &palette.faint, |out| {
                out.extend_from_slice(b" <");
                duration::write(out, duration);
                out.push(b'>');
            });
        }
        out.push(b'\n');
        describer.place(event, state, out);
        if let Some(call) = call {
            describer.details(event, call, state, palette, out);
        }
    }
}
