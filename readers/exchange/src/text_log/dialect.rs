//! Where ZLUDA's tracers write something in another way than cutape does.

use crate::text_log::dump_folder;
use crate::text_log::line::{hex_bytes, inside, integer};

/// The tracers' names for the private table through which runtimes up to 11 load modules.
const RUNTIME_TABLE: [&str; 3] = [
    "{CUDART_INTERFACE}",
    "{6BD5FB6C-5BF4-E74A-8987-D93912FD9DF9}",
    "{6cfbd56b-f45b-4ae7-8987-d93912fd9df9}",
];

/// Our name for a function.
pub fn function_name(given: &str) -> &str {
    let slot = (given.split_once("::")).filter(|(table, _)| RUNTIME_TABLE.contains(table));
    match slot.map(|(_, slot)| slot) {
        Some("1" | "get_module_from_cubin") => "6bd5fb6c[1]",
        Some("6" | "get_module_from_cubin_ext1") => "6bd5fb6c[6]",
        Some("8" | "get_module_from_cubin_ext2") => "6bd5fb6c[8]",
        _ => given,
    }
}

/// Today's name for a constant that CUDA 12 renamed. `zluda_dump` began with CUDA 11's.
pub fn renamed(old: &str) -> String {
    let starts = ["CU_STREAM_ATTRIBUTE_", "CU_KERNEL_NODE_ATTRIBUTE_"];
    match starts.iter().find_map(|start| old.strip_prefix(start)) {
        Some(rest) => format!("CU_LAUNCH_ATTRIBUTE_{rest}"),
        None => format!("{old}_V1"),
    }
}

/// The bytes of a UUID, a LUID, a tensor map or an opaque handle, in the order in which they lie in memory.
pub fn bytes(text: &str) -> Option<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("0x") {
        return Some(hex_bytes(digits)?.into_iter().rev().collect());
    }
    if let Some(words) =
        (text.strip_prefix("{ opaque: [")).and_then(|rest| rest.strip_suffix("] }"))
    {
        let words = words
            .split(", ")
            .map(|word| Some(integer(word)?.to_le_bytes()));
        return Some(words.collect::<Option<Vec<_>>>()?.concat());
    }
    let mut bytes = hex_bytes(text)?;
    let numbers: &[_] = match (inside(text, '{', '}'), bytes.len()) {
        (Some(_), 8) => &[0..4, 4..8],
        // Only the releases of `zluda_dump` that use small letters write a UUID as Windows does.
        (Some(digits), 16) if digits.contains(char::is_lowercase) => &[0..4, 4..6, 6..8],
        _ => &[],
    };
    for number in numbers {
        bytes[number.clone()].reverse();
    }
    Some(bytes)
}

/// Splits a launch attribute, `NAME = value`.
pub fn attribute(text: &str) -> Option<(&str, &str)> {
    (text.split_once(" = ")).filter(|(name, _)| name.starts_with("CU_") && !name.contains(' '))
}

/// A function that the driver lacks is logged with no status, though the program is given one.
pub fn status<'a>(given: &'a str, remarks: &[String]) -> &'a str {
    let is_missing = |remark: &String| remark.starts_with("No function ");
    match given {
        "UNKNOWN" if remarks.iter().any(is_missing) => "CUDA_ERROR_UNKNOWN",
        _ => given,
    }
}

/// The number that a load's remarks give its module.
pub fn module_number(remarks: &[String]) -> Option<u32> {
    remarks.iter().find_map(|remark| {
        let file = (remark.strip_prefix("Saved module to ")).or(remark.strip_prefix("dumped as "));
        let own = || {
            remark
                .strip_prefix("module ")?
                .split_once(": ")?
                .0
                .parse()
                .ok()
        };
        file.and_then(dump_folder::module_number).or_else(own)
    })
}

/// The kind of an image, from the files that its load was saved to. Only a fatbin's are numbered twice.
pub fn module_kind(remarks: &[String]) -> Option<&'static str> {
    let mut files =
        (remarks.iter()).filter_map(|line| line.strip_prefix("Saved module to module_"));
    match files.next()?.split_once('.')? {
        (numbers, _) if numbers.contains('_') => Some("fatbin"),
        (_, "ptx") => Some("ptx"),
        (_, "elf") => Some("cubin"),
        _ => None,
    }
}
