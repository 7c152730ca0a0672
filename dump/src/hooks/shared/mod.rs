//! What several options need, such as waiting for a stream, choosing launches and saving buffers.

pub mod capsule_requests;
pub mod exit;
pub mod graph_captures;
pub mod graphs;
pub mod launches;
pub mod saving;
pub mod span;
pub mod stream;
pub mod stream_handle;

use crate::os::descriptors::to_high_number;
use crate::record::hook::Hook;
use crate::store::settings::Options;
use crate::track::Tracker;
use graph_captures::GraphCaptures;
use launches::Chooser;
use std::ops::RangeInclusive;
use trace_options::value::LaunchChoice;

/// What a hook is made from.
pub struct Shared {
    pub options: &'static Options,
    pub tracker: &'static Tracker,
    launch_counts: launches::LaunchCounts,
    pub buffers: trace_format::buffers::Store,
    graph_captures: GraphCaptures,
    graphs: graphs::Followers,
}

impl Shared {
    pub fn new(tracker: &'static Tracker) -> Self {
        let options = &tracker.settings.options;
        Self {
            options,
            tracker,
            launch_counts: Default::default(),
            buffers: trace_format::buffers::Store::placing(
                options.snapshot_budget.0,
                to_high_number,
                crate::os::helpers::crew,
            ),
            graph_captures: Default::default(),
            graphs: Default::default(),
        }
    }

    /// The program's graph captures, which are followed only if a hook asks for them at start-up.
    pub fn graph_captures(&self) -> &GraphCaptures {
        self.graph_captures.require();
        &self.graph_captures
    }

    pub fn graphs(&self) -> &graphs::Followers {
        &self.graphs
    }

    pub fn launch_counts(&self) -> &launches::LaunchCounts {
        &self.launch_counts
    }

    /// Makes the chooser of an option that looks into the memory of some launches.
    pub fn chooser(
        &'static self,
        choice: Option<&'static LaunchChoice>,
        default: RangeInclusive<u64>,
        product: &'static str,
    ) -> Chooser {
        self.tracker.allocations.require();
        Chooser {
            counts: &self.launch_counts,
            captures: self.graph_captures(),
            choice,
            default,
            product,
            matches: Default::default(),
        }
    }

    pub fn graph_capture_hook(&self) -> &dyn Hook {
        &self.graph_captures
    }
}
