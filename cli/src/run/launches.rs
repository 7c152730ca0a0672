//! The flags that look into launches and copies while the program runs.

use regex::Regex;
use std::path::PathBuf;
use trace_format::{meta, size};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Looking at launches")]
pub struct Launches {
    /// Wait after each launch, so that a GPU fault is pinned on the launch that caused it
    #[arg(long)]
    sync: bool,

    /// Save the buffers that these launches refer to, before and after; see `cutape buffer`
    ///
    /// N counts each matching kernel's launches from 1. Without it, every launch is saved.
    #[arg(long, value_name = "KERNEL_REGEX[@N[-M]]", value_parser = choice)]
    snapshot: Option<String>,

    /// Save the data of copies between host and device
    #[arg(long)]
    copy_data: bool,

    /// The most disk space that those two may take, for each process [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    snapshot_budget: Option<u64>,

    /// Write these launches as capsules, which `cutape replay` runs by themselves
    ///
    /// N counts each matching kernel's launches from 1. Without it, the first is captured.
    #[arg(long, value_name = "KERNEL_REGEX[@N[-M]]", value_parser = choice)]
    pub capture: Option<String>,

    /// The most memory that one capsule may hold [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    capture_budget: Option<u64>,

    /// Put all live memory in each capsule, for kernels whose pointers cannot be followed
    #[arg(long)]
    capture_all_memory: bool,

    /// Repeat each launch on this second driver, and note those whose results differ
    #[arg(long, value_name = "LIB", value_hint = clap::ValueHint::FilePath)]
    pub side_by_side: Option<PathBuf>,

    /// Repeat only these launches on it
    #[arg(long, value_name = "KERNEL_REGEX[@N[-M]]", value_parser = choice)]
    side_by_side_kernels: Option<String>,
}

pub fn choice(text: &str) -> Result<String, String> {
    let (kernels, _) = meta::parse_launch_choice(text)?;
    Regex::new(kernels).map_err(|error| error.to_string())?;
    Ok(text.to_owned())
}

impl Launches {
    pub fn variables(&self) -> Vec<(&'static str, Option<String>)> {
        let switch = |on: bool| on.then(|| "1".to_owned());
        let size = |bytes: Option<u64>| bytes.map(|bytes| bytes.to_string());
        vec![
            ("CUTAPE_SYNC", switch(self.sync)),
            ("CUTAPE_SNAPSHOT", self.snapshot.clone()),
            ("CUTAPE_COPY_DATA", switch(self.copy_data)),
            ("CUTAPE_SNAPSHOT_BUDGET", size(self.snapshot_budget)),
            ("CUTAPE_CAPTURE", self.capture.clone()),
            ("CUTAPE_CAPTURE_BUDGET", size(self.capture_budget)),
            ("CUTAPE_CAPTURE_ALL_MEMORY", switch(self.capture_all_memory)),
            (
                "CUTAPE_SIDE_BY_SIDE_KERNELS",
                self.side_by_side_kernels.clone(),
            ),
        ]
    }
}
