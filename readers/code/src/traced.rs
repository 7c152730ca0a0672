//! What a trace says of its modules: which images can be trusted, and which kernels ran.

use analysis::caveats::{Reason, Shortfall};
use analysis::summary::KernelRow;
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
