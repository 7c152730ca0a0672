//! Reads bytes as numbers of a chosen type.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::LazyLock;

/// The type of a buffer's numbers. All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Type {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

/// One number, exactly.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Number {
    /// Of any integer type.
    Integer(i128),
    /// An `f16`, `bf16` or `f32`.
    Single(f32),
    /// An `f64`.
    Double(f64),
}

/// Evaluates `$body` with `$read` from bytes to a primitive, and `$wrap` from that to a [`Number`].
/// Each type gets its own copy, so that a loop over gigabytes can be vectorised.
macro_rules! by_type {
    ($type:expr, |$read:ident, $wrap:ident| $body:expr) => {
        by_type!($type, $read, $wrap, $body;
            U8 Integer u8::from_le_bytes, I8 Integer i8::from_le_bytes,
            U16 Integer u16::from_le_bytes, I16 Integer i16::from_le_bytes,
            U32 Integer u32::from_le_bytes, I32 Integer i32::from_le_bytes,
            U64 Integer u64::from_le_bytes, I64 Integer i64::from_le_bytes,
            F16 Single from_f16, Bf16 Single from_bf16,
            F32 Single f32::from_le_bytes, F64 Double f64::from_le_bytes)
    };
    ($type:expr, $read:ident, $wrap:ident, $body:expr; $($name:ident $kind:ident $from:expr),*) => {
        match $type {
            $(Type::$name => {
                let ($read, $wrap) = ($from, |value| Number::$kind(From::from(value)));
                $body
            })*
        }
    };
}

pub(crate) fn from_bf16(bytes: [u8; 2]) -> f32 {
    half::bf16::from_le_bytes(bytes).to_f32()
}

/// By table, since a scan that converts each number anew takes more than twice as long.
fn from_f16(bytes: [u8; 2]) -> f32 {
    static VALUES: LazyLock<Vec<f32>> = LazyLock::new(|| {
        (0..=u16::MAX)
            .map(|bits| half::f16::from_bits(bits).to_f32())
            .collect()
    });
    VALUES[usize::from(u16::from_le_bytes(bytes))]
}

impl Type {
    /// Every type, with its name.
    pub const ALL: [(Self, &str); 12] = [
        (Self::U8, "u8"),
        (Self::I8, "i8"),
        (Self::U16, "u16"),
        (Self::I16, "i16"),
        (Self::U32, "u32"),
        (Self::I32, "i32"),
        (Self::U64, "u64"),
        (Self::I64, "i64"),
        (Self::F16, "f16"),
        (Self::Bf16, "bf16"),
        (Self::F32, "f32"),
        (Self::F64, "f64"),
    ];

    /// The bytes of one number.
    pub fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether it can hold a NaN.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// The bytes of `count` numbers from `offset`, or of all from there, in the buffer that has
    /// the number `buffer` and the size `bytes`.
    pub fn range(
        self,
        offset: u64,
        count: Option<u64>,
        buffer: u64,
        bytes: u64,
    ) -> Result<Range<u64>, BadRange> {
        let size = self.size() as u64;
        if !offset.is_multiple_of(size) {
            return Err(BadRange::Misaligned(offset, self));
        }
        let rest = bytes.checked_sub(offset);
        let available = rest.ok_or(BadRange::PastTheEnd(offset, buffer, bytes))? / size;
        match count.unwrap_or(available) {
            count if count <= available => Ok(offset..offset + count * size),
            count => Err(BadRange::TooMany(count, offset, buffer, available, self)),
        }
    }

    /// The whole numbers in `bytes`.
    pub fn numbers(self, bytes: &[u8]) -> impl DoubleEndedIterator<Item = Number> {
        bytes.chunks_exact(self.size()).filter_map(move |bytes| {
            by_type!(self, |read, wrap| Some(wrap(read(bytes.try_into().ok()?))))
        })
    }
}

/// Why a buffer does not hold the numbers that were asked for.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum BadRange {
    #[error("--offset {0} is not a multiple of {size}, the size of {1}", size = .1.size())]
    Misaligned(u64, Type),
    #[error("--offset {0} is past the end of buffer {1}, which has {2} bytes")]
    PastTheEnd(u64, u64, u64),
    #[error("--count {0} is too many: from byte {1}, buffer {2} holds {3} of {4}")]
    TooMany(u64, u64, u64, u64, Type),
}

/// A text that names no [`Type`].
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is none of {names}", names = Type::ALL.map(|(_, name)| name).join(", "))]
pub struct UnknownType(String);

impl FromStr for Type {
    type Err = UnknownType;

    fn from_str(text: &str) -> Result<Self, UnknownType> {
        let found = Self::ALL.iter().find(|(_, name)| *name == text);
        Ok(found.ok_or_else(|| UnknownType(text.into()))?.0)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::ALL[*self as usize].1)
    }
}

/// The shortest text that reads back as the same number.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Single(value) => write!(f, "{value:?}"),
            Self::Double(value) => write!(f, "{value:?}"),
        }
    }
}

/// JSON has no infinities, so those are strings. An `f32` keeps its own shortest digits.
impl From<Number> for serde_json::Value {
    fn from(number: Number) -> Self {
        let text = number.to_string();
        text.parse().map_or(Self::String(text), Self::Number)
    }
}

/// What a run of numbers holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Statistics {
    /// The minimum and maximum of those that are not NaN.
    pub extremes: Option<(Number, Number)>,
    /// How many are NaN.
    pub nans: u64,
}

impl Statistics {
    /// Takes in the whole numbers in `bytes`.
    pub fn add(&mut self, of: Type, bytes: &[u8]) {
        by_type!(of, |read, wrap| self.scan(bytes, read, wrap));
    }

    fn scan<T: Copy + PartialOrd, const N: usize>(
        &mut self,
        bytes: &[u8],
        read: impl Fn([u8; N]) -> T,
        wrap: impl Fn(T) -> Number,
    ) {
        let values = || bytes.as_chunks().0.iter().map(|bytes| read(*bytes));
        let is_nan = |value: &T| value.partial_cmp(value).is_none();
        self.nans += values().filter(is_nan).count() as u64;
        if let Some(first) = values().find(|value| !is_nan(value)) {
            let (least, most) = values().fold((first, first), widen);
            let found = (wrap(least), wrap(most));
            let known = self.extremes.unwrap_or(found);
            self.extremes = Some([found.0, found.1].into_iter().fold(known, widen));
        }
    }
}

fn widen<T: Copy + PartialOrd>((least, most): (T, T), value: T) -> (T, T) {
    (
        if value < least { value } else { least },
        if value > most { value } else { most },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(of: &str, bytes: &[u8]) -> Vec<String> {
        let numbers = of.parse::<Type>().unwrap().numbers(bytes);
        numbers.map(|number| number.to_string()).collect()
    }

    #[test]
    fn half_precision_has_the_values_of_ieee_754() {
        let cases = [
            (0x3c00, 1.0),
            (0xc000, -2.0),
            (0x7bff, 65504.0),
            (0x0400, 1.0 / 16384.0),
            (0x0001, 1.0 / 16777216.0),
            (0xfc00, f32::NEG_INFINITY),
        ];
        for (bits, value) in cases {
            assert_eq!(from_f16(u16::to_le_bytes(bits)), value, "{bits:#x}");
        }
        assert!(from_f16([1, 0x7c]).is_nan());
        assert_eq!(
            shown("bf16", &[0x49, 0x40, 0xc0, 0x7f]),
            ["3.140625", "NaN"]
        );
    }

    #[test]
    fn integers_are_exact() {
        assert_eq!(shown("u64", &[0xff; 9]), ["18446744073709551615"]);
        assert_eq!(shown("i16", &[0, 0x80, 0xfe, 0xff]), ["-32768", "-2"]);
        for (of, name) in Type::ALL {
            assert_eq!((of.to_string(), name.parse()), (name.to_owned(), Ok(of)));
        }
    }

    #[test]
    fn extremes_pass_over_nans_and_span_pieces() {
        let mut statistics = Statistics::default();
        for piece in [&[f32::NAN][..], &[f32::NAN, 2.0, 7.0], &[-1.5, f32::NAN]] {
            let bytes: Vec<_> = piece.iter().flat_map(|value| value.to_le_bytes()).collect();
            statistics.add(Type::F32, &bytes);
        }
        let extremes = Some((Number::Single(-1.5), Number::Single(7.0)));
        assert_eq!(statistics, Statistics { extremes, nans: 3 });
    }
}
