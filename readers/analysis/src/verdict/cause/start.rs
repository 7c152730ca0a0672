//! Explains a program that could not start using CUDA.

use super::explanation::Explanation;
use crate::summary::failure::{Failure, Purpose};
use crate::verdict::next::Next;
use crate::verdict::trouble::Witness;

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

fn version(number: u64) -> String {
    format!("CUDA {}.{}", number / 1000, number % 1000 / 10)
}

fn with_next(cause: String) -> Explanation {
    Explanation::new(cause).then(Next::shell(
        "see this machine's GPUs and driver",
        "nvidia-smi",
    ))
}

/// Says so if the runtime needs a driver of a later major version. Minor versions are compatible.
fn version_gap(witness: Witness) -> Option<String> {
    let course = &witness.summary.course;
    let (has, wants) = (
        course.driver_version.filter(|has| *has > 0)?,
        course.wanted_version?,
    );
    (wants / 1000 > has / 1000).then(|| {
        let (has, wants) = (version(has), version(wants));
        format!("The program was built for {wants} or later, and the driver supports only {has}. Upgrade the driver, or install a build for that version.")
    })
}

/// A runtime that finds the driver too old gives up before `cuInit`, and no call fails.
pub fn driver_too_old(witness: Witness) -> Option<Explanation> {
    let gap = version_gap(witness).filter(|_| !witness.summary.course.has_started)?;
    let evidence = "It looked up functions of the newer version, called cuDriverGetVersion, and never called cuInit.";
    Some(Explanation {
        evidence: vec![evidence.to_owned()],
        ..with_next(gap)
    })
}

pub fn explain(witness: Witness, failure: &Failure) -> Option<Explanation> {
    let meta = &witness.process.meta;
    if let Some(problem) = &meta.driver.problem {
        return Some(with_next(format!(
            "There was no driver to call: {problem}."
        )));
    }
    let driver = meta
        .driver
        .path
        .as_ref()
        .map_or("The driver".to_owned(), |path| format!("The driver {path}"));
    let visible = meta.environment.get(VISIBLE);
    let status = failure
        .call
        .status_name
        .as_deref()?
        .strip_prefix("CUDA_ERROR_");
    let cause = match (status.unwrap_or_default(), visible.map(String::as_str)) {
        ("STUB_LIBRARY", _) => format!(
            "{driver} is the toolkit's stub library, which is only for linking. Take its folder off LD_LIBRARY_PATH."
        ),
        ("NO_DEVICE", Some(value @ ("" | "-1"))) => format!("{VISIBLE} is \"{value}\", which hides every device."),
        ("NO_DEVICE" | "INVALID_DEVICE", Some(value)) if failure.purpose == Purpose::Start => {
            format!("The driver found no device that it could use. {VISIBLE} is \"{value}\": it must name GPUs that this machine has, each once.")
        }
        ("NO_DEVICE", _) if meta.redacted || meta.from_log => {
            format!("The driver found no device. The trace does not hold {VISIBLE}, so that may have hidden them all, or there was no GPU.")
        }
        ("NO_DEVICE", _) => "The driver found no device: the machine has no GPU, or this container or job was given none.".to_owned(),
        ("INVALID_DEVICE", _) if !meta.devices.is_empty() => {
            let because = visible.map(|value| format!(", with {VISIBLE} \"{value}\""));
            let count = cuda_api::text::counted(meta.devices.len() as u64, "device");
            format!("The call names a device that does not exist. The process sees {count}{}.", because.unwrap_or_default())
        }
        ("SYSTEM_DRIVER_MISMATCH", _) => format!(
            "{driver} is of another version than the kernel module that is loaded, as after an upgrade without a reboot."
        ),
        ("COMPAT_NOT_SUPPORTED_ON_DEVICE", _) => format!(
            "{driver} is a forward-compatibility library, which this GPU does not support. Take its folder off LD_LIBRARY_PATH."
        ),
        ("SYSTEM_NOT_READY", _) => "The machine is not ready for CUDA work, as when NVIDIA's fabric manager is not running.".to_owned(),
        ("CALL_REQUIRES_NEWER_DRIVER" | "INSUFFICIENT_DRIVER" | "", _) if failure.call.status.is_some_and(|status| (35..=36).contains(&status.0)) => {
            let has = witness.summary.course.driver_version.map(|has| format!(" It supports {}.", version(has)));
            version_gap(witness).unwrap_or(format!("{driver} is older than the program's CUDA runtime needs.{}", has.unwrap_or_default()))
        }
        _ if failure.purpose == Purpose::Start => version_gap(witness)?,
        _ => return None,
    };
    Some(with_next(cause))
}
