//! What a given GPU and driver can load.

use crate::isa::{Target, Version};

/// A GPU and its driver. What is unknown limits nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    /// The compute capability, such as `(9, 0)`.
    pub capability: Option<(u16, u16)>,
    /// The driver's CUDA version, such as 12040.
    pub driver: Option<u32>,
}

impl Machine {
    /// The newest PTX that the driver compiles.
    pub fn newest_ptx(self) -> Option<Version> {
        let driver = self.driver?;
        let minor = (driver % 1000 / 10) as u16;
        Some(match driver / 1000 {
            8 => Version(5, 0),
            9 => Version(6, minor),
            10 => Version(6, 3 + minor),
            11 => Version(7, minor),
            // CUDA 12.6 brought no new PTX.
            12 => Version(8, minor - u16::from(minor >= 6)),
            13 => Version(9, minor),
            _ => return None,
        })
    }

    /// Whether the driver can compile PTX for this target to run on the device.
    pub fn compiles_for(self, target: Target) -> bool {
        match target.suffix {
            None => self.number().is_none_or(|own| own >= target.number),
            Some(_) => self.runs(target),
        }
    }

    /// Whether the device runs a cubin for this target.
    pub fn runs(self, target: Target) -> bool {
        self.number().is_none_or(|own| {
            let own = Target::renumbered(own);
            match (target.suffix, Target::renumbered(target.number)) {
                (Some('a'), number) => own == number,
                (_, number) => own / 10 == number / 10 && own >= number,
            }
        })
    }

    fn number(self) -> Option<u16> {
        let (major, minor) = self.capability?;
        major.checked_mul(10)?.checked_add(minor)
    }

    /// Why the device cannot take this `.target`.
    pub(crate) fn target_fault(self, target: Target) -> Option<String> {
        let (major, minor) = self.capability.filter(|_| !self.compiles_for(target))?;
        Some(format!(
            "`{target}` does not run on this device, whose compute capability is {major}.{minor}"
        ))
    }

    /// Why the driver cannot take this `.version`.
    pub(crate) fn version_fault(self, version: Version) -> Option<String> {
        let newest = self.newest_ptx().filter(|&newest| newest < version)?;
        let (major, minor) = (self.driver? / 1000, self.driver? % 1000 / 10);
        Some(format!(
            "PTX {version} is too new for this driver: CUDA {major}.{minor} takes up to {newest}"
        ))
    }
}
