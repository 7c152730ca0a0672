//! The real driver's functions: by id for the program's calls, and typed for our own.

use crate::os::{NoWaitOnce, asker, hot::HOT, threads};
use cuda_api::{FUNCTION_COUNT, Status, id};
use cuda_driver::{Driver, DriverApi, Error, output};
use cuda_types::CUresult;
use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::atomic::Ordering;
use trace_format::meta::{self, Meta};

static DRIVER: NoWaitOnce<Result<Driver, Error>> = NoWaitOnce::new();

/// Loads the driver, the first time, and says which it is or why there is none.
pub fn load(named: Option<&Path>) -> meta::Driver {
    let load = || {
        let driver = match named {
            Some(_) => Driver::load(named),
            None => Driver::load_behind_recorder(asker::of_driver),
        }
        .inspect_err(|_| {
            set_real(id::cuGetErrorName, error_name as *const () as usize);
            set_real(id::cuGetErrorString, error_string as *const () as usize);
        })?;
        for id in 0..FUNCTION_COUNT as u16 {
            driver.address(id).inspect(|&at| set_real(id, at));
        }
        Ok(driver)
    };
    let loaded = DRIVER.get_or_make(load).as_ref();
    meta::Driver {
        path: loaded.ok().map(|one| one.path.display().to_string()),
        version: None,
        problem: loaded.err().map(ToString::to_string),
    }
}

/// The driver, if it is loaded already.
pub fn loaded() -> Option<&'static Driver> {
    DRIVER.get()?.as_ref().ok()
}

/// The address of a real function, or 0 if the driver lacks it.
#[inline(always)]
pub fn real(id: u16) -> usize {
    HOT.real[usize::from(id)].load(Ordering::Relaxed)
}

pub fn set_real(id: u16, address: usize) {
    HOT.real[usize::from(id)].store(address, Ordering::Relaxed);
}

/// What a function returns that there is nothing to forward to.
#[cold]
#[inline(never)]
pub extern "C" fn missing() -> u32 {
    match loaded() {
        Some(_) => CUresult::CUDA_ERROR_NOT_SUPPORTED.0,
        _ => CUresult::CUDA_ERROR_NO_DEVICE.0,
    }
}

/// `cuGetErrorName` without a driver. Programs print its answer unchecked when a call has failed.
extern "C" fn error_name(status: u32, text: Option<&mut *const c_char>) -> CUresult {
    const STATUSES: usize = 1000;
    static NAMES: NoWaitOnce<Vec<Option<CString>>> = NoWaitOnce::new();
    let name = |status| CString::new(Status(status).name()?).ok();
    let names = NAMES.get_or_make(|| (0..STATUSES as u32).map(name).collect());
    let name = names.get(status as usize).and_then(Option::as_ref);
    let written = text.map(|text| *text = name.map_or(std::ptr::null(), |name| name.as_ptr()));
    match written.and(name) {
        Some(_) => CUresult::CUDA_SUCCESS,
        None => CUresult::CUDA_ERROR_INVALID_VALUE,
    }
}

/// `cuGetErrorString` without a driver. Only one status can occur then, so the others get their names.
extern "C" fn error_string(status: u32, text: Option<&mut *const c_char>) -> CUresult {
    match text {
        Some(text) if status == CUresult::CUDA_ERROR_NO_DEVICE.0 => {
            *text = c"no usable CUDA driver was found".as_ptr();
            CUresult::CUDA_SUCCESS
        }
        text => error_name(status, text),
    }
}

/// The driver, for calls of our own, which are not recorded.
pub struct Real;

// SAFETY: the table holds the driver's export for each id.
unsafe impl DriverApi for Real {
    fn address(&self, id: u16) -> Option<usize> {
        Some(real(id)).filter(|&address| address != 0)
    }

    fn invoke(&self, call: impl FnOnce() -> CUresult) -> CUresult {
        unrecorded(call)
    }
}

/// Makes a call of ours, inside which no call is the program's.
pub fn unrecorded<R>(call: impl FnOnce() -> R) -> R {
    let in_own_call = &threads::local().in_own_call;
    let was = in_own_call.replace(true);
    let result = call();
    in_own_call.set(was);
    result
}

/// The calling thread's context, or 0.
pub fn current_context() -> u64 {
    // SAFETY: the only pointer is the output.
    output(|context| unsafe { Real.cuCtxGetCurrent(context) }).map_or(0, |context| context as u64)
}

/// The device of the calling thread's context.
pub fn current_device() -> Option<i32> {
    // SAFETY: the only pointer is the output.
    output(|device| unsafe { Real.cuCtxGetDevice(device) }).ok()
}

/// Makes a context current for as long as this lasts.
pub struct CurrentContext {
    pushed: bool,
}

impl CurrentContext {
    /// The context must be one that the driver gave out.
    pub fn enter(context: u64) -> Self {
        // SAFETY: it takes only the handle.
        let push = || unsafe { Real.cuCtxPushCurrent_v2(context as _) }.is_ok();
        Self {
            pushed: current_context() != context && push(),
        }
    }
}

impl Drop for CurrentContext {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: the only pointer is the output.
            let _ = output(|context| unsafe { Real.cuCtxPopCurrent_v2(context) });
        }
    }
}

/// Asks an initialised driver for its version and devices.
pub fn add_devices(meta: &mut Meta) {
    const MAX_DEVICES: i32 = 1024;
    meta.driver.version = Real.version().ok().map(|version| version as _);
    // SAFETY: the only pointer is the output.
    let count = output(|count| unsafe { Real.cuDeviceGetCount(count) }).unwrap_or(0);
    for device in 0..count.min(MAX_DEVICES) {
        let name = Real.device_name(device).unwrap_or_default();
        let [major, minor] = Real.compute_capability(device);
        meta.devices.push(meta::Device {
            name,
            compute_capability: format!("{major}.{minor}"),
        });
    }
}
