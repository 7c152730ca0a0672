//! How processes, drivers, devices and allocations are named for people.

use cuda_api::text::{clipped, decimal, escape};
use trace_format::meta::{Device, Driver};
use trace_format::read::Process;
use trace_model::{Allocation, Block};

/// A process's folder name, after its rank and host if it has a rank. Safe to print.
pub fn process(process: &Process) -> String {
    escape(&match process.meta.rank {
        Some(rank) => format!("rank {rank} on {} ({})", process.meta.host, process.name),
        None => process.name.clone(),
    })
    .into_owned()
}

/// A name or line from a trace, of bounded length. Safe to print.
pub fn shown(text: &str) -> String {
    escape(&clipped(text, crate::limits::LINE_CHARACTERS)).into_owned()
}

/// A time since recording began, as seconds with six decimals.
#[inline]
pub fn write_seconds(out: &mut Vec<u8>, ns: u64) {
    decimal(out, ns / 1_000_000_000);
    let point = out.len();
    decimal(out, 1_000_000 + ns / 1_000 % 1_000_000);
    out[point] = b'.';
}

/// Such as `CUDA 13.0`.
pub fn driver_version(driver: &Driver) -> Option<String> {
    (driver.version).map(|version| format!("CUDA {}.{}", version / 1000, version % 1000 / 10))
}

/// Its name and compute capability. Not escaped.
pub fn device(device: &Device) -> String {
    format!("{} ({})", device.name, device.compute_capability)
}

/// Such as `block 17 (512 bytes)`.
pub fn block(block: &Block) -> String {
    format!("block {} ({} bytes)", block.id, block.size)
}

/// Such as `allocation #3 (plain, 256 bytes)`. Not escaped.
pub fn allocation(allocation: &Allocation) -> String {
    let name = allocation
        .name
        .as_deref()
        .map(|name| format!(" {}", cuda_api::demangle(name)));
    let size = allocation
        .size
        .map_or("size unknown".to_owned(), |size| format!("{size} bytes"));
    format!(
        "allocation #{} ({}{}, {size})",
        allocation.id,
        allocation.kind_name(),
        name.unwrap_or_default()
    )
}
