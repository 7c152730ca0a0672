//! Launches the kernel as it was launched.

use crate::cuda::{Failure, Gpu, Handle, output};
use cuda_types::{CUfunction_attribute, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig};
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
        if output(|value| gpu.cuCtxGetLimit(value, limit)).is_ok_and(|value| value < recorded)
            && let Err(failure) = gpu.cuCtxSetLimit(limit, recorded)
        {
            remarks.push(format!(
                "context limit {limit} stays below {recorded}: {failure}"
            ));
        }
    }
}

/// A function with its arguments, ready to launch.
pub struct Kernel<'a> {
    pub launch: &'a Launch,
    pub function: Handle,
    pub arguments: Vec<u8>,
}

impl Kernel<'_> {
    /// Sets only those that differ: one that the code itself fixes cannot be set at all.
    pub fn set_attributes(&self, gpu: &Gpu, remarks: &mut Vec<String>) {
        for (id, recorded) in function_attributes(self.launch) {
            let found = output(|value| gpu.cuFuncGetAttribute(value, id, self.function));
            let is_enough = |found: i32| match id {
                DYNAMIC_SHARED => found >= self.launch.shared_bytes as i32,
                _ => found == recorded,
            };
            if !found.map_or(recorded <= 0, is_enough)
                && let Err(failure) = gpu.cuFuncSetAttribute(self.function, id, recorded)
            {
                remarks.push(format!(
                    "function attribute {id} is not {recorded}: {failure}"
                ));
            }
        }
    }

    /// Takes the oldest call that will do, for the sake of drivers that lack the newer ones.
    pub fn start(&self, gpu: &Gpu) -> Result<(), Failure> {
        let Launch {
            grid: [gx, gy, gz],
            block: [bx, by, bz],
            shared_bytes: shared,
            ..
        } = *self.launch;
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
        let attributes = attributes(self.launch);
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
        let f = self.function;
        // SAFETY: the lists outlive the call, and lay the arguments out as the kernel takes them.
        unsafe {
            match attributes[..] {
                [] => gpu.cuLaunchKernel(f, gx, gy, gz, bx, by, bz, shared, 0, parameters, extra),
                [Attribute::COOPERATIVE] if extra.is_null() => {
                    gpu.cuLaunchCooperativeKernel(f, gx, gy, gz, bx, by, bz, shared, 0, parameters)
                }
                _ => gpu.cuLaunchKernelEx(&config, f, parameters, extra),
            }
        }
    }
}

/// Times launches with a pair of events.
pub struct Stopwatch([Handle; 2]);

impl Stopwatch {
    pub fn new(gpu: &Gpu) -> Result<Self, Failure> {
        let event = || -> Result<Handle, Failure> {
            let event = output(|event| gpu.cuEventCreate(event, 0))?;
            gpu.later(move |cuda| cuda.cuEventDestroy_v2(event));
            Ok(event)
        };
        Ok(Self([event()?, event()?]))
    }

    pub fn start(&self, gpu: &Gpu, kernel: &Kernel) -> Result<(), Failure> {
        gpu.cuEventRecord(self.0[0], 0)?;
        kernel.start(gpu)?;
        gpu.cuEventRecord(self.0[1], 0)
    }

    /// Once the launch has ended.
    pub fn read(&self, gpu: &Gpu) -> Result<Duration, Failure> {
        let milliseconds = output(|time| gpu.cuEventElapsedTime(time, self.0[0], self.0[1]))?;
        Ok(Duration::from_nanos((f64::from(milliseconds) * 1e6) as u64))
    }
}

fn as_driver_takes_it(attribute: &Attribute) -> CUlaunchAttribute {
    // SAFETY: zeros are valid for every member of the union.
    let mut whole: CUlaunchAttribute = unsafe { std::mem::zeroed() };
    whole.id = CUlaunchAttributeID(attribute.id);
    let [x, y, z] = attribute.value;
    // Any three words would do: these are the ones at the start.
    whole.value.clusterDim = cuda_types::CUlaunchAttributeValue_union__bindgen_ty_1 { x, y, z };
    whole
}
