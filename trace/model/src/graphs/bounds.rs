//! Where the recorder put marks in an executable graph.

use trace_format::graph_marks::{Bounds, Stretch};

/// The marks around the nodes of an executable graph.
#[derive(Clone, Debug)]
pub(super) struct Marks {
    pub kernels: usize,
    pub conditionals: usize,
    /// For each kernel outside conditional nodes, turned on or off, and then for each such node.
    pub bounds: Vec<Bounds>,
}

impl Marks {
    pub fn extend(&mut self, stretches: impl Iterator<Item = Stretch>) {
        for (count, bounds) in stretches {
            let missing = self.kernels + self.conditionals - self.bounds.len();
            let count = count.min(missing as u64) as usize;
            self.bounds.extend(std::iter::repeat_n(bounds, count));
        }
    }
}
