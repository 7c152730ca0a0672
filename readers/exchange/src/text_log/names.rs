//! Says what the name of a function or a status in a log stands for.

use crate::text_log::{dialect, line};
use cuda_api::library::{self, Returns};
use cuda_api::{FUNCTIONS, Function, Status};
use std::collections::HashMap;
use std::sync::LazyLock;

pub fn function(name: &str) -> Option<&'static Function> {
    static ALL: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
        FUNCTIONS
            .iter()
            .map(|function| (function.name, function))
            .collect()
    });
    ALL.get(dialect::function_name(name)).copied()
}

pub fn status(name: &str) -> Option<Status> {
    static ALL: LazyLock<HashMap<&str, Status>> = LazyLock::new(|| {
        let all = (0..1000).map(Status);
        all.filter_map(|status| Some((status.name()?, status)))
            .collect()
    });
    ALL.get(name)
        .copied()
        .or_else(|| name.parse().ok().map(Status))
}

/// A library's function and what it returned, if a version of the header has that many arguments and that status.
pub fn library_call(
    name: &str,
    arguments: &str,
    result: &str,
) -> Option<(&'static library::Function, Option<Status>)> {
    let versions = cuda_libraries::named(name);
    let count = (!versions.is_empty())
        .then(|| line::items(arguments))??
        .len();
    versions.iter().find_map(|&function| {
        let all = function.signature.parameters;
        let shown = all
            .iter()
            .filter(|one| !matches!(one.shape, cuda_api::schema::Shape::Nothing));
        [all.len(), shown.count()].contains(&count).then_some(())?;
        let status = match function.returns {
            _ if matches!(result, "UNKNOWN" | "(did not return)") => None,
            Returns::Other => Some(Status(0)),
            _ => Some(
                function
                    .status_named(result)
                    .filter(|&status| function.status_name(status) == result)?,
            ),
        };
        Some((function, status))
    })
}

/// Whether a name is a slot of a private table, or starts as NVIDIA's functions do.
pub fn is_of_cuda(function: &str) -> bool {
    function.contains(['{', '['])
        || ["cu", "nv", "nccl"]
            .iter()
            .any(|start| function.starts_with(start))
}

/// Whether a word is written like `CUBLAS_STATUS_SUCCESS`, or like a part of that.
pub fn is_in_capitals(word: &str) -> bool {
    let fits = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
    !word.is_empty() && word.bytes().all(fits)
}

/// Whether a word is written like the runtime's and NCCL's statuses: `cudaSuccess`, `ncclSystemError`.
fn is_in_camel_case(word: &str) -> bool {
    let rest = word.strip_prefix("cuda").or(word.strip_prefix("nccl"));
    rest.is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

/// Whether `function(...) -> result` is a tracer's line, and not source code or a program's output.
pub fn is_traced(function: &str, result: &str) -> bool {
    let is_value =
        result.starts_with(|first: char| first.is_ascii_digit() || "-(\"".contains(first));
    if self::function(function).is_some() || function.contains(['{', '[']) {
        is_value
            || result.starts_with(char::is_uppercase)
            || matches!(result, "unknown" | "true" | "false")
    } else if is_of_cuda(function) {
        is_value || is_in_capitals(result) || is_in_camel_case(result) || result == "unknown"
    } else {
        let is_status = ["_STATUS_", "_SUCCESS", "_ERROR"]
            .iter()
            .any(|part| result.contains(part));
        is_status && !result.starts_with("CUDA_")
    }
}

/// Whether the status of any library names a failure. What may be a success, cut off, does not.
pub fn is_failure(status: &str) -> bool {
    if is_in_camel_case(status) {
        return !"Success".starts_with(&status[4..]) && status != "ncclInProgress";
    }
    let last = status.rsplit_once('_').filter(|_| is_in_capitals(status));
    last.is_some_and(|(_, last)| !"SUCCESS".starts_with(last) && !"STATUS".starts_with(last))
}
