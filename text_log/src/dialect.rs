//! Where ZLUDA's tracers write something in another way than cutape does.

use crate::line::{hex_bytes, inside};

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

/// The bytes of a UUID, a LUID or an opaque handle, in the order in which they lie in memory.
pub fn bytes(text: &str) -> Option<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("0x") {
        return Some(hex_bytes(digits)?.into_iter().rev().collect());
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
