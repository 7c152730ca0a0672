//! The recorded device and a module's recorded code, and which of that code the device can run.

use cuda_image::{Member, MemberKind};
use ptx_parser::Machine;
use ptx_parser::isa::Target;
use trace_format::meta::Device;
use trace_format::read::Process;

/// A compute capability as targets give it, such as 90.
pub fn number(device: &Device) -> Option<u16> {
    let (major, minor) = device.compute_capability.split_once('.')?;
    let [major, minor] = [major, minor].map(|part| part.parse::<u8>().ok().map(u16::from));
    Some(10 * major? + minor?).filter(|number| *number > 0)
}

/// That of the devices, if they all have the same.
pub fn capability(devices: &[Device]) -> Option<u16> {
    let first = number(devices.first()?)?;
    (devices.iter().all(|device| number(device) == Some(first))).then_some(first)
}

/// The bytes of a module, if the trace has them.
pub fn image(process: &Process, number: u32) -> Option<Vec<u8>> {
    let path = process.image_path(process.catalog.modules.get(&number)?)?;
    std::fs::read(Some(path).filter(|path| path.is_file())?).ok()
}

/// What a member was compiled for.
pub fn target(member: &Member) -> Option<Target> {
    Target::parse(member.architecture.as_deref()?)
}

/// A machine of which only the device is known.
pub fn with_device(capability: Option<u16>) -> Machine {
    Machine {
        capability: capability.map(|number| (number / 10, number % 10)),
        driver: None,
    }
}

/// Whether the device can run a cubin, or the driver compile PTX for it.
pub fn runs_on(member: &Member, device: u16) -> bool {
    let machine = with_device(Some(device));
    target(member).is_some_and(|target| match member.kind {
        MemberKind::Elf => machine.runs(target),
        MemberKind::Ptx => machine.compiles_for(target),
        _ => false,
    })
}

/// The members, those that the driver prefers first: that run, that need no compiling, the newest.
pub fn preferred(image: &[u8], device: Option<u16>) -> Vec<Member<'_>> {
    let mut members = cuda_image::members(image).members;
    members.sort_by_key(|member| {
        let runs = device.is_none_or(|device| runs_on(member, device));
        let number = target(member).map_or(0, |target| target.number);
        let distance = number.abs_diff(device.unwrap_or(u16::MAX));
        (!runs, member.kind != MemberKind::Elf, distance)
    });
    members
}
