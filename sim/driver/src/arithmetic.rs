//! Acts out the test kernels that compute: each takes an output, an input, a size and an operation.

use crate::entry_point::Status;
use crate::scan::{load, number, store};

/// What a GPU's arithmetic gives for every NaN.
const NAN: u32 = 0x7fff_ffff;

pub fn run(arguments: &[Vec<u8>]) -> Status {
    let given = arguments.concat();
    let [output, input, size, operation] =
        [(0, 8), (8, 8), (16, 4), (20, 4)].map(|(at, size)| number(&given, at, size));
    let mut bytes = load(input, size)?;
    let on_each: Option<fn(f32) -> f32> = match operation as u8 {
        b'l' => Some(f32::ln),
        b's' => Some(|x| x * x),
        b'z' => Some(|x| x * 0.0),
        b'c' => Some(|x| if x.is_nan() { 0.0 } else { x }),
        _ => None,
    };
    for (word, compute) in bytes
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(on_each.iter().cycle())
    {
        let result = compute(f32::from_le_bytes(*word));
        *word = if result.is_nan() {
            NAN
        } else {
            result.to_bits()
        }
        .to_le_bytes();
    }
    match operation as u8 {
        // A copy that goes wrong in some runs, though its arguments are the same.
        b'f' if std::env::var_os("FLIP_A_BIT").is_some() => bytes[size / 2] ^= 1,
        // A race, which goes another way in each process.
        b'r' => bytes[..4].copy_from_slice(&std::process::id().to_le_bytes()),
        b'n' => bytes[size - 2..].copy_from_slice(&(NAN >> 16).to_le_bytes()[..2]),
        _ => {}
    }
    store(output, &bytes)
}
