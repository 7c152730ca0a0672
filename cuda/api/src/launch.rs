//! Reads a launch's grid, block, cluster and shared memory, whatever its route.

use crate::{Argument, Call, Role, Value};

/// How a kernel is launched. What a route does not say is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    /// Blocks.
    pub grid: Option<[u64; 3]>,
    /// Threads a block.
    pub block: Option<[u64; 3]>,
    /// Blocks a cluster, if the launch sets that.
    pub cluster: Option<[u64; 3]>,
    /// Dynamic shared memory a block.
    pub shared_bytes: Option<u64>,
    /// The stream's handle, never null. A graph node has none.
    pub stream: Option<u64>,
}

impl Geometry {
    /// That of the kernel at this position among [`Call::kernels`].
    pub fn of(call: &Call, position: usize) -> Self {
        let mut geometry = Self::default();
        if call.function.parameters.len() == 1 {
            // `cuLaunch` takes only the function, and runs one block.
            geometry.grid = Some([1; 3]);
        }
        geometry.read(call.arguments());
        if geometry.grid.is_none() {
            let description = call.named("nodeParams").or_else(|| call.value(Argument(0)));
            if let Some(whole) = description {
                let part = whole
                    .items()
                    .nth(position)
                    .or_else(|| whole.field("kernel"));
                geometry.read(part.unwrap_or(whole).fields());
            }
        }
        if call.function.does(Role::Launch) {
            geometry.stream = Some(call.function.explicit_stream(geometry.stream.unwrap_or(0)));
        }
        geometry
    }

    fn read<'a>(&mut self, fields: impl Iterator<Item = (&'static str, Value<'a>)>) {
        for (name, value) in fields {
            let (triple, axis) = match name {
                "gridDimX" | "grid_width" => (&mut self.grid, 0),
                "gridDimY" | "grid_height" => (&mut self.grid, 1),
                "gridDimZ" => (&mut self.grid, 2),
                "blockDimX" => (&mut self.block, 0),
                "blockDimY" => (&mut self.block, 1),
                "blockDimZ" => (&mut self.block, 2),
                other => {
                    match other {
                        "sharedMemBytes" => self.shared_bytes = value.number(),
                        "hStream" => self.stream = value.number(),
                        "attrs" => self.cluster = cluster(value),
                        _ => {}
                    }
                    continue;
                }
            };
            triple.get_or_insert([1; 3])[axis] = value.number().unwrap_or(0);
        }
    }
}

fn cluster(attributes: Value) -> Option<[u64; 3]> {
    let mut attributes = attributes.resolved()?.items();
    let cluster = attributes.find_map(|attribute| attribute.field("value")?.field("clusterDim"))?;
    let [x, y, z] = ["x", "y", "z"].map(|axis| cluster.field(axis)?.number());
    Some([x?, y?, z?])
}
