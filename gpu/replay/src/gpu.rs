//! The driver's functions that a replay calls, and the undoing of what they make.

use crate::Error;
use cuda_driver::Driver;
use cuda_types::*;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;

/// A module, function, array, event or the like. Null is also the default stream.
pub type Handle = usize;

const NOT_SUPPORTED: u32 = CUresult::CUDA_ERROR_NOT_SUPPORTED.0;

/// A driver call that failed.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{function} returned {}", status_name(*status))]
pub struct Failure {
    /// The function. One that the driver lacks counts as not supported.
    pub function: &'static str,
    /// Its `CUresult`.
    pub status: u32,
}

/// The name of a `CUresult`.
pub fn status_name(status: u32) -> String {
    cuda_api::Status(status).to_string()
}

/// Declares functions as methods of [`Cuda`]. Those that take raw pointers are marked `unsafe`.
macro_rules! functions {
    ($($([$unsafe:tt])? $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {
        /// A loaded driver.
        #[allow(non_snake_case)]
        pub struct Cuda {
            $($name: Option<usize>,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Cuda {
            fn look_up(driver: &Driver) -> Self {
                let find = |name| driver.symbol(&CString::new(name).ok()?);
                Self { $($name: find(stringify!($name)),)* }
            }

            $(pub $($unsafe)? fn $name(&self, $($argument: $type),*) -> Result<(), Failure> {
                type Function = unsafe extern "C" fn($($type),*) -> u32;
                // SAFETY: the signature is the header's. References are valid for the call, raw
                // pointers are the caller's promise, and the driver checks handles and addresses.
                let call = |at| unsafe { std::mem::transmute::<usize, Function>(at)($($argument),*) };
                match self.$name.map_or(NOT_SUPPORTED, call) {
                    0 => Ok(()),
                    status => Err(Failure { function: stringify!($name), status }),
                }
            })*
        }
    };
}

functions! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: &mut u32);
    cuDeviceGet(device: &mut i32, ordinal: i32);
    [unsafe] cuDeviceGetName(name: *mut u8, length: i32, device: i32);
    cuDeviceGetAttribute(value: &mut u32, attribute: CUdevice_attribute, device: i32);
    cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32);
    cuCtxSetCurrent(context: Handle);
    cuCtxSynchronize();
    cuCtxGetLimit(value: &mut u64, limit: u32);
    cuCtxSetLimit(limit: u32, value: u64);

    cuMemAlloc_v2(address: &mut u64, size: u64);
    cuMemFree_v2(address: u64);
    cuMemGetAllocationGranularity(size: &mut u64, properties: &CUmemAllocationProp, kind: u32);
    cuMemAddressReserve(address: &mut u64, size: u64, alignment: u64, wanted: u64, flags: u64);
    cuMemAddressFree(address: u64, size: u64);
    cuMemCreate(memory: &mut u64, size: u64, properties: &CUmemAllocationProp, flags: u64);
    cuMemRelease(memory: u64);
    cuMemMap(address: u64, size: u64, offset: u64, memory: u64, flags: u64);
    cuMemUnmap(address: u64, size: u64);
    [unsafe] cuMemSetAccess(address: u64, size: u64, access: *const CUmemAccessDesc, count: usize);
    cuMemsetD8_v2(address: u64, value: u8, size: u64);
    cuMemcpyDtoD_v2(to: u64, from: u64, size: u64);
    [unsafe] cuMemcpyHtoD_v2(to: u64, from: *const u8, size: usize);
    [unsafe] cuMemcpyDtoH_v2(to: *mut u8, from: u64, size: usize);
    [unsafe] cuMemcpy3D_v2(copy: *const CUDA_MEMCPY3D);

    cuArray3DCreate_v2(array: &mut Handle, shape: &CUDA_ARRAY3D_DESCRIPTOR);
    cuArrayDestroy(array: Handle);
    cuMipmappedArrayCreate(mipmap: &mut Handle, shape: &CUDA_ARRAY3D_DESCRIPTOR, levels: u32);
    cuMipmappedArrayGetLevel(array: &mut Handle, mipmap: Handle, level: u32);
    cuMipmappedArrayDestroy(mipmap: Handle);
    cuTexObjectCreate(
        object: &mut u64, resource: &CUDA_RESOURCE_DESC, texture: &[u32; 26], view: Option<&[u64; 14]>,
    );
    cuTexObjectDestroy(object: u64);
    cuSurfObjectCreate(object: &mut u64, resource: &CUDA_RESOURCE_DESC);
    cuSurfObjectDestroy(object: u64);

    [unsafe] cuModuleLoadDataEx(
        module: &mut Handle, image: *const u8, count: u32, options: *mut u32, values: *mut u64,
    );
    cuModuleUnload(module: Handle);
    [unsafe] cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char);
    [unsafe] cuModuleGetGlobal_v2(address: &mut u64, size: &mut u64, module: Handle, name: *const c_char);
    cuFuncGetAttribute(value: &mut i32, attribute: u32, function: Handle);
    cuFuncSetAttribute(function: Handle, attribute: u32, value: i32);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: &mut u32, function: Handle, threads: u32, shared: u64,
    );

    [unsafe] cuLaunchKernel(
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    );
    [unsafe] cuLaunchCooperativeKernel(
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: Handle, parameters: *mut *mut c_void,
    );
    [unsafe] cuLaunchKernelEx(
        config: &CUlaunchConfig, function: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    );
    cuEventCreate(event: &mut Handle, flags: u32);
    cuEventDestroy_v2(event: Handle);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventElapsedTime(milliseconds: &mut f32, start: Handle, end: Handle);
}

/// The value that a call puts in its one output.
pub fn output<T: Default>(call: impl FnOnce(&mut T) -> Result<(), Failure>) -> Result<T, Failure> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

type Undo = Box<dyn FnOnce(&Cuda) -> Result<(), Failure>>;

/// The first device, current on this thread. Dropping it releases what was made on it.
pub struct Gpu {
    cuda: Cuda,
    pub ordinal: i32,
    pub about: trace_format::capsule::Device,
    undo: RefCell<Vec<Undo>>,
}

impl std::ops::Deref for Gpu {
    type Target = Cuda;

    fn deref(&self) -> &Cuda {
        &self.cuda
    }
}

impl Gpu {
    /// The context is kept for the life of the process, since making one is slow.
    pub fn open(driver: Option<&Path>) -> Result<Self, Error> {
        let cuda = Cuda::look_up(&Driver::load(driver)?);
        cuda.cuInit(0)?;
        let ordinal = output(|device| cuda.cuDeviceGet(device, 0))?;
        let context = output(|context| cuda.cuDevicePrimaryCtxRetain(context, ordinal))?;
        cuda.cuCtxSetCurrent(context)?;

        let mut name = [0; 256];
        // SAFETY: the length leaves room for a NUL.
        _ = unsafe { cuda.cuDeviceGetName(name.as_mut_ptr(), 255, ordinal) };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let capability = [
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        ];
        let ask = |what| output(|value| cuda.cuDeviceGetAttribute(value, what, ordinal));
        let about = trace_format::capsule::Device {
            name: name.to_string_lossy().into_owned(),
            capability: capability.map(|what| ask(what).unwrap_or(0)),
            driver_version: output(|version| cuda.cuDriverGetVersion(version)).unwrap_or(0),
        };
        Ok(Self {
            cuda,
            ordinal,
            about,
            undo: RefCell::default(),
        })
    }

    /// Makes a call when this is dropped. The last one given comes first.
    pub fn later(&self, undo: impl FnOnce(&Cuda) -> Result<(), Failure> + 'static) {
        self.undo.borrow_mut().push(Box::new(undo));
    }

    /// After a fault every call fails, and tools would report each one.
    pub fn abandon(&self) {
        self.undo.borrow_mut().clear();
    }

    pub fn allocate(&self, size: u64) -> Result<u64, Failure> {
        let address = output(|address| self.cuMemAlloc_v2(address, size))?;
        self.later(move |cuda| cuda.cuMemFree_v2(address));
        Ok(address)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Failure> {
        // SAFETY: the length is the slice's.
        unsafe { self.cuMemcpyHtoD_v2(address, bytes.as_ptr(), bytes.len()) }
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Failure> {
        let mut bytes = vec![0; length];
        // SAFETY: the length is the vector's.
        unsafe { self.cuMemcpyDtoH_v2(bytes.as_mut_ptr(), address, length) }.map(|()| bytes)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        for undo in self.undo.take().into_iter().rev() {
            _ = undo(&self.cuda);
        }
    }
}
