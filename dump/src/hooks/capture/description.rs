//! Describes a launch for its capsule: its shape, its attributes and its device.

use crate::hooks::capture::{history::History, refusal::Refusal};
use crate::hooks::shared::graphs::node_kernel;
use crate::hooks::shared::launches::{InGraph, Launch};
use crate::record::hook::Visit;
use crate::track::driver::{Real, current_device};
use cuda_api::{Geometry, HandleKind, Value};
use cuda_driver::{DriverApi, output};
use cuda_types::{CUdevice_attribute, CUfunction_attribute, CUlimit};
use trace_format::capsule::{Attribute, Device, FUNCTION_ATTRIBUTES};

const LIMITS: [CUlimit; 3] = [
    CUlimit::CU_LIMIT_STACK_SIZE,
    CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE,
    CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE,
];
/// The function attributes from this number on are unknown to drivers before this version.
const NEW_ATTRIBUTES: (u32, u32) = (17, 13020);

/// The launch's `CUfunction` in the current context.
pub fn function(visit: &Visit, launch: &Launch) -> Result<u64, Refusal> {
    match visit.thread.tracker.kernels.kind(launch.handle) {
        Some(HandleKind::CuKernel) => {
            // SAFETY: the driver gave out the kernel, and the other pointer is the output.
            let found =
                output(|found| unsafe { Real.cuKernelGetFunction(found, launch.handle as _) });
            Ok(found.map_err(|_| Refusal::Unloadable)? as u64)
        }
        _ => Ok(launch.handle),
    }
}

fn device() -> Option<Device> {
    let device = current_device()?;
    let attribute = |which| Some(Real.device_attribute(device, which).ok()? as u32);
    Some(Device {
        name: Real.device_name(device).unwrap_or_default(),
        capability: [
            attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ],
        driver_version: Real.version().unwrap_or(0),
    })
}

/// Reads a `CUlaunchAttribute`, whose value starts at its third word.
fn attribute(item: Value) -> Option<Attribute> {
    let words = item.bytes().as_chunks().0.first_chunk()?;
    let [id, _, x, y, z] = words.map(u32::from_le_bytes);
    Attribute::new(id, [x, y, z])
}

fn shape(visit: &Visit, history: &History, launch: &Launch) -> trace_format::capsule::Launch {
    let call = visit.call;
    let geometry = Geometry::of(call, 0);
    let narrow = |sizes: Option<[u64; 3]>| sizes.unwrap_or([1; 3]).map(|size| size as u32);
    // `cuLaunchGrid` and its kin take these from earlier calls.
    let earlier = || history.known().shapes.get(&launch.handle).copied();
    let (block, shared_bytes) = match geometry.shared_bytes {
        Some(bytes) => (narrow(geometry.block), bytes as u32),
        None => earlier().unwrap_or_default(),
    };
    let given = call.named("config").and_then(|one| one.field("attrs"));
    let given = given.iter().flat_map(Value::items).filter_map(attribute);
    let is_cooperative = call.function.name.contains("Cooperative");
    let implied = is_cooperative.then_some(Attribute::COOPERATIVE);
    trace_format::capsule::Launch {
        grid: narrow(geometry.grid),
        block,
        shared_bytes,
        attributes: given.chain(implied).collect(),
        ..Default::default()
    }
}

/// The shape of a kernel in a graph, with the attributes that can change its results.
fn shape_in_graph(place: InGraph) -> Result<trace_format::capsule::Launch, Refusal> {
    // SAFETY: the copy is a kernel node, and lasts while its graph runs node by node.
    let node = unsafe { node_kernel::params(place.copy) }.map_err(|_| Refusal::Unloadable)?;
    let attribute = |id| {
        // SAFETY: as before.
        let value = unsafe { node_kernel::attribute(place.copy, id) };
        Attribute::new(id, value.filter(|value| value[0] != 0)?)
    };
    let ids = [Attribute::COOPERATIVE.id, Attribute::CLUSTER];
    Ok(trace_format::capsule::Launch {
        grid: [node.gridDimX, node.gridDimY, node.gridDimZ],
        block: [node.blockDimX, node.blockDimY, node.blockDimZ],
        shared_bytes: node.sharedMemBytes,
        attributes: ids.into_iter().filter_map(attribute).collect(),
        ..Default::default()
    })
}

/// All but the objects and the remarks.
pub fn describe(
    visit: &Visit,
    history: &History,
    launch: &Launch,
    function: u64,
) -> Result<trace_format::capsule::Launch, Refusal> {
    let (entry, device) = (&launch.kernel.entry, device().ok_or(Refusal::NoContext)?);
    let watched = visit.thread.tracker.settings.errors_are_watched();
    let may_ask = |which: &u32| {
        !watched || *which < NEW_ATTRIBUTES.0 || device.driver_version >= NEW_ATTRIBUTES.1
    };
    let attribute = |which: u32| {
        let attribute = CUfunction_attribute(which);
        // SAFETY: the driver gave out the function, and the other pointer is the output.
        let value =
            output(|value| unsafe { Real.cuFuncGetAttribute(value, attribute, function as _) });
        Some((which, value.ok()? as _))
    };
    let limit = |which: CUlimit| {
        // SAFETY: the only pointer is the output.
        let value = output(|value| unsafe { Real.cuCtxGetLimit(value, which) });
        Some((which.0, value.ok()? as _))
    };
    let jit_options = entry
        .module
        .and_then(|module| history.known().jit_options.get(&module).cloned());
    // A buffer passed through `extra` may stop short of the last parameter's end.
    let mut arguments = launch.arguments.clone();
    arguments.resize(arguments.len().max(launch.kernel.layout.size), 0);
    let program = std::env::current_exe().unwrap_or_default();
    let program = program.file_name().unwrap_or_default().display();
    Ok(trace_format::capsule::Launch {
        kernel: entry.name.clone(),
        number: launch.number,
        program: program.to_string(),
        arguments,
        parameters: entry.params.clone().unwrap_or_default(),
        function_attributes: FUNCTION_ATTRIBUTES
            .into_iter()
            .filter(may_ask)
            .filter_map(attribute)
            .collect(),
        context_limits: LIMITS.into_iter().filter_map(limit).collect(),
        jit_options: jit_options.unwrap_or_default(),
        device,
        ..match launch.in_graph {
            Some(place) => shape_in_graph(place)?,
            None => shape(visit, history, launch),
        }
    })
}
