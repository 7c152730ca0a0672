//! Joins CUPTI's activities to the calls that queued them.

use super::api::Activity;
use crate::track::kernels::Kernels;
use foldhash::HashMap;
use trace_format::gpu_time::{GpuTime, Timed};

/// A call is remembered for at least so many later ones whose work has not been seen to end.
const REMEMBERED: usize = 1 << 15;
/// So many calls are entered in one go, since the tables leave the caches between two launches.
const BATCH: usize = 1024;

#[derive(Default)]
pub struct Matching {
    /// The calls that have yet to be entered, each with its correlation.
    batch: Vec<(u32, GpuTime)>,
    /// The newer and the older calls, by correlation. Each lacks only what its activities add.
    calls: [HashMap<u32, GpuTime>; 2],
    kernels: HashMap<Box<[u8]>, Option<u32>>,
    /// What has yet to be written.
    pub times: Vec<GpuTime>,
}

/// In a graph that is older than CUPTI's start, copies and memsets show as the driver's own kernels.
fn is_drivers_copy(kernel: &[u8]) -> bool {
    kernel.starts_with(b"memcpy") || kernel.starts_with(b"memset")
}

impl Matching {
    pub fn add_call(&mut self, correlation: u32, call: GpuTime) {
        self.batch.push((correlation, call));
        if self.batch.len() >= BATCH {
            self.enter_batch();
        }
    }

    fn enter_batch(&mut self) {
        if self.calls[0].len() >= REMEMBERED {
            self.calls.swap(0, 1);
            self.calls[0].clear();
        }
        self.calls[0].extend(self.batch.drain(..));
    }

    /// `offset_ns` leads from CUPTI's clock to ours. Work that we queued ourselves has no call, and our
    /// kernels in a graph have no known name.
    pub fn add_activity(
        &mut self,
        activity: &Activity,
        offset_ns: u64,
        all: &Kernels,
    ) -> Option<()> {
        self.enter_batch();
        let (key, is_kernel) = (&activity.correlation, activity.timed == Timed::Kernel);
        // A graph or a copy may have more parts to come.
        let call =
            self.calls
                .iter_mut()
                .find_map(|calls| match is_kernel && activity.node == 0 {
                    true => calls.remove(key),
                    false => calls.get(key).copied(),
                })?;
        let (kernel, timed) = match call.kernel {
            0 if is_kernel => {
                let name = activity.name()?;
                match self.kernel(name, all) {
                    Some(kernel) => (kernel, Timed::Kernel),
                    None if is_drivers_copy(name) => (0, Timed::Transfer),
                    None => return None,
                }
            }
            known => (known, activity.timed),
        };
        self.times.push(GpuTime {
            kernel,
            device: activity.device,
            start_ns: activity.start_ns.wrapping_add(offset_ns),
            duration_ns: activity.duration_ns,
            timed,
            node: activity.node,
            ..call
        });
        Some(())
    }

    fn kernel(&mut self, name: &[u8], all: &Kernels) -> Option<u32> {
        match self.kernels.get(name) {
            Some(id) => *id,
            None => *self.kernels.entry(name.into()).or_insert(all.named(name)),
        }
    }
}
