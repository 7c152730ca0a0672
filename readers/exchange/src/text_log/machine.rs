//! Picks the driver's version and its devices out of the answers in a log.

use crate::text_log::encode::Encoded;
use crate::text_log::limits::DEVICES;
use cuda_api::{Function, id};
use cuda_types::CUdevice_attribute;
use std::collections::BTreeMap;
use trace_format::meta::{Device, Meta};

#[derive(Default)]
pub struct Machine {
    version: Option<i32>,
    /// By ordinal: the name, and the major and minor compute capability.
    devices: BTreeMap<u32, (Option<String>, [Option<u32>; 2])>,
}

impl Machine {
    /// Takes in a call that succeeded.
    pub fn follow(&mut self, function: &Function, call: &mut Encoded) -> Option<()> {
        const CAPABILITY: [CUdevice_attribute; 2] = [
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        ];
        let word = |call: &mut Encoded, index| Some(call.argument(index, false)? as u32);
        let device = |call: &mut Encoded| word(call, 2).filter(|device| *device < DEVICES);
        match function.id {
            id::cuDriverGetVersion => self.version = Some(call.integer_output(0)? as i32),
            id::cuDeviceGetName => self.devices.entry(device(call)?).or_default().0 = call.text(0),
            id::cuDeviceGetAttribute => {
                let asked = word(call, 1)?;
                let part = CAPABILITY.iter().position(|part| part.0 == asked)?;
                self.devices.entry(device(call)?).or_default().1[part] = call.integer_output(0);
            }
            _ => {}
        }
        Some(())
    }

    pub fn describe(self, meta: &mut Meta) {
        let device = |(name, capability): (Option<String>, [Option<u32>; 2])| {
            Some(Device {
                name: name?,
                compute_capability: match capability {
                    [Some(major), Some(minor)] => format!("{major}.{minor}"),
                    _ => "?".to_owned(),
                },
            })
        };
        meta.driver.version = self.version;
        meta.devices = self.devices.into_values().filter_map(device).collect();
    }
}
