//! Questions about a kernel, asked of its `CUfunction` or its `CUkernel`.
//!
//! As in NVIDIA's driver, a launch takes either handle, but each query takes only its own.

use crate::arguments::Out;
use crate::device::{COMPUTE_CAPABILITY, MAX_THREADS_PER_BLOCK, require_device};
use crate::entry_point::Status;
use crate::errors::{INVALID_HANDLE, INVALID_VALUE};
use crate::handles::Handle;
use crate::objects::Function;
use crate::state::{State, state};
use cuda_types::CUfunction_attribute as Attribute;
use std::ffi::c_char;

/// Nothing is compiled here, so every kernel reports the same number.
const REGISTERS: i32 = 32;

impl Function {
    fn param_info(&self, index: usize, offset: Out<usize>, size: Out<usize>) -> Status {
        let param = self.params.get(index).ok_or(INVALID_VALUE)?;
        size.set_optional(param.1);
        offset.set(param.0)
    }

    fn attribute(&self, attribute: Attribute) -> i32 {
        match attribute {
            Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => MAX_THREADS_PER_BLOCK,
            Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS => REGISTERS,
            Attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION
            | Attribute::CU_FUNC_ATTRIBUTE_BINARY_VERSION => {
                COMPUTE_CAPABILITY.0 * 10 + COMPUTE_CAPABILITY.1
            }
            _ => 0,
        }
    }
}

impl State {
    fn kernel(&mut self, kernel: Handle) -> Status<&mut Function> {
        self.functions.get(*self.kernels.get(kernel)?)
    }

    pub fn function_or_kernel(&mut self, handle: Handle) -> Status<&mut Function> {
        let function = self
            .kernels
            .get(handle)
            .map_or(handle, |function| *function);
        self.functions.get(function)
    }
}

entry_points! {
    fn [cuFuncGetName @ 12030] (name: Out<*const c_char>, function: Handle) {
        name.set(state()?.functions.get(function)?.name.as_ptr())
    }
    fn [cuKernelGetName @ 12030] (name: Out<*const c_char>, kernel: Handle) {
        name.set(state()?.kernel(kernel)?.name.as_ptr())
    }
    fn [cuFuncGetParamInfo @ 12040] (
        function: Handle, index: usize, offset: Out<usize>, size: Out<usize>,
    ) {
        state()?.functions.get(function)?.param_info(index, offset, size)
    }
    fn [cuKernelGetParamInfo @ 12040] (
        kernel: Handle, index: usize, offset: Out<usize>, size: Out<usize>,
    ) {
        state()?.kernel(kernel)?.param_info(index, offset, size)
    }
    fn [cuFuncGetAttribute @ 2020] (value: Out<i32>, attribute: Attribute, function: Handle) {
        value.set(state()?.functions.get(function)?.attribute(attribute))
    }
    fn [cuKernelGetAttribute @ 12000] (
        value: Out<i32>, attribute: Attribute, kernel: Handle, device: i32,
    ) {
        require_device(device)?;
        value.set(state()?.kernel(kernel)?.attribute(attribute))
    }
    fn [cuFuncSetAttribute @ 9000] (function: Handle, _attribute: Attribute, _value: i32) {
        state()?.functions.get(function).map(drop)
    }
    fn [cuFuncGetModule @ 11000] (module: Out<Handle>, function: Handle) {
        module.set(state()?.functions.get(function)?.module)
    }
    fn [cuKernelGetLibrary @ 12050] (library: Out<Handle>, kernel: Handle) {
        let mut state = state()?;
        let module = state.kernel(kernel)?.module;
        library.set(state.modules.get(module)?.library.ok_or(INVALID_HANDLE)?)
    }
    fn [cuKernelGetFunction @ 12000] (function: Out<Handle>, kernel: Handle) {
        function.set(*state()?.kernels.get(kernel)?)
    }
}
