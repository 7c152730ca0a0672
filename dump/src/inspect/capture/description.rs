//! Describes a launch for its capsule: its shape, its attributes and its device.

use crate::driver::{ask, ask_for};
use crate::inspect::Visit;
use crate::inspect::launch::Launch;
use cuda_api::{HandleKind, Value, id};
use cuda_types::{CUdevice_attribute, CUlimit};
use std::ffi::CStr;
use trace_format::capsule::{Attribute, Device, FUNCTION_ATTRIBUTES, Parameter};

const LIMITS: [CUlimit; 3] = [
    CUlimit::CU_LIMIT_STACK_SIZE,
    CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE,
    CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE,
];
/// The function attributes from this number on are unknown to drivers before this version.
const NEW_ATTRIBUTES: (u32, u32) = (17, 13020);

/// The launch's `CUfunction` in the current context.
pub fn function(visit: &Visit, launch: &Launch) -> Result<u64, String> {
    match visit.thread.process.kernels.kind(launch.handle) {
        Some(HandleKind::CuKernel) => {
            // SAFETY: it takes an output and a kernel, and the driver gave this one out.
            unsafe { ask_for(id::cuKernelGetFunction, [launch.handle, 0, 0]) }
                .ok_or_else(|| "the driver cannot load the kernel".to_owned())
        }
        _ => Ok(launch.handle),
    }
}

fn device() -> Option<Device> {
    let mut name = [0u8; 256];
    // SAFETY: the calls match their declarations, and the name keeps its last NUL.
    unsafe {
        let device = ask_for::<u32>(id::cuCtxGetDevice, [0; 3])?.into();
        let attribute = |which: CUdevice_attribute| {
            ask_for(id::cuDeviceGetAttribute, [which.0.into(), device, 0])
        };
        ask(
            id::cuDeviceGetName,
            [name.as_mut_ptr() as u64, name.len() as u64 - 1, device],
        );
        Some(Device {
            name: CStr::from_bytes_until_nul(&name)
                .ok()?
                .to_string_lossy()
                .into_owned(),
            capability: [
                attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ],
            driver_version: ask_for(id::cuDriverGetVersion, [0; 3]).unwrap_or(0),
        })
    }
}

/// Reads a `CUlaunchAttribute`, whose value starts at its third word.
fn attribute(item: Value) -> Option<Attribute> {
    let [id, _, x, y, z] = item
        .bytes()
        .as_chunks()
        .0
        .first_chunk()?
        .map(u32::from_le_bytes);
    Attribute::new(id, [x, y, z])
}

fn shape(visit: &Visit, launch: &Launch) -> trace_format::capsule::Launch {
    let call = visit.call;
    let holder = call
        .named("config")
        .or_else(|| call.named("launchParamsList")?.items().next());
    let number = |name| {
        let value = holder.map_or_else(|| call.named(name), |holder| holder.field(name));
        value?.number().map(|number| number as u32)
    };
    let each = |names: [_; 3]| names.map(|name| number(name).unwrap_or(1));
    let Some(shared_bytes) = number("sharedMemBytes") else {
        let known = visit.inspector.capturing.history.known();
        let (block, shared_bytes) = known
            .shapes
            .get(&launch.handle)
            .copied()
            .unwrap_or_default();
        let [width, height] = ["grid_width", "grid_height"].map(|name| number(name).unwrap_or(1));
        return trace_format::capsule::Launch {
            grid: [width, height, 1],
            block,
            shared_bytes,
            ..Default::default()
        };
    };
    let given = holder.and_then(|holder| holder.field("attrs"));
    let given = given.iter().flat_map(Value::items).filter_map(attribute);
    let implied = call
        .function
        .name
        .contains("Cooperative")
        .then_some(Attribute::COOPERATIVE);
    trace_format::capsule::Launch {
        grid: each(["gridDimX", "gridDimY", "gridDimZ"]),
        block: each(["blockDimX", "blockDimY", "blockDimZ"]),
        shared_bytes,
        attributes: given.chain(implied).collect(),
        ..Default::default()
    }
}

/// All but the objects and the remarks.
pub fn describe(
    visit: &Visit,
    launch: &Launch,
    function: u64,
) -> Result<trace_format::capsule::Launch, String> {
    let (entry, device) = (
        &launch.kernel.entry,
        device().ok_or("no context is current")?,
    );
    let watched = visit.thread.process.settings.errors_are_watched;
    let may_ask = |which: &u32| {
        !watched || *which < NEW_ATTRIBUTES.0 || device.driver_version >= NEW_ATTRIBUTES.1
    };
    let attribute = |which: u32| {
        // SAFETY: it takes an output, an attribute and a function.
        let value = unsafe { ask_for(id::cuFuncGetAttribute, [which.into(), function, 0]) };
        Some(which).zip(value)
    };
    let limit = |CUlimit(which)| {
        // SAFETY: it takes an output and a limit.
        let value = unsafe { ask_for(id::cuCtxGetLimit, [u64::from(which), 0, 0]) };
        Some(which).zip(value)
    };
    let jit_options = entry.module.and_then(|module| {
        visit
            .inspector
            .capturing
            .history
            .known()
            .jit_options
            .get(&module)
            .cloned()
    });
    // A buffer passed through `extra` may stop short of the last parameter's end.
    let mut arguments = launch.arguments.clone();
    arguments.resize(arguments.len().max(launch.kernel.layout.size), 0);
    let program = std::env::current_exe().unwrap_or_default();
    Ok(trace_format::capsule::Launch {
        kernel: entry.name.clone(),
        number: launch.number,
        program: program
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string(),
        arguments,
        parameters: Vec::from_iter(entry.params.iter().flatten().map(|param| Parameter {
            offset: param.offset,
            size: param.size,
        })),
        function_attributes: FUNCTION_ATTRIBUTES
            .into_iter()
            .filter(may_ask)
            .filter_map(attribute)
            .collect(),
        context_limits: LIMITS.into_iter().filter_map(limit).collect(),
        jit_options: jit_options.unwrap_or_default(),
        device,
        ..shape(visit, launch)
    })
}
