//! Explains the failure of a library's call.

use super::explanation::Explanation;
use crate::summary::failure::Failure;

/// What a library's error means in general, by a part of its name in capitals.
const MEANINGS: &[(&[&str], &str)] = &[
    (
        &["NOT_SUPPORTED"],
        "The library has no way to do this with these types, shapes, alignments or settings.",
    ),
    (
        &[
            "INVALID_VALUE",
            "BAD_PARAM",
            "INVALID_ARGUMENT",
            "INVALIDARGUMENT",
        ],
        "The library refused one of the call's arguments.",
    ),
    (
        &["INVALIDUSAGE"],
        "The call is not allowed here. With NCCL_DEBUG=WARN, NCCL says why.",
    ),
    (
        &["ALLOC_FAILED", "ALLOCATION_FAILED"],
        "The library could not get the memory that it needs.",
    ),
    (
        &["NOT_INITIALIZED"],
        "The library could not start, or was given no valid handle.",
    ),
    (&["ARCH_MISMATCH"], "The library has no code for this GPU."),
    (
        &["EXECUTION_FAILED", "EXEC_FAILED", "UNHANDLEDCUDAERROR"],
        "The library could not run its kernels.",
    ),
    (
        &["SYSTEMERROR", "REMOTEERROR"],
        "A call to the system or the network failed, or another rank has gone. With NCCL_DEBUG=WARN, NCCL says which.",
    ),
];

pub fn explain(failure: &Failure) -> Option<Explanation> {
    let call = failure.library.as_ref()?;
    let status = failure.call.status_name.as_deref()?.to_uppercase();
    let general = MEANINGS
        .iter()
        .find(|(parts, _)| parts.iter().any(|part| status.contains(part)));
    // With another status, the library has not got as far as the arguments.
    let is_refusal = ["INVALID_VALUE", "NOT_SUPPORTED"]
        .iter()
        .any(|part| status.contains(part));
    let cause =
        (call.flaw.as_deref().filter(|_| is_refusal)).or(general.map(|(_, meaning)| *meaning))?;
    let mut explanation = Explanation::new(cause);
    let line = call.operation.as_ref().map(|_| call.line());
    explanation
        .evidence
        .extend(line.filter(|line| !failure.call.lines.iter().any(|own| own.ends_with(line))));
    Some(explanation)
}
