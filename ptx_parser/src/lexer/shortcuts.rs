//! Short cuts for the commonest tokens, which cost less than entering the lexer's state machine.
//!
//! Each takes a token's start and gives its end, or `None` to leave the token to the state machine.
//! They look at 16 bytes at once, since a loop over bytes mispredicts its exit on most tokens.

use wide::u8x16;

use super::Kind;

const WINDOW: usize = 16;

/// The classes of [`WINDOW`] bytes, a bit for each byte.
struct Classes {
    digit: u32,
    /// What can continue a name.
    name: u32,
    dot: u32,
}

#[inline(always)]
fn window(text: &[u8], position: usize) -> Option<u8x16> {
    Some(u8x16::new(
        text.get(position..position + WINDOW)?.try_into().ok()?,
    ))
}

#[inline(always)]
fn bits(lanes: u8x16) -> u32 {
    lanes.move_mask().cast_unsigned()
}

#[inline(always)]
fn classes(text: &[u8], position: usize) -> Option<Classes> {
    let bytes = window(text, position)?;
    let each = u8x16::splat;
    let within = |bytes: u8x16, first: u8, last: u8| {
        let offset = bytes - each(first);
        offset.min(each(last - first)).cmp_eq(offset)
    };
    let digit = within(bytes, b'0', b'9');
    let letter = within(bytes | each(0x20), b'a', b'z');
    let sign = bytes.cmp_eq(each(b'_')) | bytes.cmp_eq(each(b'$'));
    Some(Classes {
        digit: bits(digit),
        name: bits(digit | letter | sign),
        dot: bits(bytes.cmp_eq(each(b'.'))),
    })
}

/// A guess from 1 to 4 at the items of a list that starts here, from its commas before any `;`.
#[inline(always)]
pub(crate) fn likely_items(text: &[u8], position: usize) -> usize {
    let (Some(near), Some(far)) = (window(text, position), window(text, position + WINDOW)) else {
        return 4;
    };
    let find = |byte| {
        bits(near.cmp_eq(u8x16::splat(byte))) | bits(far.cmp_eq(u8x16::splat(byte))) << WINDOW
    };
    let ends = find(b';');
    let from_first = find(b',') & (ends ^ ends.wrapping_sub(1));
    let from_second = from_first & from_first.wrapping_sub(1);
    let from_third = from_second & from_second.wrapping_sub(1);
    // Long names push commas out of sight, so a list that goes on gets room for one more.
    let more = [
        from_first != 0,
        from_second != 0,
        (from_third != 0) | (ends == 0),
    ];
    1 + more.map(usize::from).iter().sum::<usize>()
}

/// The byte at a position, or NUL past the end.
#[inline(always)]
pub(crate) fn byte(text: &[u8], position: usize) -> u8 {
    text.get(position).copied().unwrap_or(0)
}

/// What a byte may start.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Word,
    Number,
    Other,
}

#[inline(always)]
fn start_of(text: &[u8], position: usize) -> Start {
    // A `match` becomes an indirect jump, which is predicted worse than tests of a table are.
    const STARTS: [Start; 256] = {
        let mut starts = [Start::Other; 256];
        let mut byte = 0;
        while byte < 128 {
            starts[byte as usize] = match byte {
                b'%' | b'$' | b'_' | b'a'..=b'z' | b'A'..=b'Z' => Start::Word,
                b'0'..=b'9' => Start::Number,
                _ => Start::Other,
            };
            byte += 1;
        }
        starts
    };
    text.get(position)
        .map_or(Start::Other, |&byte| STARTS[usize::from(byte)])
}

#[inline(always)]
pub(crate) fn skip_spaces(text: &[u8], mut position: usize) -> usize {
    const SPACES: u64 = 1 << b' ' | 1 << b'\t' | 1 << b'\n' | 1 << b'\r';
    while let Some(&byte) = text.get(position)
        && byte <= b' '
        && (SPACES >> byte) & 1 == 1
    {
        position += 1;
    }
    position
}

/// Where a run of the bytes that `pick` marks ends, unless `::` goes on from there.
#[inline(always)]
fn run(text: &[u8], mut position: usize, pick: impl Fn(Classes) -> u32) -> Option<usize> {
    loop {
        let length = pick(classes(text, position)?).trailing_ones() as usize;
        // Windows overlap by a byte, so that `pick` can look at the byte after each.
        if length < WINDOW - 1 {
            let end = position + length;
            return (byte(text, end) != b':' || byte(text, end + 1) != b':').then_some(end);
        }
        position += WINDOW - 1;
    }
}

/// A [`Kind::Word`] or a number.
#[inline(always)]
pub(crate) fn word_or_number(text: &[u8], start: usize) -> Option<(Kind, usize)> {
    let first = byte(text, start);
    match start_of(text, start) {
        Start::Word => {
            let end = run(text, start + 1, |is| is.name | (is.dot & (is.name >> 1)))?;
            let is_lone_sign =
                (first <= b'%') & ((end == start + 1) | (byte(text, start + 1) == b'.'));
            (!is_lone_sign).then_some((Kind::Word, end))
        }
        Start::Number => {
            let is = classes(text, start)?;
            let length = is.digit.trailing_ones() as usize;
            let goes_on = ((is.name | is.dot | 1 << WINDOW) >> length) & 1 == 1;
            if goes_on | ((first == b'0') & (length > 1)) {
                return hexadecimal(text, start);
            }
            Some((Kind::Integer, start + length))
        }
        _ => None,
    }
}

#[inline(never)]
fn hexadecimal(text: &[u8], start: usize) -> Option<(Kind, usize)> {
    let end = run(text, start, |is| is.name | is.dot)?;
    let [b'0', radix, digits @ ..] = &text[start..end] else {
        return None;
    };
    let kind = match (radix, digits.len()) {
        (b'x', 1..) => Kind::Integer,
        (b'f', 8) | (b'd', 16) => Kind::Float,
        _ => return None,
    };
    let valid = |all, digit: &u8| all & digit.is_ascii_hexdigit();
    digits.iter().fold(true, valid).then_some((kind, end))
}

#[inline(always)]
pub(super) fn token(text: &[u8], start: usize) -> Option<(Kind, usize)> {
    if start_of(text, start) != Start::Other {
        return word_or_number(text, start);
    }
    let next = || byte(text, start + 1);
    let kind = match byte(text, start) {
        b',' => Kind::Comma,
        b';' => Kind::Semicolon,
        b':' => Kind::Colon,
        b'(' => Kind::OpenParen,
        b')' => Kind::CloseParen,
        b'[' => Kind::OpenBracket,
        b']' => Kind::CloseBracket,
        b'{' => Kind::OpenBrace,
        b'}' => Kind::CloseBrace,
        b'+' => Kind::Plus,
        b'-' => Kind::Minus,
        b'<' if !matches!(next(), b'<' | b'=') => Kind::Less,
        b'>' if !matches!(next(), b'>' | b'=') => Kind::Greater,
        b'@' if next() != b'@' => Kind::At,
        b'/' if next() == b'/' => {
            let length = memchr::memchr(b'\n', &text[start..])?;
            return Some((Kind::Comment, start + length));
        }
        b'.' if next().is_ascii_lowercase() => {
            let end = run(text, start + 1, |is| is.name)?;
            return (&text[start..end] != b".source_begin").then_some((Kind::Dotted, end));
        }
        _ => return None,
    };
    Some((kind, start + 1))
}
