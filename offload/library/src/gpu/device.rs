//! The first GPU, and a context of our own on it.
//!
//! The primary context would not do: a program that resets the device would take our memory with it.

use super::error::{Error, Result};
use crate::os::{fork_guard::ForkGuard, process::without_signals};
use cuda_driver::{Driver, DriverApi, output};
use cuda_types::{CUdevice, CUdevice_attribute as Attribute};
use std::sync::LazyLock;

pub struct Device {
    pub driver: Driver,
    pub id: CUdevice,
}

static DEVICE: LazyLock<Result<Device>> = LazyLock::new(|| {
    // By name first, as cuBLAS will ask for it: under `cutape run` that is the recorder.
    let loaded = Driver::load_as_program().or_else(|_| Driver::load(None));
    let driver = loaded.map_err(|_| Error::NoDriver)?;
    // A later look-up would take the loader's lock while ours are held.
    driver.resolve_all();
    // SAFETY: the only pointer is the output.
    let id = unsafe {
        without_signals(|| driver.cuInit(0))?;
        output(|id| driver.cuDeviceGet(id, 0))?
    };
    Ok(Device { driver, id })
});

static CONTEXT: LazyLock<Result<usize>> = LazyLock::new(|| {
    let Device { driver, id } = get()?;
    // SAFETY: the only pointers are the outputs.
    unsafe {
        let context = without_signals(|| output(|made| driver.cuCtxCreate_v2(made, 0, *id)))?;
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
    _guard: ForkGuard,
}

pub fn enter() -> Result<Current> {
    let (_guard, device) = (ForkGuard::hold(), get()?);
    // SAFETY: the context is never destroyed.
    unsafe { device.driver.cuCtxPushCurrent_v2(CONTEXT.clone()? as _) }?;
    Ok(Current { device, _guard })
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
