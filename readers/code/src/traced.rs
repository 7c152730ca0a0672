//! What a trace says of its modules: which images can be trusted, and which kernels ran.

use analysis::caveats::{Reason, Shortfall};
use analysis::machine::{self, target};
use analysis::summary::{ErrorRow, KernelRow, Summary};
use cuda_image::{Member, MemberKind};
use ptx_parser::Machine;
use std::collections::HashMap;
use std::path::PathBuf;
use trace_format::catalog::Module;
use trace_format::read::Process;

/// Where in a trace an input comes from.
#[derive(Default)]
pub struct TraceModule {
    /// The module's number in its process.
    pub number: u32,
    /// How often each of its kernels was launched, by symbol.
    pub launches: HashMap<String, u64>,
    /// What its process ran on.
    pub host: Host,
}

/// The device and driver that a process had, and whether they took all its code.
#[derive(Clone, Copy, Default)]
pub struct Host {
    machine: Machine,
    refused_code: bool,
}

impl Host {
    pub(crate) fn of(summary: &Summary) -> Self {
        const REFUSALS: [&str; 3] = [
            "CUDA_ERROR_NO_BINARY_FOR_GPU",
            "CUDA_ERROR_INVALID_PTX",
            "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        ];
        // With devices of several kinds, the trace does not say which a module was meant for.
        let machine = Machine {
            driver: (summary.driver.version).and_then(|version| version.try_into().ok()),
            ..machine::with_device(machine::capability(&summary.devices))
        };
        let is_refusal = |row: &ErrorRow| !row.injected && REFUSALS.contains(&&*row.status);
        Self {
            machine,
            refused_code: summary.errors.iter().any(is_refusal),
        }
    }

    /// The machine that each of an image's members has to suit. A fatbin rightly holds PTX for
    /// other devices, and libraries load fatbins that they never use.
    pub(crate) fn for_members(self, members: &[Member]) -> Vec<Machine> {
        let targets = |kind| {
            members
                .iter()
                .filter(move |one| one.kind == kind)
                .filter_map(target)
        };
        let has_cubin = targets(MemberKind::Elf).any(|target| self.machine.runs(target));
        let compiled = targets(MemberKind::Ptx)
            .filter(|&target| self.machine.compiles_for(target))
            .max_by_key(|target| target.number);
        let machine = |member: &Member| {
            let is_needed = !has_cubin && (compiled.is_none() || compiled == target(member));
            match self.refused_code && is_needed {
                true => self.machine,
                false => Machine::default(),
            }
        };
        members.iter().map(machine).collect()
    }

    /// The machine that a module of plain PTX has to suit.
    pub(crate) fn for_text(self) -> Machine {
        self.machine
    }
}

impl TraceModule {
    /// Those of a process's modules that have kernels, by number.
    pub(crate) fn all(kernels: Vec<KernelRow>) -> HashMap<u32, Self> {
        let mut all = HashMap::<u32, Self>::new();
        for kernel in kernels {
            if let Some(number) = kernel.module {
                let module = all.entry(number).or_default();
                *module.launches.entry(kernel.name).or_default() += kernel.launches;
            }
        }
        all
    }
}

/// Verifies the images of traces. Each file is hashed once, however many modules share it.
#[derive(Default)]
pub struct Images {
    is_intact: HashMap<PathBuf, bool>,
    /// One for each image that cannot be had.
    pub shortfalls: Vec<Shortfall>,
}

impl Images {
    /// The file of a module's image, if it holds what the recorder saved.
    pub(crate) fn intact(&mut self, process: &Process, module: &Module) -> Option<PathBuf> {
        let Some(path) = process.image_path(module) else {
            if module.bytes > 0 && !process.meta.options.no_modules {
                self.lacks(process, module);
            }
            return None;
        };
        // Ranks reach one file by different paths.
        let file = path.canonicalize().unwrap_or_else(|_| path.clone());
        let is_intact = self.is_intact.entry(file).or_insert_with(|| {
            let shortfall = Shortfall::of_image(process, module);
            self.shortfalls.extend(shortfall.clone());
            shortfall.is_none()
        });
        is_intact.then_some(path)
    }

    /// Notes that the recorder could not save a module's whole image.
    pub(crate) fn lacks(&mut self, process: &Process, module: &Module) {
        let what = format!("left out {module}");
        self.shortfalls
            .push(Shortfall::about(process, Reason::MissingImage, what));
    }
}
