//! A grid, block or amount of shared memory to launch with, in place of the recorded one.

use trace_format::capsule::Launch;

/// What is left out stays as it was recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// In blocks.
    pub grid: Option<[u32; 3]>,
    /// In threads.
    pub block: Option<[u32; 3]>,
    /// Dynamic shared memory.
    pub shared_bytes: Option<u32>,
}

impl Shape {
    /// The recorded launch with this shape.
    pub(crate) fn applied_to(self, recorded: &Launch) -> Launch {
        Launch {
            grid: self.grid.unwrap_or(recorded.grid),
            block: self.block.unwrap_or(recorded.block),
            shared_bytes: self.shared_bytes.unwrap_or(recorded.shared_bytes),
            ..recorded.clone()
        }
    }

    /// A remark for each part that is not as recorded.
    pub(crate) fn departures(self, recorded: &Launch) -> Vec<String> {
        let parts = |launch: &Launch| {
            let [grid, block] = [launch.grid, launch.block].map(|[x, y, z]| format!("{x}x{y}x{z}"));
            [grid, block, format!("{} bytes", launch.shared_bytes)]
        };
        let pairs = (parts(&self.applied_to(recorded)).into_iter()).zip(parts(recorded));
        (["grid", "block", "dynamic shared memory"].iter().zip(pairs))
            .filter(|(_, (now, then))| now != then)
            .map(|(part, (now, then))| format!("the {part} is {now}, in place of {then}"))
            .collect()
    }
}
