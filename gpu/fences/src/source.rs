//! Picks the PTX of a capsule's kernel out of its module.

use crate::Error;
use cuda_image::{Member, MemberKind};
use trace_format::capsule::Capsule;

/// The newest PTX that has the kernel and suits the GPU on which it was recorded.
pub fn ptx_of(capsule: &Capsule) -> Result<String, Error> {
    let launch = capsule.launch();
    ptx_in(&capsule.code()?, &launch.kernel, launch.device.capability)
}

fn ptx_in(image: &[u8], name: &str, [major, minor]: [u32; 2]) -> Result<String, Error> {
    let device = major.saturating_mul(10).saturating_add(minor);
    let target = |member: &Member| -> u32 {
        let name = member.architecture.as_deref().unwrap_or_default();
        name.trim_matches(|c: char| !c.is_ascii_digit())
            .parse()
            .unwrap_or(0)
    };
    let mut members = cuda_image::members(image).members;
    members.retain(|member| member.kind == MemberKind::Ptx);
    members.sort_by_key(|member| (target(member) > device, target(member).abs_diff(device)));
    for member in members {
        let text = member.contents()?;
        let kernels = ptx_parser::kernel_signatures(&text);
        if kernels.iter().any(|kernel| kernel.name == name) {
            return Ok(ptx_parser::decode(&text).into_owned());
        }
    }
    Err(Error::NoPtx {
        holds: replay::architectures(image).join(", "),
        device,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cubin_gets_told_how_to_build_with_ptx() {
        let cubin = include_bytes!("../../replay/tests/variables_sm_90.cubin");
        let message = ptx_in(cubin, "k", [9, 0]).unwrap_err().to_string();
        assert!(
            message.contains("-gencode arch=compute_90,code=compute_90"),
            "{message}"
        );
    }
}
