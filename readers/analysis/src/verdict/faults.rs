//! Words a GPU fault, and launches that gave other results on a second driver.

use super::next::Next;
use super::trouble::{Kind, Trouble, Weight, Witness};
use crate::fault::Fault;
use crate::suspects::Suspects;

/// What a kernel did to get this error. Reads on from its name.
fn deed(status: &str) -> Option<&'static str> {
    Some(match status.strip_prefix("CUDA_ERROR_")? {
        "ILLEGAL_ADDRESS" => "read or wrote an address that is not mapped",
        "MISALIGNED_ADDRESS" => "read or wrote at an address that is not aligned to the access",
        "ASSERT" => "failed an assertion, whose text the driver prints on the program's stderr",
        "ILLEGAL_INSTRUCTION" => "ran an illegal instruction",
        "INVALID_PC" => "jumped to an address that holds no code",
        "INVALID_ADDRESS_SPACE" => "used an address in the wrong address space",
        "HARDWARE_STACK_ERROR" => "overran or corrupted its stack",
        "LAUNCH_TIMEOUT" => "ran longer than the GPU's watchdog allows",
        "TENSOR_MEMORY_LEAK" => "ended without freeing its tensor memory",
        "LAUNCH_FAILED" => {
            "raised an exception, such as a trap, a failed assertion or a bad access to shared memory"
        }
        _ => return None,
    })
}

fn is_of_the_hardware(status: &str) -> bool {
    status.ends_with("_UNCORRECTABLE") || status == "CUDA_ERROR_CONTAINED"
}

/// Whether progress marks leave a single launch.
fn is_the_one(all: &Suspects) -> bool {
    let is_all = all.sampled_ns.is_some() && all.unnamed_suspects == 0 && !all.incomplete;
    is_all && matches!(&all.suspects[..], [only] if only.launches == 1)
}

fn next_step(all: &Suspects) -> Next {
    match is_the_one(all) {
        true => look_for_pointers(),
        false => Next::record(
            "find the launch and who made it",
            &["--sync", "--backtrace", "Launch"],
        ),
    }
}

fn look_for_pointers() -> Next {
    Next::read(
        "look for freed or stray pointers among its arguments",
        "check",
        &[],
    )
}

fn cause(fault: &Fault, deed: &str) -> String {
    let reporter = &fault.call.function;
    let known = match fault.pinned {
        true => &fault.culprits,
        false => &fault.suspects,
    };
    let is_all = known.unnamed_suspects == 0 && (fault.pinned || !known.incomplete);
    match (&known.suspects[..], fault.pinned) {
        ([only], true) if is_all => format!(
            "{} {deed}. The run waited after each launch, so this is the one.",
            only.demangled
        ),
        (_, true) => {
            format!(
                "A kernel of this launch {deed}. The run waited after each launch, so this is the one."
            )
        }
        ([only], false) if is_the_one(known) && known.may_be_a_copy => format!(
            "{}, or a copy or memset next to it, {deed}. {reporter} only reported that: by the progress marks, no other launch was running.",
            only.demangled
        ),
        ([only], false) if is_the_one(known) => format!(
            "{} {deed}. {reporter} only reported that: by the progress marks, no other launch was running.",
            only.demangled
        ),
        _ if known.sampled_ns.is_some() && !known.is_empty() => format!(
            "A kernel {deed}. {reporter} only reported that: by the progress marks, the suspects are the launches that may have been running."
        ),
        ([only], false) if is_all => format!(
            "A kernel {deed}. {reporter} only reported that: {} is the only kernel that was launched since the last clean wait.",
            only.demangled
        ),
        _ if known.is_empty() => format!(
            "Work on the GPU {deed}. {reporter} only reported that, and the trace shows no launch since the last clean wait."
        ),
        _ => format!(
            "A kernel {deed}. {reporter} only reported that: kernels run asynchronously, so it may be any that was launched since the last clean wait."
        ),
    }
}

pub fn of(witness: Witness<'_>) -> Option<Trouble<'_>> {
    let fault = witness.summary.fault.as_ref()?;
    let status = &fault.status;
    let (title, cause, next) = match deed(status) {
        None if !is_of_the_hardware(status) => (
            format!("Waiting for this launch gave {status}"),
            "The run waited after each launch, and this wait failed. The trace does not show why.".to_owned(),
            Next::read("see the calls that led up to it", "show", &[]),
        ),
        None => (
            format!("The GPU reported {status}"),
            "This error comes from the hardware, or from an access over a link between GPUs. The kernels that were running need not be at fault.".to_owned(),
            Next::shell("see the GPU's error counts", "nvidia-smi -q"),
        ),
        Some(deed) if fault.pinned => (
            format!("This launch crashed with {status}"),
            cause(fault, deed),
            look_for_pointers(),
        ),
        Some(deed) => (
            format!("A kernel crashed with {status}"),
            cause(fault, deed),
            next_step(&fault.suspects),
        ),
    };
    Some(Trouble {
        status: Some(status),
        suspects: Some(match fault.pinned {
            true => &fault.culprits,
            false => &fault.suspects,
        }),
        next: Some(next),
        ..Trouble::new(Kind::GpuFault, Weight::Fatal, title, cause).shown_by(&fault.call)
    })
}

/// What `--side-by-side` found, over all processes.
pub fn other_results<'a>(witnesses: &[Witness<'a>]) -> Option<Trouble<'a>> {
    let each = || (witnesses.iter()).filter_map(|one| one.summary.side_by_side.as_ref());
    let total = crate::summary::SideBySide {
        compared: each().map(|one| one.compared).sum(),
        differed: each().map(|one| one.differed).sum(),
        first: None,
    };
    (total.differed > 0).then_some(())?;
    let first = each().filter_map(|one| one.first.as_ref());
    let trouble = |cause: &str| {
        Trouble::new(
            Kind::FailedCall,
            Weight::Harmful,
            total.to_string(),
            cause.to_owned(),
        )
    };
    Some(match first.min_by_key(|call| call.wall_ns) {
        Some(call) => trouble("This is the first launch that differs.").shown_by(call),
        None => trouble("Their calls are not in the trace."),
    })
}
