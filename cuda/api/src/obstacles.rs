//! The functions with which a run depends on something outside its process, and cannot be replayed.

use crate::Function;

/// Parts of functions' names, and what such a function does.
const OBSTACLES: [(&[&str], &str); 4] = [
    (
        &[
            "cuIpc",
            "ShareableHandle",
            "PoolExportPointer",
            "PoolImportPointer",
            "HandleForAddressRange",
        ],
        "it shares memory or events with another process",
    ),
    (
        &["cuMulticast", "cuLogicalEndpoint", "cuFabric"],
        "it reaches the memory of other processes' devices",
    ),
    (
        &["External", "cuGraphics", "cuGL", "EGL", "cuVDPAU", "Cig"],
        "it works with another API, such as Vulkan or OpenGL",
    ),
    (&["cuCheckpoint"], "it moves a process on or off the GPU"),
];

impl Function {
    /// Why a run in which this function succeeds cannot be replayed, if that is so.
    pub fn obstacle(&self) -> Option<&'static str> {
        let is_named = |parts: &[&str]| parts.iter().any(|part| self.name.contains(part));
        // Asking how large a multicast object would be makes none.
        let found = OBSTACLES
            .iter()
            .find(|one| is_named(one.0) && !is_named(&["Granularity"]));
        found.map(|one| one.1)
    }
}
