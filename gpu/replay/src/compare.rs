//! Measures how the bytes that a replay left differ from the recorded ones.

use trace_format::buffers::numbers::{Number, Type};

/// A number passes if `|found - recorded| <= absolute + relative * |recorded|`.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    /// The type of the numbers.
    pub of: Type,
    /// As NumPy's `rtol`.
    pub relative: f64,
    /// As NumPy's `atol`.
    pub absolute: f64,
}

/// How a buffer differs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    /// The offset of the first byte that differs.
    pub first_offset: u64,
    /// How many bytes do.
    pub bytes: u64,
    /// Given a tolerance, how the numbers do.
    pub errors: Option<Errors>,
}

/// How numbers differ. A NaN equals any NaN, and is infinitely far from all else.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Errors {
    /// The largest `|found - recorded|`.
    pub absolute: f64,
    /// The largest such error divided by `|recorded|`.
    pub relative: f64,
    /// How many numbers are outside the tolerance.
    pub outside: u64,
}

impl Difference {
    /// Whether there was a tolerance, and every number is within it.
    pub fn is_tolerated(&self) -> bool {
        self.errors.is_some_and(|errors| errors.outside == 0)
    }
}

/// Adds a block, which starts `offset` bytes into its buffer, to what is known of that buffer.
pub fn add_block(
    known: &mut Option<Difference>,
    offset: u64,
    (found, recorded): (&[u8], &[u8]),
    tolerance: Option<Tolerance>,
) {
    let differing = || {
        found
            .iter()
            .zip(recorded)
            .map(|(found, recorded)| found != recorded)
    };
    let Some(first) = differing().position(|differs| differs) else {
        return;
    };
    let difference = known.get_or_insert(Difference {
        first_offset: offset + first as u64,
        bytes: 0,
        errors: None,
    });
    difference.bytes += differing().filter(|&differs| differs).count() as u64;
    let Some(tolerance) = tolerance else {
        return;
    };
    let errors = difference.errors.get_or_insert_default();
    let size = tolerance.of.size();
    let pairs = found.chunks(size).zip(recorded.chunks(size));
    for (found, recorded) in pairs.filter(|(found, recorded)| found != recorded) {
        let number = |bytes| tolerance.of.numbers(bytes).next();
        // Bytes at the end that make no whole number cannot be close.
        let pair = number(found).zip(number(recorded));
        let (error, scale) = pair.map_or((f64::INFINITY, 0.0), distance);
        errors.absolute = errors.absolute.max(error);
        errors.relative = errors.relative.max(error / scale);
        errors.outside += u64::from(error > tolerance.absolute + tolerance.relative * scale);
    }
}

/// The error, and the finite magnitude that it is relative to.
fn distance(pair: (Number, Number)) -> (f64, f64) {
    let (found, recorded) = match pair {
        (Number::Integer(found), Number::Integer(recorded)) => {
            return (found.abs_diff(recorded) as f64, recorded.abs() as f64);
        }
        (Number::Single(found), Number::Single(recorded)) => (found.into(), recorded.into()),
        (Number::Double(found), Number::Double(recorded)) => (found, recorded),
        _ => unreachable!("both were read as one type"),
    };
    match (found - recorded).abs() {
        error if error.is_finite() => (error, recorded.abs()),
        _ if found.is_nan() && recorded.is_nan() => (0.0, 0.0),
        _ => (f64::INFINITY, 0.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn errors(of: Type, found: &[u8], recorded: &[u8]) -> (f64, f64, u64) {
        let tolerance = Tolerance {
            of,
            relative: 0.25,
            absolute: 0.5,
        };
        let mut difference = None;
        add_block(&mut difference, 0, (found, recorded), Some(tolerance));
        let errors = difference.unwrap().errors.unwrap();
        (errors.absolute, errors.relative, errors.outside)
    }

    #[test]
    fn blocks_add_up() {
        let mut difference = None;
        add_block(&mut difference, 0, (b"same", b"same"), None);
        assert_eq!(difference, None);
        add_block(&mut difference, 4, (b"abcd", b"aXcX"), None);
        add_block(&mut difference, 8, (b"e", b"X"), None);
        assert_eq!(difference.map(|d| (d.first_offset, d.bytes)), Some((5, 3)));
    }

    #[test]
    fn errors_follow_numpy_isclose_with_equal_nan() {
        let single = |found: f32, recorded: f32| {
            errors(Type::F32, &found.to_le_bytes(), &recorded.to_le_bytes())
        };
        let far = (f64::INFINITY, f64::INFINITY, 1);
        assert_eq!(single(5.5, 4.0), (1.5, 0.375, 0));
        assert_eq!(single(2.0, 4.0), (2.0, 0.5, 1));
        assert_eq!(single(-0.0, 0.0), (0.0, 0.0, 0));
        assert_eq!(single(f32::NAN, -f32::NAN), (0.0, 0.0, 0));
        assert_eq!(single(f32::NAN, 1.0), far);
        assert_eq!(single(1.0, f32::INFINITY), far);
        assert_eq!(errors(Type::U16, &[1, 1, 1], &[1, 1, 2]), far);
        let (top, below) = (u64::MAX.to_le_bytes(), (u64::MAX - 1).to_le_bytes());
        assert_eq!(errors(Type::U64, &below, &top).0, 1.0);
    }
}
