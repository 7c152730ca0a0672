//! Launches the kernel as it was launched.

use crate::gpu::Gpu;
use cuda_driver::{CallError, Driver, DriverApi, output};
use cuda_types::*;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;
use trace_format::capsule::{Attribute, Launch};

const DYNAMIC_SHARED: u32 = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES.0;
/// What any kernel may use without asking.
const FREE_SHARED_BYTES: u32 = 48 << 10;
/// The marks in a launch's `extra` list.
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// The launch attributes that can be given again.
pub fn attributes(launch: &Launch) -> Vec<Attribute> {
    let known = |attribute: &Attribute| Attribute::new(attribute.id, attribute.value);
    launch.attributes.iter().filter_map(known).collect()
}

/// The values that the function's attributes should have.
pub fn function_attributes(launch: &Launch) -> Vec<(u32, i32)> {
    let recorded = |id| {
        launch
            .function_attributes
            .iter()
            .find(|a| a.0 == id)
            .map(|a| a.1)
    };
    let needed =
        Some(launch.shared_bytes as i32).filter(|_| launch.shared_bytes > FREE_SHARED_BYTES);
    let value = |id| match id {
        // A program can raise it on a CUkernel, where a question to the function may not see it.
        DYNAMIC_SHARED => recorded(id)
            .map(|limit| limit.max(launch.shared_bytes as i32))
            .or(needed),
        _ => recorded(id),
    };
    let ids = trace_format::capsule::FUNCTION_ATTRIBUTES.into_iter();
    ids.filter_map(|id| Some((id, value(id)?))).collect()
}

/// Raises the context's limits to the recorded ones. Some must be set before a module is loaded.
pub fn raise_limits(gpu: &Gpu, launch: &Launch, remarks: &mut Vec<String>) {
    for &(limit, recorded) in &launch.context_limits {
        if gpu
            .limit(CUlimit(limit))
            .is_ok_and(|value| value < recorded as usize)
            && let Err(failure) = gpu.set_limit(CUlimit(limit), recorded as usize)
        {
            remarks.push(format!(
                "context limit {limit} stays below {recorded}: {failure}"
            ));
        }
    }
}

/// A function with its arguments, ready to launch.
pub struct Kernel {
    pub launch: Launch,
    /// Loaded on the GPU that the methods are given.
    pub function: CUfunction,
    pub arguments: Vec<u8>,
}

impl Kernel {
    /// Sets only those that differ: one that the code itself fixes cannot be set at all.
    pub fn set_attributes(&self, gpu: &Gpu, remarks: &mut Vec<String>) {
        for (id, recorded) in function_attributes(&self.launch) {
            let (attribute, f) = (CUfunction_attribute(id), self.function);
            // SAFETY: the function is loaded, and the only pointer is the output.
            let found = output(|value| unsafe { gpu.cuFuncGetAttribute(value, attribute, f) });
            let is_enough = |found: i32| match id {
                DYNAMIC_SHARED => found >= self.launch.shared_bytes as i32,
                _ => found == recorded,
            };
            if !found.map_or(recorded <= 0, is_enough)
                // SAFETY: the function is loaded.
                && let Err(failure) = unsafe { gpu.cuFuncSetAttribute(f, attribute, recorded) }
            {
                remarks.push(format!(
                    "function attribute {id} is not {recorded}: {failure}"
                ));
            }
        }
    }

    /// Takes the oldest call that will do, for the sake of drivers that lack the newer ones.
    pub fn start(&self, gpu: &Gpu) -> Result<(), CallError> {
        let Launch {
            grid: [gx, gy, gz],
            block: [bx, by, bz],
            shared_bytes: shared,
            ..
        } = self.launch;
        let (base, mut size) = (self.arguments.as_ptr().cast_mut(), self.arguments.len());
        let mut each: Vec<*mut c_void> = (self.launch.parameters.iter())
            .map(|parameter| base.wrapping_add(parameter.offset as usize).cast())
            .collect();
        let mut packed = [
            BUFFER_POINTER,
            base as usize,
            BUFFER_SIZE,
            &raw mut size as usize,
            0,
        ];
        let (parameters, extra) = match (each.is_empty(), size) {
            (false, _) => (each.as_mut_ptr(), null_mut()),
            (true, 0) => (null_mut(), null_mut()),
            (true, _) => (null_mut(), packed.as_mut_ptr().cast()),
        };
        let attributes = attributes(&self.launch);
        let mut list: Vec<_> = attributes.iter().map(as_driver_takes_it).collect();
        let config = CUlaunchConfig {
            gridDimX: gx,
            gridDimY: gy,
            gridDimZ: gz,
            blockDimX: bx,
            blockDimY: by,
            blockDimZ: bz,
            sharedMemBytes: shared,
            hStream: null_mut(),
            attrs: list.as_mut_ptr(),
            numAttrs: list.len() as u32,
        };
        let (f, stream) = (self.function, null_mut());
        // SAFETY: the lists outlive the call, and lay the arguments out as the kernel takes them.
        unsafe {
            match attributes[..] {
                [] => {
                    gpu.cuLaunchKernel(f, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra)
                }
                [Attribute::COOPERATIVE] if extra.is_null() => gpu.cuLaunchCooperativeKernel(
                    f, gx, gy, gz, bx, by, bz, shared, stream, parameters,
                ),
                _ => gpu.cuLaunchKernelEx(&config, f, parameters, extra),
            }
        }
    }
}

/// Times launches with a pair of events.
pub struct Stopwatch([CUevent; 2]);

impl Stopwatch {
    pub fn new(gpu: &Gpu) -> Result<Self, CallError> {
        // SAFETY: the only pointer is the output.
        let event = || unsafe {
            gpu.make(
                |event| gpu.cuEventCreate(event, 0),
                Driver::cuEventDestroy_v2,
            )
        };
        Ok(Self([event()?, event()?]))
    }

    pub fn start(&self, gpu: &Gpu, kernel: &Kernel) -> Result<(), CallError> {
        // SAFETY: the events live as long as the GPU is open.
        let record = |event| unsafe { gpu.cuEventRecord(event, null_mut()) };
        record(self.0[0])?;
        kernel.start(gpu)?;
        record(self.0[1])
    }

    /// Once the launch has ended.
    pub fn read(&self, gpu: &Gpu) -> Result<Duration, CallError> {
        let [start, end] = self.0;
        // SAFETY: the events live as long as the GPU is open.
        let milliseconds = output(|time| unsafe { gpu.cuEventElapsedTime(time, start, end) })?;
        Ok(Duration::from_nanos((f64::from(milliseconds) * 1e6) as u64))
    }
}

fn as_driver_takes_it(attribute: &Attribute) -> CUlaunchAttribute {
    // SAFETY: zeros are valid for every member of the union.
    let mut whole: CUlaunchAttribute = unsafe { std::mem::zeroed() };
    whole.id = CUlaunchAttributeID(attribute.id);
    let [x, y, z] = attribute.value;
    // Any three words would do: these are the ones at the start.
    whole.value.clusterDim = CUlaunchAttributeValue_union__bindgen_ty_1 { x, y, z };
    whole
}
