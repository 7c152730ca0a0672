//! The GPU that a replay runs on, and the release of what is made on it.

use crate::error::Error;
use cuda_driver::{CallError, Driver, DriverApi, output};
use cuda_types::CUlimit;
use std::cell::RefCell;
use std::path::Path;
use trace_format::capsule::Device;

type Result<T = ()> = std::result::Result<T, CallError>;
type Release = Box<dyn FnOnce(&Driver) -> Result>;

/// The first device, current on this thread. Dropping it releases what was made on it.
pub struct Gpu {
    driver: Driver,
    pub ordinal: i32,
    pub about: Device,
    releases: RefCell<Vec<Release>>,
}

impl std::ops::Deref for Gpu {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        &self.driver
    }
}

impl Gpu {
    /// The context is kept for the life of the process, since making one is slow.
    pub fn open(driver: Option<&Path>) -> std::result::Result<Self, Error> {
        let driver = Driver::load(driver)?;
        // Otherwise the first timed launch would include a look-up.
        driver.resolve_all();
        // SAFETY: the only pointers are outputs, and the context is the driver's.
        let ordinal = unsafe {
            driver.cuInit(0)?;
            let ordinal = output(|device| driver.cuDeviceGet(device, 0))?;
            let context = output(|context| driver.cuDevicePrimaryCtxRetain(context, ordinal))?;
            driver.cuCtxSetCurrent(context)?;
            ordinal
        };
        let about = Device {
            name: driver.device_name(ordinal).unwrap_or_default(),
            capability: driver.compute_capability(ordinal),
            driver_version: driver.version().unwrap_or(0),
        };
        Ok(Self {
            driver,
            ordinal,
            about,
            releases: RefCell::default(),
        })
    }

    /// Makes a call when this is dropped. The last one given comes first.
    pub fn on_drop(&self, release: impl FnOnce(&Driver) -> Result + 'static) {
        self.releases.borrow_mut().push(Box::new(release));
    }

    /// Creates an object that lives as long as this does.
    ///
    /// # Safety
    /// `release` must be the function that destroys what `create` makes.
    pub unsafe fn make<T: Copy + Default + 'static>(
        &self,
        create: impl FnOnce(*mut T) -> Result,
        release: unsafe fn(&Driver, T) -> Result,
    ) -> Result<T> {
        let object = output(create)?;
        // SAFETY: the object is live, and is released only here.
        self.on_drop(move |driver| unsafe { release(driver, object) });
        Ok(object)
    }

    /// Releases nothing more. After a fault every call fails, and tools would report each one.
    pub fn abandon(&self) {
        self.releases.borrow_mut().clear();
    }

    pub fn allocate(&self, size: u64) -> Result<u64> {
        // SAFETY: the only pointer is the output.
        unsafe {
            self.make(
                |address| self.cuMemAlloc_v2(address, size as usize),
                Driver::cuMemFree_v2,
            )
        }
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result {
        // SAFETY: the length is the slice's.
        unsafe { self.cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len()) }
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        // SAFETY: the length is the vector's.
        unsafe { self.cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address, length) }.map(|()| bytes)
    }

    pub fn copy(&self, to: u64, from: u64, size: u64) -> Result {
        // SAFETY: it touches only device memory, whose addresses the driver checks.
        unsafe { self.cuMemcpyDtoD_v2(to, from, size as usize) }
    }

    pub fn clear(&self, address: u64, size: u64) -> Result {
        // SAFETY: it touches only device memory, whose addresses the driver checks.
        unsafe { self.cuMemsetD8_v2(address, 0, size as usize) }
    }

    pub fn synchronize(&self) -> Result {
        // SAFETY: it takes no arguments.
        unsafe { self.cuCtxSynchronize() }
    }

    pub fn limit(&self, limit: CUlimit) -> Result<usize> {
        // SAFETY: the only pointer is the output.
        output(|value| unsafe { self.cuCtxGetLimit(value, limit) })
    }

    pub fn set_limit(&self, limit: CUlimit, value: usize) -> Result {
        // SAFETY: it takes only numbers.
        unsafe { self.cuCtxSetLimit(limit, value) }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        for release in self.releases.take().into_iter().rev() {
            _ = release(&self.driver);
        }
    }
}
