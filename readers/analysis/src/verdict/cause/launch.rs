//! Explains a refused launch, by the limit that it passes.
//!
//! The devices' limits are those of the table "Technical Specifications per Compute Capability" in
//! NVIDIA's programming guide. A kernel's own come from its code.

use super::explanation::Explanation;
use crate::machine;
use crate::summary::code_handles::Raised;
use crate::summary::failure::Failure;
use crate::verdict::trouble::Witness;
use cuda_api::Geometry;
use cuda_image::LaunchBounds;
use cuda_types::CUresult;

const BLOCK_THREADS: u64 = 1024;
const BLOCK_SIZE: [u64; 3] = [1024, 1024, 64];
const GRID_SIZE: [u64; 3] = [(1 << 31) - 1, 65535, 65535];
const BLOCK_REGISTERS: u64 = 64 << 10;
/// Registers are given to a warp in units of this many, and to this many warps at a time.
const REGISTER_UNIT: u64 = 256;
const WARP_UNIT: u64 = 4;
const WARP: u64 = 32;
/// What a kernel may use unless it asks for more.
const SHARED_BYTES: u64 = 48 << 10;
const PORTABLE_CLUSTER: u64 = 8;
const LARGEST_CLUSTER: u64 = 16;

/// The shared memory that a block can ask for.
fn most_shared_bytes(capability: u16) -> Option<u64> {
    let kibibytes = match capability {
        ..70 => 48,
        70 | 72 => 96,
        75 => 64,
        80 | 87 => 163,
        86 | 89 | 120 | 121 => 99,
        90 | 100 | 103 | 110 => 227,
        _ => return None,
    };
    Some(kibibytes << 10)
}

fn product(size: [u64; 3]) -> u64 {
    size.into_iter().fold(1, u64::saturating_mul)
}

/// Such as `256` or `16x16`.
fn dimensions(size: [u64; 3]) -> String {
    let axes = size.iter().rposition(|length| *length != 1).unwrap_or(0);
    Vec::from_iter(size[..=axes].iter().map(u64::to_string)).join("x")
}

/// A launch, and all that limits it. Each check gives words that read on from the kernel's name.
struct Launch {
    geometry: Geometry,
    bounds: LaunchBounds,
    raised: Raised,
    registers: Option<u32>,
    capability: Option<u16>,
}

impl Launch {
    fn sizes(&self) -> Option<String> {
        let Geometry { grid, block, .. } = self.geometry;
        let check = |(what, size, limits): (&str, Option<[u64; 3]>, [u64; 3])| {
            let size = size?;
            let axis = (0..3).find(|&axis| !(1..=limits[axis]).contains(&size[axis]))?;
            let name = ["x", "y", "z"][axis];
            let limit = match size[axis] {
                0 => "at least 1".to_owned(),
                _ => format!("at most {}", limits[axis]),
            };
            Some(format!(
                "with a {what} of {}, but a {what}'s {name} must be {limit}",
                dimensions(size)
            ))
        };
        [("grid", grid, GRID_SIZE), ("block", block, BLOCK_SIZE)]
            .into_iter()
            .find_map(check)
    }

    fn threads(&self) -> Option<String> {
        let block = self.geometry.block?;
        let (threads, bounds) = (product(block), &self.bounds);
        let limit = match (bounds.required_threads, bounds.max_threads.map(product)) {
            (Some(required), _) if required != block => {
                format!("its .reqntid demands exactly {}", dimensions(required))
            }
            (_, Some(most)) if threads > most => {
                format!("its .maxntid (__launch_bounds__) allows at most {most}")
            }
            _ if threads > BLOCK_THREADS => format!("a block can have at most {BLOCK_THREADS}"),
            _ => return None,
        };
        let shape = Some(dimensions(block)).filter(|shape| shape.contains('x'));
        let shape = shape.map_or(String::new(), |shape| format!(" ({shape})"));
        Some(format!(
            "with a block of {threads} threads{shape}, but {limit}"
        ))
    }

    fn registers(&self) -> Option<String> {
        let (threads, each) = (product(self.geometry.block?), u64::from(self.registers?));
        let warps = BLOCK_REGISTERS.checked_div((each * WARP).next_multiple_of(REGISTER_UNIT))?;
        let most = warps / WARP_UNIT * WARP_UNIT * WARP;
        (threads > most).then(|| {
            format!(
                "with a block of {threads} threads, but at {each} registers a thread, the {BLOCK_REGISTERS} registers of a block are enough for only {most} threads"
            )
        })
    }

    /// Reads on from "but".
    fn beyond_the_device(&self, dynamic: u64) -> Option<String> {
        let most = most_shared_bytes(self.capability?)?;
        (dynamic.saturating_add(self.bounds.shared_bytes) > most)
            .then(|| format!("this device has at most {most} bytes for a block"))
    }

    fn shared_bytes(&self, dynamic: u64) -> String {
        match self.bounds.shared_bytes {
            0 => format!("{dynamic} bytes of dynamic shared memory"),
            fixed => format!(
                "{dynamic} bytes of dynamic shared memory on top of its {fixed} static ones"
            ),
        }
    }

    fn shared_memory(&self) -> Option<String> {
        let dynamic = self.geometry.shared_bytes?;
        let attribute = "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES";
        let limit = match self.raised.dynamic_shared_bytes {
            Some(most) if dynamic > most => {
                Some(format!("the program had set its {attribute} to {most}"))
            }
            None if dynamic.saturating_add(self.bounds.shared_bytes) > SHARED_BYTES => {
                Some(format!(
                    "the limit is {SHARED_BYTES} bytes in all until {attribute} is raised, which the trace does not show"
                ))
            }
            _ => None,
        };
        let limit = match (limit, self.beyond_the_device(dynamic)) {
            (Some(limit), Some(device)) => format!("{limit}, and {device}"),
            (limit, device) => limit.or(device)?,
        };
        Some(format!("with {}, but {limit}", self.shared_bytes(dynamic)))
    }

    fn cluster(&self) -> Option<String> {
        let required = self.bounds.required_cluster;
        let (cluster, grid) = (self.geometry.cluster.or(required)?, self.geometry.grid?);
        let blocks = product(cluster);
        let limit = match (required, self.bounds.max_cluster) {
            _ if blocks > 1 && self.capability.is_some_and(|capability| capability < 90) => {
                "clusters need compute capability 9.0".to_owned()
            }
            (Some(required), _) if required != cluster => {
                format!(
                    "its .reqnctapercluster (__cluster_dims__) demands {}",
                    dimensions(required)
                )
            }
            (_, Some(most)) if blocks > most => {
                format!("its .maxclusterrank allows at most {most}")
            }
            _ if blocks > PORTABLE_CLUSTER && !self.raised.large_clusters => format!(
                "a cluster can have at most {PORTABLE_CLUSTER} until CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED is set"
            ),
            _ if blocks > LARGEST_CLUSTER => {
                format!("a cluster can have at most {LARGEST_CLUSTER}")
            }
            _ if (0..3).any(|axis| {
                grid[axis]
                    .checked_rem(cluster[axis])
                    .is_some_and(|rest| rest > 0)
            }) =>
            {
                format!("the grid of {} is not a multiple of that", dimensions(grid))
            }
            _ => return None,
        };
        Some(format!(
            "with a cluster of {} blocks, but {limit}",
            dimensions(cluster)
        ))
    }
}

fn is_refusal(failure: &Failure) -> bool {
    let refusals = [
        CUresult::CUDA_ERROR_INVALID_VALUE,
        CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
        CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE,
        CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
    ];
    refusals
        .into_iter()
        .any(|result| failure.call.returned(result))
}

/// For a refused launch that passes no limit that is known.
pub fn lacks_code(witness: Witness, failure: &Failure) -> Option<Explanation> {
    let is_of_a_kernel = failure
        .launch
        .is_some_and(|(_, geometry)| geometry.block.is_some());
    let image = || machine::image(witness.process, failure.code.module?);
    (is_of_a_kernel && is_refusal(failure) && image().is_none()).then(|| {
        Explanation::new("The driver refused the launch. The trace does not hold the kernel's code, so its own limits, such as .maxntid, cannot be checked.")
    })
}

pub fn explain(witness: Witness, failure: &Failure) -> Option<Explanation> {
    let (process, call) = (witness.process, &failure.call);
    is_refusal(failure).then_some(())?;
    let geometry = failure.launch.map(|(_, geometry)| geometry);
    (geometry.is_some() || failure.shared_limit.is_some()).then_some(())?;
    let (symbol, capability) = (
        failure.code.symbol.as_deref(),
        machine::capability(&process.meta.devices),
    );
    let image = failure
        .code
        .module
        .and_then(|number| machine::image(process, number));
    let bounds = image.zip(symbol).and_then(|(image, symbol)| {
        let members = machine::preferred(&image, capability);
        members
            .iter()
            .find_map(|member| member.launch_bounds(symbol))
    });
    let kernel = failure
        .launch
        .and_then(|(id, _)| process.catalog.kernels.get(&id?));
    let launch = Launch {
        geometry: geometry.unwrap_or_default(),
        bounds: bounds.unwrap_or_default(),
        raised: failure.raised,
        registers: kernel.and_then(|kernel| kernel.registers),
        capability,
    };
    let name = kernel
        .map(cuda_api::names::shown)
        .or(symbol.map(cuda_api::demangle));
    let name = name.unwrap_or("The kernel".to_owned());
    if let Some(bytes) = failure.shared_limit {
        let (asked, limit) = (launch.shared_bytes(bytes), launch.beyond_the_device(bytes)?);
        return Some(Explanation::new(format!(
            "{name} was to be allowed {asked}, but {limit}."
        )));
    }
    let checks = [
        Launch::threads,
        Launch::sizes,
        Launch::registers,
        Launch::shared_memory,
        Launch::cluster,
    ];
    let passed = checks
        .into_iter()
        .find_map(|check| check(&launch))
        .or_else(|| {
            let blocks = product(launch.geometry.grid?);
            (call.returned(CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)).then(|| {
                format!("cooperatively with {blocks} blocks, more than the device can run at once")
            })
        })?;
    Some(Explanation::new(format!("{name} was launched {passed}.")))
}
