//! The first GPU, and a context of our own on it.
//!
//! The primary context would not do: a program that resets the device would take our memory with it.

use super::error::{Error, Result};
use crate::os::{descriptors, fork_guard::ForkGuard, process::without_signals};
use cuda_driver::{Driver, DriverApi, output};
use cuda_types::{CUdevice, CUdevice_attribute as Attribute, CUstreamCaptureMode};
use std::sync::LazyLock;

pub struct Device {
    pub driver: Driver,
    pub id: CUdevice,
}

/// Runs a call in which the driver starts threads and opens files.
fn start<T>(call: impl FnOnce() -> T) -> T {
    without_signals(|| descriptors::noting(call))
}

static DEVICE: LazyLock<Result<Device>> = LazyLock::new(|| {
    // By name first, as cuBLAS will ask for it: under `cutape run` that is the recorder.
    let loaded = Driver::load_as_program().or_else(|_| Driver::load(None));
    let driver = loaded.map_err(|_| Error::NoDriver)?;
    // A later look-up would take the loader's lock while ours are held.
    driver.resolve_all();
    // SAFETY: the only pointer is the output.
    let id = unsafe {
        start(|| driver.cuInit(0))?;
        output(|id| driver.cuDeviceGet(id, 0))?
    };
    Ok(Device { driver, id })
});

static CONTEXT: LazyLock<Result<usize>> = LazyLock::new(|| {
    let Device { driver, id } = get()?;
    // SAFETY: the only pointers are the outputs.
    unsafe {
        let context = start(|| output(|made| driver.cuCtxCreate_v2(made, 0, *id)))?;
        output(|popped| driver.cuCtxPopCurrent_v2(popped))?;
        Ok(context as usize)
    }
});

pub fn get() -> Result<&'static Device> {
    let _guard = ForkGuard::hold();
    DEVICE.as_ref().map_err(Error::clone)
}

/// Keeps our context current on this thread, and then puts back the program's.
pub struct Current {
    pub device: &'static Device,
    _relaxed: Relaxed,
    _guard: ForkGuard,
}

/// While it lasts, this thread may allocate and wait without ruining a graph that the program is
/// capturing. Our work is no part of any graph. It holds the thread's own mode, if the driver has modes.
struct Relaxed(&'static Driver, Option<CUstreamCaptureMode>);

impl Relaxed {
    fn enter(driver: &'static Driver) -> Self {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local.
        let exchanged = unsafe { driver.cuThreadExchangeStreamCaptureMode(&mut mode) };
        Self(driver, exchanged.ok().map(|()| mode))
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        if let Some(mode) = &mut self.1 {
            // SAFETY: the pointer is to a field.
            let _ = unsafe { self.0.cuThreadExchangeStreamCaptureMode(mode) };
        }
    }
}

pub fn enter() -> Result<Current> {
    let (_guard, device) = (ForkGuard::hold(), get()?);
    if descriptors::are_lost() {
        return Err(Error::DescriptorsClosed);
    }
    let _relaxed = Relaxed::enter(&device.driver);
    // SAFETY: the context is never destroyed.
    unsafe { device.driver.cuCtxPushCurrent_v2(CONTEXT.clone()? as _) }?;
    Ok(Current {
        device,
        _relaxed,
        _guard,
    })
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: the only pointer is the output.
        let _ = output(|popped| unsafe { self.device.driver.cuCtxPopCurrent_v2(popped) });
    }
}

impl Device {
    /// Whether the CPU may touch managed memory while a kernel runs.
    pub fn has_concurrent_access(&self) -> Result<bool> {
        let attribute = Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
        Ok(self.driver.device_attribute(self.id, attribute)? != 0)
    }

    /// Needs the context.
    pub fn free_memory(&self) -> Result<usize> {
        // SAFETY: both pointers are to locals.
        Ok(output(|free| unsafe {
            self.driver.cuMemGetInfo_v2(free, &mut 0)
        })?)
    }

    /// The device's properties, as blas2cuda lists them and a few more.
    pub fn describe(&self) -> Result<String> {
        let (driver, id) = (&self.driver, self.id);
        let [major, minor] = driver.compute_capability(id);
        // SAFETY: the only pointer is the output.
        let bytes = output(|bytes| unsafe { driver.cuDeviceTotalMem_v2(bytes, id) })?;
        Ok(format!(
            "CUDA device #1 {{\n  name: {}\n  compute capability: {major}.{minor}\n  multiprocessors: {}\n  \
             total global memory: {bytes}\n  supports managed memory?: {}\n  concurrent managed access?: {}\n}}\n",
            driver.device_name(id)?,
            driver.device_attribute(id, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            driver.device_attribute(id, Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY)? != 0,
            self.has_concurrent_access()?,
        ))
    }
}
