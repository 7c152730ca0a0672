//! Calls cuBLAS.

use super::error::{Error, Result};
use super::stream::Stream;
use crate::call::Call;
use crate::os::{c_call::Words, loader::Scope};
use crate::settings::SETTINGS;
use blas_shared::routines::Routine;

const DEFAULT_MATH: usize = 0;
const TF32_MATH: usize = 3;

pub struct Cublas {
    library: Scope,
    handle: usize,
    /// By routine; 0 until it is looked up.
    functions: [usize; Routine::LIMIT],
}

fn find(library: Scope, name: &str) -> Result<usize> {
    (library.find(name)).ok_or_else(|| Error::CublasLacks(name.into()))
}

impl Cublas {
    /// Needs the context.
    pub fn start(library: Scope, stream: Stream) -> Result<Self> {
        // SAFETY: the three calls below follow the header.
        let call =
            |name, words: &[usize]| match unsafe { Words::of(words).pass_to(find(library, name)?) }
            {
                0 => Ok(()),
                status => Err(Error::Cublas(name.into(), status)),
            };
        let mut handle = 0usize;
        call("cublasCreate_v2", &[&raw mut handle as usize])?;
        call("cublasSetStream_v2", &[handle, stream.1 as usize])?;
        let math = if SETTINGS.tf32 {
            TF32_MATH
        } else {
            DEFAULT_MATH
        };
        call("cublasSetMathMode", &[handle, math])?;
        Ok(Self {
            library,
            handle,
            functions: [0; Routine::LIMIT],
        })
    }

    /// Starts a call. One that returns a number also ends here.
    ///
    /// # Safety
    /// The arrays must be memory that the device can use until the kernel ends.
    pub unsafe fn launch(&mut self, call: &Call) -> Result<[u64; 2]> {
        let function = &mut self.functions[usize::from(call.routine.0)];
        if *function == 0 {
            *function = find(self.library, &call.routine.cublas_name())?;
        }
        // SAFETY: it is the routine's counterpart, and the handle is never destroyed.
        unsafe { call.run_cublas(*function, self.handle) }
            .map_err(|status| Error::Cublas(call.routine.cublas_name(), status))
    }
}
