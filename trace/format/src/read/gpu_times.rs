//! Reads what `--gpu-time` measured.

use super::Process;
use super::records::Records;
use crate::gpu_time::GpuTime;
use crate::record::GPU_TIME;

impl Process {
    /// Hands over each launch's time on the GPU, in no set order.
    pub fn gpu_times(&self, mut take: impl FnMut(GpuTime)) {
        for blocks in self.threads.iter().filter(|_| self.meta.options.gpu_time) {
            let mut records = Records::new(self, blocks);
            while let Some(record) = records.next() {
                if record.tag == GPU_TIME
                    && let Some(time) = GpuTime::decode(records.body(&record))
                {
                    take(time);
                }
                records.skip_polls(u64::MAX);
            }
        }
    }

    /// When a launch began on the GPU, on the clock of the calls: in nanoseconds since 1970.
    pub fn gpu_start_ns(&self, time: &GpuTime) -> u64 {
        self.clock.of_monotonic(time.start_ns)
    }
}
