//! Asks the driver for a kernel's owner, name, registers and parameters.

use crate::os::memory::{self, MAX_TEXT_BYTES};
use crate::track::driver::{Real, current_device};
use cuda_api::HandleKind::{self, CuFunction, CuKernel};
use cuda_driver::{DriverApi, output};
use cuda_types::{CUfunction_attribute, CUresult};
use trace_format::catalog::Param;
use trace_format::limits::PARAMETER_BYTES;

/// The module or library that holds a live handle, if the handle is of this kind.
pub fn owner(kind: HandleKind, handle: u64) -> Option<u64> {
    // SAFETY: the driver gave out or accepted the handle, and the only pointer is the output.
    let owner = output(|owner: *mut u64| unsafe {
        match kind {
            CuFunction => Real.cuFuncGetModule(owner.cast(), handle as _),
            CuKernel => Real.cuKernelGetLibrary(owner.cast(), handle as _),
        }
    });
    owner.ok()
}

/// How many kernels a live module or library has.
pub fn count(kind: HandleKind, owner: u64) -> Option<usize> {
    // SAFETY: as in `owner`.
    let count = output(|count| unsafe {
        match kind {
            CuFunction => Real.cuModuleGetFunctionCount(count, owner as _),
            CuKernel => Real.cuLibraryGetKernelCount(count, owner as _),
        }
    });
    Some(count.ok()? as usize)
}

pub fn name(kind: HandleKind, handle: u64) -> Option<String> {
    // SAFETY: as in `owner`.
    let name = output(|name| unsafe {
        match kind {
            CuFunction => Real.cuFuncGetName(name, handle as _),
            CuKernel => Real.cuKernelGetName(name, handle as _),
        }
    });
    let name = memory::text(name.ok()? as u64, MAX_TEXT_BYTES)?;
    Some(String::from_utf8_lossy(&name).into_owned())
}

pub fn registers(kind: HandleKind, handle: u64) -> Option<u32> {
    let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS;
    let device = current_device()?;
    // SAFETY: as in `owner`.
    let count = output(|count| unsafe {
        match kind {
            CuFunction => Real.cuFuncGetAttribute(count, attribute, handle as _),
            CuKernel => Real.cuKernelGetAttribute(count, attribute, handle as _, device),
        }
    });
    Some(count.ok()? as u32)
}

/// Without `may_fail`, this gives nothing where the driver cannot count the parameters: their list
/// would end with a failed call, which a sanitizer would blame on the program.
pub fn parameters(kind: HandleKind, handle: u64, may_fail: bool) -> Option<Vec<Param>> {
    // SAFETY: as in `owner`.
    let count = output(|count| unsafe {
        match kind {
            CuFunction => Real.cuFuncGetParamCount(handle as _, count),
            CuKernel => Real.cuKernelGetParamCount(handle as _, count),
        }
    });
    (may_fail || count.is_ok()).then_some(())?;
    let mut params = Vec::new();
    for index in 0..PARAMETER_BYTES {
        if count == Ok(index) {
            return Some(params);
        }
        let (mut offset, mut size) = (0, 0);
        // SAFETY: as in `owner`, with two outputs.
        let result = unsafe {
            match kind {
                CuFunction => Real.cuFuncGetParamInfo(handle as _, index, &mut offset, &mut size),
                CuKernel => Real.cuKernelGetParamInfo(handle as _, index, &mut offset, &mut size),
            }
        };
        if let Err(error) = result {
            let is_end = error.status().is(CUresult::CUDA_ERROR_INVALID_VALUE);
            return is_end.then_some(params);
        }
        let size = size.try_into().ok().filter(|&size| size > 0)?;
        let offset = offset.try_into().ok()?;
        params.push(Param { offset, size });
    }
    None
}
