//! Every route by which a kernel is launched. A launch is checked, and its outcome acted out.

use crate::arguments::In;
use crate::device::MAX_THREADS_PER_BLOCK;
use crate::effects::effect_of;
use crate::entry_point::{Status, require};
use crate::errors::INVALID_VALUE;
use crate::handles::Handle;
use crate::kernel_arguments::KernelArguments;
use crate::prepared::Prepared;
use crate::stalls::Outcome;
use crate::state::state;
use crate::stream::{enqueue, enqueue_kernel};
use cuda_types::{CUDA_LAUNCH_PARAMS, CUlaunchConfig};
use std::sync::Arc;

/// The size of the parameter area that `cuParamSet*` writes into.
const OLD_PARAMETER_BYTES: usize = 4096;

pub struct Launch {
    /// A `CUfunction` or a `CUkernel`.
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub params: usize,
    pub extra: usize,
}

impl Launch {
    pub fn check(&self) -> Status {
        let takes_arguments = !state()?
            .function_or_kernel(self.function)?
            .params
            .is_empty();
        require(
            !takes_arguments || (self.params == 0) != (self.extra == 0),
            INVALID_VALUE,
        )?;
        check_shape(self.grid, self.block)
    }

    /// Only a launch that `is_kept` for later, or whose kernel has an effect, has its arguments read.
    fn prepare(&self, is_kept: bool) -> Status<Prepared> {
        self.check()?;
        let mut state = state()?;
        let function = state.function_or_kernel(self.function)?;
        let name = function.name.to_string_lossy();
        let effect = effect_of(&name);
        let arguments = (is_kept || effect.is_some()).then(|| {
            // SAFETY: the Driver API requires a launch to describe its kernel's arguments.
            unsafe { KernelArguments::copy(&function.params, self.params, self.extra) }
        });
        Ok(Prepared {
            function: self.function,
            grid: self.grid,
            block: self.block,
            arguments: Arc::new(arguments.transpose()?.unwrap_or_default()),
            effect,
            outcome: Outcome::of_kernel(&name),
        })
    }

    pub fn prepare_to_keep(&self) -> Status<Prepared> {
        self.prepare(true)
    }

    fn start(&self, stream: Handle) -> Status {
        let is_captured = matches!(state()?.capture(stream), Ok(Some(_)));
        enqueue_kernel(stream, self.prepare(is_captured)?)
    }
}

fn check_shape(grid: [u32; 3], block: [u32; 3]) -> Status {
    let threads = block.into_iter().fold(1, u32::saturating_mul);
    let fits = (1..=MAX_THREADS_PER_BLOCK as u32).contains(&threads);
    require(fits && !grid.contains(&0), INVALID_VALUE)
}

fn set_parameter(function: Handle, offset: i32, size: usize) -> Status {
    state()?.functions.get(function)?;
    require(
        offset >= 0 && offset as usize + size <= OLD_PARAMETER_BYTES,
        INVALID_VALUE,
    )
}

fn launch_grid(function: Handle, width: u32, height: u32, stream: Handle) -> Status {
    let block = state()?.functions.get(function)?.block;
    check_shape([width, height, 1], block)?;
    enqueue(stream, || Ok(()))
}

entry_points! {
    fn [cuLaunchKernel @ 4000, cuLaunchKernel_ptsz @ 7000] (
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, _shared: u32,
        stream: Handle, params: usize, extra: usize,
    ) {
        Launch { function, grid: [gx, gy, gz], block: [bx, by, bz], params, extra }.start(stream)
    }
    fn [cuLaunchCooperativeKernel @ 9000, cuLaunchCooperativeKernel_ptsz @ 9000] (
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, _shared: u32,
        stream: Handle, params: usize,
    ) {
        Launch { function, grid: [gx, gy, gz], block: [bx, by, bz], params, extra: 0 }.start(stream)
    }
    fn [cuLaunchKernelEx @ 11060, cuLaunchKernelEx_ptsz @ 11060] (
        config: In<CUlaunchConfig>, function: Handle, params: usize, extra: usize,
    ) {
        let config = config.get()?;
        let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
        let block = [config.blockDimX, config.blockDimY, config.blockDimZ];
        Launch { function, grid, block, params, extra }.start(config.hStream as Handle)
    }
    fn [cuLaunchCooperativeKernelMultiDevice @ 9000] (
        list: In<CUDA_LAUNCH_PARAMS>, devices: u32, _flags: u32,
    ) {
        require(devices == 1, INVALID_VALUE)?;
        let only = list.get()?;
        let launch = Launch {
            function: only.function as Handle,
            grid: [only.gridDimX, only.gridDimY, only.gridDimZ],
            block: [only.blockDimX, only.blockDimY, only.blockDimZ],
            params: only.kernelParams as usize,
            extra: 0,
        };
        launch.start(only.hStream as Handle)
    }
    fn [cuFuncSetBlockShape @ 2000] (function: Handle, x: u32, y: u32, z: u32) {
        check_shape([1; 3], [x, y, z])?;
        state()?.functions.get(function)?.block = [x, y, z];
        Ok(())
    }
    fn [cuFuncSetSharedSize @ 2000] (function: Handle, _bytes: u32) {
        state()?.functions.get(function).map(drop)
    }
    fn [cuParamSetSize @ 2000] (function: Handle, size: u32) {
        set_parameter(function, 0, size as usize)
    }
    fn [cuParamSeti @ 2000] (function: Handle, offset: i32, _value: u32) {
        set_parameter(function, offset, 4)
    }
    fn [cuParamSetf @ 2000] (function: Handle, offset: i32, _value: f32) {
        set_parameter(function, offset, 4)
    }
    fn [cuParamSetv @ 2000] (function: Handle, offset: i32, _bytes: usize, size: u32) {
        set_parameter(function, offset, size as usize)
    }
    fn [cuLaunch @ 2000] (function: Handle) {
        launch_grid(function, 1, 1, 0)
    }
    fn [cuLaunchGrid @ 2000] (function: Handle, width: u32, height: u32) {
        launch_grid(function, width, height, 0)
    }
    fn [cuLaunchGridAsync @ 2000] (function: Handle, width: u32, height: u32, stream: Handle) {
        launch_grid(function, width, height, stream)
    }
}
