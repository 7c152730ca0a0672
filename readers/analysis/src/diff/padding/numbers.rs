//! Tells the numbers that people pass to kernels from arbitrary bits.

use trace_format::varint::little_endian;

/// Counts, indices and flags lie within this distance of zero.
const SMALL: u32 = 1 << 24;
/// Rates, scales and tolerances.
const USUAL: std::ops::Range<f64> = 1e-13..1e10;
/// The digits of a number that someone typed. Of arbitrary `float`s, 3 in 10,000 have so few.
const TYPED_DIGITS: i32 = 4;

pub fn is_small(bits: u32) -> bool {
    (bits as i32).unsigned_abs() < SMALL
}

pub fn single(bits: u32) -> Option<f32> {
    Some(f32::from_bits(bits)).filter(|value| USUAL.contains(&f64::from(value.abs())))
}

pub fn double(bits: u64) -> Option<f64> {
    Some(f64::from_bits(bits)).filter(|value| USUAL.contains(&value.abs()))
}

fn rounded(value: f64) -> f64 {
    let scale = 10f64.powi(TYPED_DIGITS - 1 - value.abs().log10().floor() as i32);
    (value * scale).round() / scale
}

pub fn is_typed_single(bits: u32) -> bool {
    single(bits).is_some_and(|value| rounded(value.into()) as f32 == value)
}

pub fn is_typed_double(bits: u64) -> bool {
    let decimals = TYPED_DIGITS as usize - 1;
    double(bits).is_some_and(|value| format!("{value:.decimals$e}").parse() == Ok(value))
}

/// The likely readings of the bytes that two runs have from `start` on.
pub fn readings(bytes: [&[u8]; 2], start: usize) -> Vec<[String; 2]> {
    let read = |start: Option<usize>, length: usize, text: fn(u64) -> Option<String>| {
        let [a, b] = bytes.map(|bytes| text(little_endian(bytes.get(start?..start? + length)?)));
        Some([a?, b?]).filter(|[a, b]| a != b)
    };
    let as_double =
        |bits| (bits == 0 || is_typed_double(bits)).then(|| format!("{:?}", f64::from_bits(bits)));
    let as_single = |bits| {
        Some(format!(
            "{:?}",
            single(bits as u32).or((bits == 0).then_some(0.0))?
        ))
    };
    let as_integer = |bits| is_small(bits as u32).then(|| (bits as i32).to_string());
    let own = (read(Some(start), 8, as_double))
        .or_else(|| read(Some(start), 4, as_single))
        .or_else(|| read(Some(start), 4, as_integer));
    // Two `double`s may differ only in their upper halves.
    own.into_iter()
        .chain(read(start.checked_sub(4), 8, as_double))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_numbers_pass_and_arbitrary_bits_seldom_do() {
        for value in [0.001, 10.0, -2.5, 3e-4, 0.999, 1e-8, 1e-12, 65500.0, 1e9] {
            assert!(is_typed_single((value as f32).to_bits()), "{value}");
            assert!(is_typed_double(f64::to_bits(value)), "{value}");
        }
        let mut random = fastrand::Rng::with_seed(1);
        let passed = (0..100_000).filter(|_| is_typed_single(random.u32(..)));
        assert!(passed.count() < 30);
    }
}
