//! Lets a tool launch several versions of a captured kernel, each time on the recorded memory.

use crate::code::{Code, Module};
use crate::gpu::Gpu;
use crate::kernel::{self, Kernel, Stopwatch};
use crate::memory::Memory;
use crate::placing::Placed;
use crate::supervise::{Watch, supervise, this_command};
use crate::{Departure, Error, Options};
use cuda_driver::{CallError, DriverApi, output};
use cuda_types::CUlimit;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;
use trace_format::capsule::{Capsule, Digest};

/// A GPU with room for a capsule's memory.
pub struct Stage<'a> {
    gpu: &'a Gpu,
    capsule: &'a Capsule,
    placed: Placed<'a>,
    stopwatch: Stopwatch,
    watch: Watch<'a, &'static str>,
}

/// One version of the kernel, ready to launch.
pub struct Version<'a> {
    stage: &'a Stage<'a>,
    name: &'static str,
    module: Module<'a>,
    kernel: Kernel,
    memory: Memory<'a>,
}

/// What one launch did.
pub struct Run {
    /// On the GPU.
    pub time: Duration,
    /// For each buffer whose contents are not the recorded results, by index: their digest and blocks.
    /// If the capsule has no results, it is each buffer that changed.
    pub departures: BTreeMap<usize, (Digest, Departure)>,
}

/// Runs `work` with the first GPU. Like [`replay`](crate::replay), it may start the process afresh.
/// Of the options, those for the driver, the addresses and the time limit count.
///
/// After [`Error::Hung`] or [`Error::Launch`], the process can launch nothing more.
pub fn on_stage<T: Send + 'static>(
    capsule: &Arc<Capsule>,
    options: &Options,
    work: impl FnOnce(&Stage) -> T + Send + 'static,
) -> Result<T, Error> {
    let (own_capsule, own_options) = (capsule.clone(), options.clone());
    let work = move |hold, insist, watch: Watch<&'static str>| {
        let gpu = &Gpu::open(own_options.driver.as_deref())?;
        let placed = Placed::new(gpu, &own_capsule, &own_options, hold, insist)?;
        kernel::raise_limits(gpu, own_capsule.launch(), &mut Vec::new());
        Ok(work(&Stage {
            gpu,
            capsule: &own_capsule,
            placed,
            stopwatch: Stopwatch::new(gpu)?,
            watch,
        }))
    };
    let hung = |name, limit| Err(Error::Hung(name, limit));
    supervise(capsule, options, this_command, work, hung)
}

impl<'a> Stage<'a> {
    /// The capsule.
    pub fn capsule(&self) -> &Capsule {
        self.capsule
    }

    /// The GPU.
    pub fn device(&self) -> &trace_format::capsule::Device {
        &self.gpu.about
    }

    /// Where a buffer lies, unless it is a global: see [`Version::variable`].
    pub fn address(&self, buffer: usize) -> Option<u64> {
        self.placed.addresses[buffer]
    }

    /// Loads the recorded module. `name` is for messages.
    pub fn recorded(&'a self, name: &'static str) -> Result<Version<'a>, Error> {
        self.version(name, &Code::recorded(self.capsule)?, false)
    }

    /// Loads PTX whose kernel takes the recorded parameters. `name` is for messages.
    pub fn compile(&'a self, name: &'static str, ptx: String) -> Result<Version<'a>, Error> {
        self.version(name, &Code::new(ptx.into(), name.into())?, true)
    }

    fn version(
        &'a self,
        name: &'static str,
        code: &Code,
        is_swapped: bool,
    ) -> Result<Version<'a>, Error> {
        let (module, kernel, memory) = self.placed.load(code, is_swapped, &mut Vec::new())?;
        Ok(Version {
            stage: self,
            name,
            module,
            kernel,
            memory,
        })
    }

    /// Device memory that lasts as long as the stage.
    pub fn allocate(&self, bytes: u64) -> Result<u64, Error> {
        Ok(self.gpu.allocate(bytes.max(1))?)
    }

    /// Fills device memory with zeros.
    pub fn clear(&self, address: u64, bytes: u64) -> Result<(), Error> {
        Ok(self.gpu.clear(address, bytes)?)
    }

    /// Writes device memory.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        Ok(self.gpu.write(address, bytes)?)
    }

    /// Reads device memory.
    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Error> {
        Ok(self.gpu.read(address, length)?)
    }

    /// Multiplies the size of each thread's stack.
    pub fn grow_stack(&self, factor: usize) -> Result<(), Error> {
        let limit = CUlimit::CU_LIMIT_STACK_SIZE;
        let bytes = self.gpu.limit(limit)?.saturating_mul(factor);
        Ok(self.gpu.set_limit(limit, bytes)?)
    }

    fn watched(
        &self,
        name: &'static str,
        start: impl FnOnce() -> Result<(), CallError>,
    ) -> Result<(), Error> {
        (self.watch)(Some(name));
        let result = start().and_then(|()| self.gpu.synchronize());
        (self.watch)(None);
        result.map_err(|failure| {
            self.gpu.abandon();
            let status = failure.status();
            Error::Launch { what: name, status }
        })
    }
}

impl Version<'_> {
    /// The address and size of one of the module's variables.
    pub fn variable(&self, name: &str) -> Option<(u64, u64)> {
        self.module.variable(name)
    }

    /// How many blocks of the launch fit on a multiprocessor together, if the driver tells.
    pub fn resident_blocks(&self) -> Option<u32> {
        let (gpu, launch) = (self.stage.gpu, &self.kernel.launch);
        let (function, shared) = (self.kernel.function, launch.shared_bytes as usize);
        let threads = launch.block.into_iter().fold(1, u32::saturating_mul) as i32;
        // SAFETY: the function is loaded, and the only pointer is the output.
        let blocks = output(|blocks| unsafe {
            gpu.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared)
        });
        Some(blocks.ok()? as u32)
    }

    /// Launches the kernel, reads its results, and restores the memory.
    pub fn run(&mut self) -> Result<Run, Error> {
        let Stage {
            gpu,
            capsule,
            stopwatch,
            ..
        } = self.stage;
        self.memory.renew_pointers()?;
        (self.stage).watched(self.name, || stopwatch.start(gpu, &self.kernel))?;
        let time = stopwatch.read(gpu)?;
        let has_results = capsule.ending() == Some(trace_format::capsule::Ending::Completed);
        let departures = (self.memory.read(None)?.into_iter())
            .filter(|reading| reading.difference.is_some() || !has_results && reading.changed)
            .map(|reading| (reading.index, (reading.digest, reading.departure)))
            .collect();
        self.memory.restore()?;
        Ok(Run { time, departures })
    }

    /// Launches another kernel of the module, in one dimension, and waits for it.
    ///
    /// # Safety
    /// The kernel must take exactly `arguments`, as 64-bit parameters.
    pub unsafe fn run_other(
        &self,
        kernel: &str,
        (blocks, threads): (u32, u32),
        arguments: &[u64],
    ) -> Result<(), Error> {
        let (gpu, f) = (self.stage.gpu, self.module.function(kernel)?);
        let mut each: Vec<*mut c_void> = (arguments.iter())
            .map(|argument| std::ptr::from_ref(argument).cast_mut().cast())
            .collect();
        let (stream, each, extra) = (null_mut(), each.as_mut_ptr(), null_mut());
        // SAFETY: the list outlives the call, and has one 64-bit value for each of the kernel's parameters.
        self.stage.watched(self.name, || unsafe {
            gpu.cuLaunchKernel(f, blocks, 1, 1, threads, 1, 1, 0, stream, each, extra)
        })
    }
}
