//! Tells from results which floating-point flags their computation raised. A GPU keeps none.

// As in the processor's status register.
/// Overflow, an invalid operation or a division by zero, or else such a number among the inputs.
pub const NOT_FINITE: u32 = 0x08;
const UNDERFLOW: u32 = 0x10;
const INEXACT: u32 = 0x20;

/// The flags that these numbers show. One that uses its last 8 bits counts as rounded.
pub fn flags_of(bytes: &[u8], is_double: bool) -> u32 {
    // Each mask covers one double or two floats, and no sum below carries beyond a sign.
    let (sign, unit, last): (u64, u64, u64) = match is_double {
        true => (1 << 63, 1 << 52, 0xff),
        false => (0x8000_0000_8000_0000, 0x80_0000_0080_0000, 0xff_0000_00ff),
    };
    let exponent = sign - unit;
    let (mut full, mut tiny, mut used) = (0, 0, 0);
    let mut take = |word: u64| {
        full |= (word & exponent) + unit;
        tiny |= ((word & !sign) + !sign) & !((word & exponent) + exponent);
        used |= word;
    };
    let (words, rest) = bytes.as_chunks::<8>();
    words
        .iter()
        .for_each(|word| take(u64::from_le_bytes(*word)));
    take(rest.try_into().map_or(0, u32::from_le_bytes).into());
    let flag = |bits: u64, flags: u32| if bits != 0 { flags } else { 0 };
    flag(full & sign, NOT_FINITE)
        | flag(tiny & sign, UNDERFLOW | INEXACT)
        | flag(used & last, INEXACT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_number_shows_its_flags_in_every_place() {
        for (double, single, expected) in [
            (0.0, -0.0, 0),
            (-1024.5, 3.0, 0),
            (f64::MIN_POSITIVE, -f32::MIN_POSITIVE, 0),
            (f64::MAX, f32::MIN, INEXACT),
            (0.1, 0.1, INEXACT),
            (-1e-310, 1e-40, UNDERFLOW | INEXACT),
            (f64::NEG_INFINITY, f32::INFINITY, NOT_FINITE),
            (f64::NAN, f32::NAN, NOT_FINITE),
        ] {
            for place in 0..3 {
                let (mut doubles, mut singles) = ([-2f64; 3], [-2f32; 3]);
                (doubles[place], singles[place]) = (double, single);
                let doubles = flags_of(doubles.map(f64::to_le_bytes).as_flattened(), true);
                let singles = flags_of(singles.map(f32::to_le_bytes).as_flattened(), false);
                assert_eq!((doubles, singles), (expected, expected), "{double}");
            }
        }
    }
}
