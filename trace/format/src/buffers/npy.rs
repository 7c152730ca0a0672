//! Writes numbers as a one-dimensional array in NumPy's `.npy` format, version 1.0.

use crate::buffers::numbers::{Type, from_bf16};
use std::borrow::Cow;

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const DATA_ALIGNMENT: usize = 64;

/// What comes before `count` numbers. NumPy has no `bf16`, so that is widened to `f32`.
pub fn header(of: Type, count: u64) -> Vec<u8> {
    let stored = if of == Type::Bf16 { Type::F32 } else { of };
    let (kind, size) = (&stored.to_string()[..1], stored.size());
    let order = if size == 1 { '|' } else { '<' };
    let text = format!(
        "{{'descr': '{order}{kind}{size}', 'fortran_order': False, 'shape': ({count},), }}"
    );
    let start = MAGIC.len() + 2;
    let length = (start + text.len() + 1).next_multiple_of(DATA_ALIGNMENT) - start;
    let padded = format!("{text:width$}\n", width = length - 1);
    [MAGIC, &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}

/// The bytes that stand in the file for some whole numbers.
pub fn data(of: Type, bytes: &[u8]) -> Cow<'_, [u8]> {
    let widened = |half: &[u8; 2]| from_bf16(*half).to_le_bytes();
    match of {
        Type::Bf16 => bytes.as_chunks().0.iter().flat_map(widened).collect(),
        _ => Cow::Borrowed(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_starts_as_numpy_save_starts_it() {
        let text = "{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }";
        let expected = [
            b"\x93NUMPY\x01\x00v\x00",
            format!("{text:117}\n").as_bytes(),
        ]
        .concat();
        assert_eq!(header(Type::F32, 3), expected);
        assert_eq!(header(Type::Bf16, 3), expected);
        assert_eq!(*data(Type::Bf16, &[0xc0, 0xbf]), (-1.5f32).to_le_bytes());
        assert!(String::from_utf8_lossy(&header(Type::I8, 0)).contains("'|i1'"));
    }
}
