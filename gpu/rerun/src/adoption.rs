//! Finds handles that the program got through the driver's private tables, which are not replayed.
//!
//! The runtime gets a primary context that way, and cuFFT its kernels. What such a handle stands for
//! shows only in a later call, so the survey finds that out, and the replay then asks for it by name.

use crate::handles::Handles;
use cuda_api::{Call, Role, Value};
use cuda_driver::{CallError, Driver, DriverApi, output};
use foldhash::HashMap;
use std::ffi::CString;
use trace_format::catalog::Catalog;

pub const CONTEXT: &str = "CUcontext";
pub const FUNCTION: &str = "CUfunction";

pub enum Origin {
    /// The primary context of this device.
    Primary(i32),
    /// The kernel of this name, in the module or library with this recorded handle.
    Kernel(CString, u64),
    /// A kernel that is never launched, so that nothing depends on the calls that take it.
    Unused,
}

/// By the position of the first call that needs each handle.
pub type Adoptions = HashMap<u64, Vec<(u64, Origin)>>;

#[derive(Default)]
pub struct Finder {
    /// The type of each handle that is not explained yet, and the position of its first use.
    awaited: HashMap<u64, (&'static str, u64)>,
    /// The handle of each module, by its number.
    modules: HashMap<u32, u64>,
    found: Adoptions,
}

impl Finder {
    /// Takes a handle that no call gave out. Gives false if it is of a type that cannot be found.
    pub fn await_origin(&mut self, (kind, handle): (&'static str, u64), position: u64) -> bool {
        matches!(kind, CONTEXT | FUNCTION)
            && self.awaited.insert(handle, (kind, position)).is_none()
    }

    fn explain(&mut self, handle: u64, origin: Origin) {
        if let Some((_, position)) = self.awaited.remove(&handle) {
            self.found
                .entry(position)
                .or_default()
                .push((handle, origin));
        }
    }

    /// Takes a call that succeeded, and the handle of the kernel that it names.
    pub fn take(
        &mut self,
        call: &Call,
        kernel: u64,
        catalog: &Catalog,
        handles: &mut Handles,
    ) -> Option<()> {
        let number = |argument| call.value(argument).as_ref().and_then(Value::number);
        for role in call.function.roles {
            match *role {
                Role::LoadImage(_, handle) | Role::LoadFile(_, handle) => {
                    _ = self.modules.insert(call.module()?, number(handle)?)
                }
                Role::RetainPrimary(context, device) => {
                    self.explain(number(context)?, Origin::Primary(number(device)? as i32))
                }
                _ => {}
            }
        }
        self.awaited.get(&kernel)?;
        let entry = catalog.kernels.get(&call.kernels().next()?.kernel)?;
        let module = *self.modules.get(&entry.module?)?;
        handles.tie(kernel, module);
        self.explain(
            kernel,
            Origin::Kernel(CString::new(&*entry.name).ok()?, module),
        );
        Some(())
    }

    /// Whether a launch's kernel is still not explained.
    pub fn awaits(&self, kernel: u64) -> bool {
        self.awaited.contains_key(&kernel)
    }

    /// A context that was never retained is the primary one of the first device.
    pub fn finish(mut self) -> Adoptions {
        for (handle, (kind, _)) in self.awaited.clone() {
            self.explain(
                handle,
                if kind == CONTEXT {
                    Origin::Primary(0)
                } else {
                    Origin::Unused
                },
            );
        }
        self.found
    }
}

impl Origin {
    /// Gets the replay's own handle. For a context, that takes a reference.
    pub fn adopt(
        &self,
        recorded: u64,
        driver: &Driver,
        handles: &mut Handles,
    ) -> Result<(), CallError> {
        match self {
            Self::Primary(device) => {
                // SAFETY: the only pointer is the output.
                let own =
                    output(|context| unsafe { driver.cuDevicePrimaryCtxRetain(context, *device) })?;
                handles.set(CONTEXT, recorded, own as u64);
            }
            Self::Kernel(name, module) => {
                let (owner, is_library) = (
                    handles.get("CUmodule", *module).unwrap_or(0),
                    handles.is_library(*module),
                );
                // SAFETY: the driver gave out the owner, and the name is a C string.
                let own = unsafe {
                    match is_library {
                        true => output(|kernel| {
                            driver.cuLibraryGetKernel(kernel, owner as _, name.as_ptr())
                        })? as u64,
                        false => output(|function| {
                            driver.cuModuleGetFunction(function, owner as _, name.as_ptr())
                        })? as u64,
                    }
                };
                handles.set(FUNCTION, recorded, own);
                handles.tie(recorded, *module);
            }
            Self::Unused => {}
        }
        Ok(())
    }
}
