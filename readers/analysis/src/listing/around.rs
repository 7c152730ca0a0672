//! What `--gpu-time` and `--backtrace` add to a call, as text and as JSON.

use super::Describer;
use super::text::indented;
use crate::Event;
use crate::stacks::{self, Frame};
use crate::state::Concerns;
use serde_json::json;
use std::rc::Rc;
use trace_format::gpu_time::GpuTime;

#[inline]
fn may_have_more(event: &Event) -> bool {
    event.raw.stack.is_some() || event.process.meta.options.gpu_time
}

impl Describer {
    fn around(&mut self, event: &Event) -> (Option<GpuTime>, Option<Rc<[Frame]>>) {
        let launches = event
            .function
            .is_some_and(|function| Concerns::of(function).launches);
        (
            launches.then(|| self.gpu_times.of(event)).flatten(),
            event
                .raw
                .stack
                .and_then(|id| self.stacks.frames(&event.process.catalog, id)),
        )
    }

    #[inline]
    pub(super) fn write_around(&mut self, event: &Event, out: &mut Vec<u8>) {
        if !may_have_more(event) {
            return;
        }
        let (time, frames) = self.around(event);
        if let Some(time) = time {
            indented(
                out,
                &format!(
                    "ran on the GPU for {}",
                    trace_format::duration::format(time.duration_ns)
                ),
            );
        }
        for line in frames.iter().flat_map(|frames| stacks::lines(frames)) {
            indented(out, &line);
        }
    }

    #[inline]
    pub(super) fn write_around_as_json(
        &mut self,
        event: &Event,
        origin_ns: u64,
        out: &mut Vec<u8>,
    ) {
        if !may_have_more(event) {
            return;
        }
        let (time, frames) = self.around(event);
        if let Some(time) = time {
            let start_ns = event.process.gpu_start_ns(&time).saturating_sub(origin_ns);
            let gpu = json!({"device": time.device, "start_ns": start_ns, "duration_ns": time.duration_ns});
            out.extend(format!(",\"gpu\":{gpu}").bytes());
        }
        if let Some(frames) = frames {
            // Its escapes are JSON's, and cover controls that JSON would leave as they are.
            let text = cuda_api::text::escape(&json!(*frames).to_string()).into_owned();
            out.extend(format!(",\"stack\":{text}").bytes());
        }
    }
}
