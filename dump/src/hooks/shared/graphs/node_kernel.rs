//! Asks the driver what a kernel node launches.

use crate::os::memory;
use crate::track::driver::Real;
use crate::track::kernels::{Kernel, Kernels};
use cuda_driver::{CallError, DriverApi};
use cuda_types::{CUDA_KERNEL_NODE_PARAMS, CUlaunchAttributeID, CUlaunchAttributeValue};
use std::sync::Arc;

#[derive(Clone)]
pub struct NodeKernel {
    pub kernel: Arc<Kernel>,
    /// The `CUkernel`, or else the `CUfunction`.
    pub handle: u64,
    /// The context that it runs in, or 0 if the driver does not say.
    pub context: u64,
}

/// The pointers in the result are the node's, and last until that is changed.
///
/// # Safety
/// The node must be a live kernel node.
pub unsafe fn params(node: u64) -> Result<CUDA_KERNEL_NODE_PARAMS, CallError> {
    // SAFETY: the struct holds only numbers and pointers, and the other pointer is the output.
    unsafe {
        let mut params = std::mem::zeroed();
        (Real.cuGraphKernelNodeGetParams_v2(node as _, &mut params)).map(|()| params)
    }
}

/// The first words of a launch attribute's value.
///
/// # Safety
/// The node must be a live kernel node.
pub unsafe fn attribute(node: u64, id: u32) -> Option<[u32; 3]> {
    // SAFETY: the union holds only numbers and pointers, and is longer than what is read of it.
    unsafe {
        let mut value: CUlaunchAttributeValue = std::mem::zeroed();
        Real.cuGraphKernelNodeGetAttribute(node as _, CUlaunchAttributeID(id), &mut value)
            .ok()?;
        Some(std::mem::transmute_copy(&value))
    }
}

impl NodeKernel {
    /// # Safety
    /// The node must be a live kernel node.
    pub unsafe fn read(node: u64, kernels: &Kernels) -> Option<Self> {
        // SAFETY: the caller's obligation.
        let params = unsafe { params(node) }.ok()?;
        // The runtime launches by `CUkernel`, and only of that did we see which module it is from.
        let handles = [params.kern as u64, params.func as u64];
        let known = handles.iter().find(|one| kernels.kind(**one).is_some());
        let handle = *known.or(handles.iter().rfind(|one| **one != 0))?;
        Some(Self {
            kernel: kernels.describe(handle, true)?,
            handle,
            context: params.ctx as u64,
        })
    }

    /// The parameter bytes, with each parameter at its offset.
    ///
    /// # Safety
    /// The node must be a live kernel node that launches this kernel.
    pub unsafe fn arguments(&self, node: u64) -> Option<Vec<u8>> {
        const BUFFER: u64 = 1;
        const SIZE: u64 = 2;
        let layout = &self.kernel.layout;
        let mut bytes = vec![0; layout.known_size()?];
        // SAFETY: the driver lists a pointer to each parameter, or else pairs up to a key of 0.
        unsafe {
            let params = params(node).ok()?;
            let item = |list: u64, index: usize| memory::number(list + 8 * index as u64, 8);
            if !params.kernelParams.is_null() {
                for (index, param) in layout.params.iter().flatten().enumerate() {
                    let address = item(params.kernelParams as u64, index)?;
                    memory::copy(address, &mut bytes[param.range()]);
                }
            } else if !bytes.is_empty() {
                let item = |index| item(params.extra as u64, index);
                let keys = (0..)
                    .step_by(2)
                    .map_while(|at| Some((item(at).filter(|key| *key != 0)?, at)));
                let value = |key| item(keys.clone().find(|one| one.0 == key)?.1 + 1);
                let size = bytes.len().min(memory::number(value(SIZE)?, 8)? as usize);
                memory::copy(value(BUFFER)?, &mut bytes[..size]);
            }
        }
        Some(bytes)
    }
}
