//! The Driver API as typed methods, generated from the header's declarations.

use cuda_api::{FUNCTION_COUNT, Status};
use cuda_types::*;
use std::ffi::{CStr, c_int};
use std::mem::transmute;

/// The exported name of each function, by its `cuda_api::id`.
pub(crate) static SYMBOLS: [&CStr; FUNCTION_COUNT] = cuda_base::driver_symbols!();

/// A driver call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The driver does not export the function.
    #[error("the CUDA driver lacks {0}")]
    Missing(&'static str),
    /// The function returned an error.
    #[error("{0} returned {1}")]
    Returned(&'static str, Status),
}

impl CallError {
    /// The function's exported name.
    pub fn function(self) -> &'static str {
        let (Self::Missing(function) | Self::Returned(function, _)) = self;
        function
    }

    /// What the function returned. A missing one counts as `CUDA_ERROR_NOT_SUPPORTED`.
    pub fn status(self) -> Status {
        match self {
            Self::Missing(_) => Status(CUresult::CUDA_ERROR_NOT_SUPPORTED.0),
            Self::Returned(_, status) => status,
        }
    }

    #[cold]
    fn new(id: u16, result: Option<CUresult>) -> Self {
        let function = SYMBOLS[usize::from(id)].to_str().unwrap_or_default();
        match result {
            Some(result) => Self::Returned(function, Status(result.0)),
            None => Self::Missing(function),
        }
    }
}

/// One method for each exported function of the Driver API, with the header's parameters.
///
/// The methods add no allocation, lock or system call to what [`address`](Self::address) and
/// [`invoke`](Self::invoke) do.
///
/// # Safety
/// An implementation must give only addresses of functions that have the header's signature.
///
/// The caller of a `cu…` method must pass what the header asks for: live handles, and pointers that
/// are valid for all that the function reads or writes through them.
#[allow(missing_docs, non_snake_case)]
#[allow(clippy::missing_safety_doc, clippy::too_many_arguments)]
pub unsafe trait DriverApi {
    /// The address of the function with this `cuda_api::id`, if the driver has it.
    fn address(&self, id: u16) -> Option<usize>;

    /// Makes each call. Override it to act before and after the driver runs.
    fn invoke(&self, call: impl FnOnce() -> CUresult) -> CUresult {
        call()
    }

    /// A device's product name.
    fn device_name(&self, device: CUdevice) -> Result<String, CallError> {
        let mut name = [0u8; 256];
        // SAFETY: the length leaves room for a NUL.
        unsafe { self.cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) }?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.to_string_lossy().into_owned())
    }

    /// One of a device's attributes.
    fn device_attribute(
        &self,
        device: CUdevice,
        attribute: CUdevice_attribute,
    ) -> Result<c_int, CallError> {
        // SAFETY: the only pointer is the output.
        output(|value| unsafe { self.cuDeviceGetAttribute(value, attribute, device) })
    }

    /// A device's major and minor compute capability, with 0 for a part that cannot be read.
    fn compute_capability(&self, device: CUdevice) -> [u32; 2] {
        [
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        ]
        .map(|part| self.device_attribute(device, part).unwrap_or(0) as u32)
    }

    /// The newest CUDA version that the driver supports, such as 13000.
    fn version(&self) -> Result<u32, CallError> {
        // SAFETY: the only pointer is the output.
        output(|version| unsafe { self.cuDriverGetVersion(version) }).map(|version| version as u32)
    }

    cuda_base::driver_methods!();
}

fn call(
    driver: &(impl DriverApi + ?Sized),
    id: u16,
    call_at: impl FnOnce(usize) -> CUresult,
) -> Result<(), CallError> {
    match (driver.address(id)).map(|address| driver.invoke(|| call_at(address))) {
        Some(CUresult::CUDA_SUCCESS) => Ok(()),
        result => Err(CallError::new(id, result)),
    }
}

/// The value that a call writes through its one output pointer.
pub fn output<T: Default, E>(call: impl FnOnce(*mut T) -> Result<(), E>) -> Result<T, E> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use cuda_api::id;

    /// Has only `cuDeviceGet`, for one device.
    struct OneDevice;

    unsafe extern "C" fn device_get(device: *mut CUdevice, ordinal: c_int) -> CUresult {
        if ordinal != 0 {
            return CUresult::CUDA_ERROR_INVALID_DEVICE;
        }
        // SAFETY: the test passes a pointer to a local.
        unsafe { device.write(7) };
        CUresult::CUDA_SUCCESS
    }

    // SAFETY: `device_get` has the signature of `cuDeviceGet`.
    unsafe impl DriverApi for OneDevice {
        fn address(&self, id: u16) -> Option<usize> {
            (id == id::cuDeviceGet).then_some(device_get as *const () as usize)
        }
    }

    #[test]
    fn a_call_gives_its_output_or_names_the_function_and_the_cause() {
        // SAFETY: the only pointer is the output.
        let get = |ordinal| output(|device| unsafe { OneDevice.cuDeviceGet(device, ordinal) });
        assert_eq!(get(0), Ok(7));
        assert_eq!(
            get(1).unwrap_err().to_string(),
            "cuDeviceGet returned CUDA_ERROR_INVALID_DEVICE"
        );
        let missing = OneDevice.version().unwrap_err();
        assert_eq!(
            missing.to_string(),
            "the CUDA driver lacks cuDriverGetVersion"
        );
        assert_eq!(missing.status(), Status(801));
    }
}
