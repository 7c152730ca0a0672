//! `--compute-capability`: tells the program the numbers that the user chose.

use crate::hooks::shared::Shared;
use crate::os::memory;
use crate::record::hook::{Hook, Interest, Visit};
use cuda_api::{Argument, Function, Role};
use cuda_types::CUdevice_attribute as Attribute;
use trace_options::value::Capability;

struct Override(Capability);

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    shared.options.compute_capability.map(Override)
}

impl Hook for Override {
    fn interest(&self, function: &Function) -> Option<Interest> {
        let tells = |role| {
            matches!(
                role,
                &Role::DeviceAttribute(..) | &Role::ComputeCapability(..)
            )
        };
        function
            .roles
            .iter()
            .any(tells)
            .then_some(Interest::Returns)
    }

    fn returned(&self, visit: &mut Visit, status: u32) {
        let (open, Capability { major, minor }) = (&*visit.open, self.0);
        let tell = |output: Argument, chosen: Option<u16>| {
            if let (0, Some(number)) = (status, chosen) {
                // SAFETY: the driver has just written an `int` there.
                unsafe { memory::replace(open.word(output), i32::from(number)) };
            }
        };
        for role in open.function.roles {
            match *role {
                Role::DeviceAttribute(value, which) => match Attribute(open.word(which) as u32) {
                    Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => {
                        tell(value, Some(major))
                    }
                    Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => tell(value, minor),
                    _ => {}
                },
                Role::ComputeCapability(first, second) => {
                    tell(first, Some(major));
                    tell(second, minor);
                }
                _ => {}
            }
        }
    }
}
