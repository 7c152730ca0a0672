//! Explains a module that the driver could not use, or a name that it did not find in one.

use super::explanation::{Explanation, listed};
use super::{names, ptx};
use crate::machine;
use crate::summary::failure::{Failure, Purpose};
use crate::verdict::next::Next;
use crate::verdict::trouble::Witness;
use cuda_image::{Member, MemberKind};
use cuda_types::CUresult;
use std::collections::BTreeSet;
use trace_format::meta::{Device, Meta};

/// Such as `The device is NVIDIA H200 (compute capability 9.0, sm_90).`
fn devices(meta: &Meta) -> String {
    let describe = |device: &Device| {
        let (name, capability) = (&device.name, &device.compute_capability);
        Some(format!(
            "{name} (compute capability {capability}, sm_{})",
            machine::number(device)?
        ))
    };
    let kinds: BTreeSet<_> = meta.devices.iter().filter_map(describe).collect();
    match &Vec::from_iter(kinds)[..] {
        [] => "The trace does not give the device's compute capability.".to_owned(),
        [one] => format!("The device is {one}."),
        several => format!("The devices are {}.", listed(several)),
    }
}

fn targets(members: &[Member], kind: MemberKind) -> Vec<String> {
    let of_kind = members.iter().filter(|member| member.kind == kind);
    let targets: BTreeSet<_> = (of_kind.filter_map(machine::target))
        .map(|target| (target.number, target.to_string()))
        .collect();
    targets.into_iter().map(|(_, name)| name).collect()
}

fn no_image(module: &str, members: &[Member], meta: &Meta) -> Explanation {
    let (built, ptx) = (
        targets(members, MemberKind::Elf),
        targets(members, MemberKind::Ptx),
    );
    let has = match (&built[..], &ptx[..]) {
        ([], []) => "no machine code and no PTX".to_owned(),
        (built, []) => format!("code for {}, and no PTX", listed(built)),
        ([], ptx) => format!("only PTX, for {}", listed(ptx)),
        (built, ptx) => format!("code for {}, and PTX for {}", listed(built), listed(ptx)),
    };
    let mut cause = format!("{module} has {has}. {}", devices(meta));
    let variables = ["CUDA_DISABLE_PTX_JIT", "CUDA_FORCE_PTX_JIT"].into_iter();
    for name in variables.filter(|name| meta.environment.get(*name).is_some_and(|set| set != "0")) {
        cause += &format!(" {name} is set.");
    }
    let unserved = machine::capability(&meta.devices).filter(|device| {
        !members
            .iter()
            .any(|member| machine::runs_on(member, *device))
    });
    let advice = unserved.map(|device| {
        let (major, minor) = (device / 10, device % 10);
        format!("Install a build for this GPU, or compile with -arch=sm_{device} (for PyTorch, TORCH_CUDA_ARCH_LIST={major}.{minor}).")
    });
    Explanation {
        evidence: Vec::from_iter(advice),
        ..Explanation::new(cause)
    }
    .then(Next::read(
        "write out the module's code",
        "extract",
        &["--out", "modules"],
    ))
}

pub fn explain(witness: Witness, failure: &Failure) -> Option<Explanation> {
    let (call, process) = (&failure.call, witness.process);
    let has_no_image = call.returned(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU);
    let is_not_found =
        call.returned(CUresult::CUDA_ERROR_NOT_FOUND) && failure.purpose == Purpose::Find;
    let is_bad_ptx = call.returned(CUresult::CUDA_ERROR_INVALID_PTX)
        || call.returned(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    let is_bad_image = call.returned(CUresult::CUDA_ERROR_INVALID_IMAGE)
        || call.returned(CUresult::CUDA_ERROR_INVALID_SOURCE);
    let is_unready = call.returned(CUresult::CUDA_ERROR_INVALID_CONTEXT)
        || call.returned(CUresult::CUDA_ERROR_NOT_INITIALIZED);
    // Other drivers than NVIDIA's refuse code with other errors.
    let is_refused = failure.purpose == Purpose::Load && !is_unready;
    (has_no_image || is_not_found || is_bad_ptx || is_bad_image || is_refused).then_some(())?;

    let (number, device) = (
        failure.code.module,
        machine::capability(&process.meta.devices),
    );
    let module = number.map_or("The module".to_owned(), |number| format!("Module {number}"));
    let image = number.and_then(|number| machine::image(process, number));
    let members = image
        .as_deref()
        .map(|image| machine::preferred(image, device));
    let members = members.unwrap_or_default();
    let is_only_ptx = members.iter().all(|member| member.kind == MemberKind::Ptx);
    let none_runs = !members.is_empty()
        && device.is_some_and(|device| !members.iter().any(|one| machine::runs_on(one, device)));
    let problem = number.and_then(|number| process.catalog.modules.get(&number)?.problem.as_ref());

    // With lazy loading, a module that cannot be used may show only when a kernel is asked for.
    if !members.is_empty() && (has_no_image || (none_runs && !is_only_ptx && !is_bad_ptx)) {
        return Some(no_image(&module, &members, &process.meta));
    }
    let may_be_its_ptx = is_bad_ptx || is_only_ptx;
    let in_ptx = || ptx::explain(process, number?, image.as_deref()?, &members, call);
    if let Some(found) = may_be_its_ptx.then(in_ptx).flatten() {
        return Some(found);
    }
    if is_not_found {
        return Some(names::explain(
            &module,
            failure.code.symbol.as_deref()?,
            &members,
        ));
    }
    let devices = devices(&process.meta);
    let version = crate::labels::driver_version(&process.meta.driver);
    let version = version.map_or(String::new(), |version| {
        format!(" The driver is for {version}.")
    });
    let lacks = match image {
        Some(_) => "cutape finds no error in it.",
        None => "The trace does not hold its code.",
    };
    Some(Explanation::new(match problem {
        Some(problem) => format!("{module} could not be read whole: {problem}."),
        None if has_no_image => {
            format!("{module} has no code that the device can run. {lacks} {devices}")
        }
        None if call.returned(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) => {
            format!("{module} has PTX from a newer toolkit than the driver can compile.{version}")
        }
        None if is_bad_ptx => format!(
            "{module} has PTX that the driver could not compile. {lacks} {devices}{version}"
        ),
        None if is_bad_image => {
            format!("{module} is not an image that the driver can read. {devices}{version}")
        }
        None => return None,
    }))
}
