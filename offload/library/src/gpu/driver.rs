//! The few Driver API functions that are needed, and a context of our own.
//!
//! The primary context would not do: a program that resets the device would take our memory with it.

use crate::call::Words;
use crate::gate::Inside;
use crate::loader::Scope;
use crate::process::without_signals;
use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

/// What went wrong, as the user should read it.
pub type Result<T = ()> = std::result::Result<T, String>;

macro_rules! functions {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug)]
        #[allow(non_camel_case_types, clippy::enum_variant_names, reason = "they are the driver's names")]
        pub enum Function { $($name),* }
        const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}

functions![
    cuInit,
    cuGetErrorName,
    cuDriverGetVersion,
    cuDeviceGet,
    cuDeviceGetName,
    cuDeviceGetAttribute,
    cuDeviceTotalMem_v2,
    cuCtxCreate_v2,
    cuCtxPushCurrent_v2,
    cuCtxPopCurrent_v2,
    cuCtxSynchronize,
    cuMemGetInfo_v2,
    cuMemAlloc_v2,
    cuMemAllocManaged,
    cuMemFree_v2,
    cuMemHostAlloc,
    cuMemFreeHost,
    cuMemPrefetchAsync,
    cuMemcpyHtoDAsync_v2,
    cuMemcpyDtoHAsync_v2,
    cuMemcpyDtoDAsync_v2,
    cuMemsetD8Async,
    cuStreamCreate,
    cuStreamWaitEvent,
    cuStreamSynchronize,
    cuEventCreate,
    cuEventRecord,
    cuEventSynchronize,
];
use Function::*;

pub const CONCURRENT_MANAGED_ACCESS: usize = 89;

pub struct Driver {
    functions: Vec<Option<usize>>,
    pub device: usize,
    /// Such as 13000.
    pub version: i32,
}

static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(Driver::load);

static CONTEXT: LazyLock<Result<usize>> = LazyLock::new(|| {
    let driver = get()?;
    let context = without_signals(|| driver.make(cuCtxCreate_v2, &[0, driver.device]))?;
    driver.make(cuCtxPopCurrent_v2, &[])?;
    Ok(context)
});

pub fn get() -> Result<&'static Driver> {
    let _inside = Inside::enter();
    DRIVER.as_ref().map_err(String::clone)
}

/// Keeps our context current on this thread, and then puts back the program's.
pub struct Current {
    pub driver: &'static Driver,
    _inside: Inside,
}

pub fn enter() -> Result<Current> {
    let _inside = Inside::enter();
    let driver = get()?;
    driver.call(cuCtxPushCurrent_v2, &[CONTEXT.clone()?])?;
    Ok(Current { driver, _inside })
}

impl Drop for Current {
    fn drop(&mut self) {
        let _ = self.driver.make(cuCtxPopCurrent_v2, &[]);
    }
}

impl Driver {
    fn load() -> Result<Self> {
        // By name first, as cuBLAS will ask for it: under `cutape run` that is the recorder.
        let library = Scope::load(cuda_driver::SONAME.as_ref()).or_else(|_| {
            let found = cuda_driver::Driver::load(None);
            Scope::load(
                &found
                    .map_err(|_| "there is no CUDA driver (libcuda.so.1)")?
                    .path,
            )
        })?;
        let mut driver = Self {
            functions: NAMES.iter().map(|name| library.find(name)).collect(),
            device: 0,
            version: 0,
        };
        without_signals(|| driver.call(cuInit, &[0]))?;
        driver.device = driver.make(cuDeviceGet, &[0])?;
        driver.version = driver.make(cuDriverGetVersion, &[])? as i32;
        Ok(driver)
    }

    fn status(&self, function: Function, arguments: &[usize]) -> Option<i32> {
        // SAFETY: these functions take only integers and addresses, which this crate passes as the
        // Driver API declares them.
        Some(unsafe { Words::of(arguments).pass_to(self.functions[function as usize]?) })
    }

    pub fn call(&self, function: Function, arguments: &[usize]) -> Result {
        match self.status(function, arguments) {
            Some(0) => Ok(()),
            Some(status) => Err(format!("{function:?} returned {}", self.name_of(status))),
            None => Err(format!("the CUDA driver lacks {function:?}")),
        }
    }

    /// Calls a function whose first argument receives its result.
    pub fn make(&self, function: Function, further: &[usize]) -> Result<usize> {
        let mut made = 0usize;
        let mut arguments = [&raw mut made as usize; 4];
        arguments[1..=further.len()].copy_from_slice(further);
        self.call(function, &arguments[..=further.len()])?;
        Ok(made)
    }

    fn name_of(&self, status: i32) -> String {
        let mut name: *const c_char = std::ptr::null();
        self.status(cuGetErrorName, &[status as usize, &raw mut name as usize]);
        // SAFETY: the driver leaves null or a static C string.
        unsafe { name.as_ref().map(|name| CStr::from_ptr(name)) }
            .map_or(format!("error {status}"), |name| {
                name.to_string_lossy().into()
            })
    }

    pub fn attribute(&self, attribute: usize) -> Result<usize> {
        self.make(cuDeviceGetAttribute, &[attribute, self.device])
    }

    pub fn device_name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        self.call(
            cuDeviceGetName,
            &[name.as_mut_ptr() as usize, 255, self.device],
        )?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.to_string_lossy().into())
    }

    /// Needs the context.
    pub fn free_memory(&self) -> Result<usize> {
        let mut total = 0usize;
        self.make(cuMemGetInfo_v2, &[&raw mut total as usize])
    }

    /// The device's properties, as blas2cuda lists them and a few more.
    pub fn describe(&self) -> Result<String> {
        let has = |attribute| self.attribute(attribute).map(|value| value != 0);
        Ok(format!(
            "CUDA device #1 {{\n  name: {}\n  compute capability: {}.{}\n  multiprocessors: {}\n  \
             total global memory: {}\n  supports managed memory?: {}\n  concurrent managed access?: {}\n}}\n",
            self.device_name()?,
            self.attribute(75)?,
            self.attribute(76)?,
            self.attribute(16)?,
            self.make(cuDeviceTotalMem_v2, &[self.device])?,
            has(83)?,
            has(CONCURRENT_MANAGED_ACCESS)?,
        ))
    }
}
