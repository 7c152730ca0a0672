//! Integers of 1 to 9 bytes, written and read with no loop.
//!
//! The trailing zero bits of the first byte count the bytes that follow it. The value lies above
//! the lowest set bit. A first byte of zero is followed by all 8 bytes of the value.

/// The longest encoding.
pub const MAX_BYTES: usize = 9;

/// How many bytes `value` takes.
#[inline(always)]
pub fn length(value: u64) -> usize {
    // Up to 63, multiplying by 37/256 is dividing by 7.
    (((value | 1).ilog2() * 37 / 256 + 1) as usize).min(MAX_BYTES)
}

/// The encoding of `value` as a little-endian number of `width` bytes, which must be from its
/// [`length`] to 8.
#[inline(always)]
pub fn encoded(value: u64, width: usize) -> u64 {
    (value << 1 | 1) << (width - 1)
}

/// Writes `value` at the start of `out` and returns its length. Bytes after that may change.
#[inline(always)]
pub fn write(out: &mut [u8; MAX_BYTES], value: u64) -> usize {
    if value < 1 << 56 {
        let length = length(value);
        out[..8].copy_from_slice(&encoded(value, length).to_le_bytes());
        length
    } else {
        rare();
        out[0] = 0;
        out[1..].copy_from_slice(&value.to_le_bytes());
        MAX_BYTES
    }
}

#[cold]
#[inline(always)]
fn rare() {}

/// Takes one integer off the front of `bytes`.
#[inline(always)]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    let (&first, rest) = bytes.split_first()?;
    if first & 1 == 1 {
        *bytes = rest;
        return Some(u64::from(first >> 1));
    }
    let length = first.trailing_zeros() as usize + 1;
    let value = if first == 0 {
        u64::from_le_bytes(*rest.first_chunk()?)
    } else if let Some(word) = bytes.first_chunk() {
        let unused = 64 - 8 * length;
        u64::from_le_bytes(*word) << unused >> (unused + length)
    } else {
        near_the_end(bytes.get(..length)?) >> length
    };
    *bytes = &bytes[length..];
    Some(value)
}

/// Like [`take`], and faster for an integer of two bytes.
#[inline(always)]
pub fn take_short(bytes: &mut &[u8]) -> Option<u64> {
    match bytes.split_first_chunk() {
        Some((pair @ [first, _], rest)) if first & 3 == 2 => {
            *bytes = rest;
            Some(u64::from(u16::from_le_bytes(*pair) >> 2))
        }
        _ => take(bytes),
    }
}

#[inline(never)]
fn near_the_end(bytes: &[u8]) -> u64 {
    little_endian(bytes)
}

/// The value of the first 8 bytes, or of fewer if there are no more.
#[inline]
pub fn little_endian(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes
            .iter()
            .rfold(0, |high, &byte| high << 8 | u64::from(byte)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_comes_back_and_no_prefix_does() {
        for value in (0..64).flat_map(|bit| [1 << bit, (1 << bit) - 1, u64::MAX >> bit]) {
            let mut room = [0; MAX_BYTES];
            let length = write(&mut room, value);
            assert_eq!(
                length,
                (value.max(1).ilog2() as usize / 7 + 1).min(MAX_BYTES)
            );
            let mut bytes = room[..length].to_vec();
            for cut in 0..bytes.len() {
                assert_eq!(take(&mut &bytes[..cut]), None);
            }
            assert_eq!(take(&mut &bytes[..]), Some(value));
            bytes.extend([0xff; 9]);
            let mut rest = &bytes[..];
            assert_eq!((take(&mut rest), rest.len()), (Some(value), 9));
        }
    }
}
