//! Appends numbers and untrusted strings to a line, quickly and safely.

use std::borrow::Cow;

const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// Appends an integer in decimal.
#[inline]
pub fn decimal(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends `0x` and a number in hexadecimal.
#[inline]
pub fn hex(out: &mut Vec<u8>, number: u64) {
    let count = (u64::BITS - (number | 1).leading_zeros()).div_ceil(4) as usize;
    let mut digits = [0; 18];
    digits[..2].copy_from_slice(b"0x");
    let aligned = number << (64 - 4 * count);
    for (index, digit) in digits[2..].iter_mut().enumerate() {
        *digit = DIGITS[(aligned >> (60 - 4 * index)) as usize & 15];
    }
    let end = out.len() + 2 + count;
    out.extend_from_slice(&digits);
    out.truncate(end);
}

/// Appends two hexadecimal digits for each byte.
pub fn hex_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(bytes.iter().flat_map(|&byte| {
        [
            DIGITS[usize::from(byte >> 4)],
            DIGITS[usize::from(byte & 15)],
        ]
    }));
}

/// Appends a string in quotes. The result is valid JSON, and one harmless line on a terminal.
pub fn quoted(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    escaped(out, bytes, true);
    out.push(b'"');
}

/// Appends a string without quotes, as one harmless line on a terminal.
pub fn plain(out: &mut Vec<u8>, bytes: &[u8]) {
    escaped(out, bytes, false);
}

/// [`plain`] as a string. Text from a program or a file goes through this before it is shown.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(misleads) {
        return Cow::Borrowed(text);
    }
    let mut out = Vec::with_capacity(text.len());
    plain(&mut out, text.as_bytes());
    Cow::Owned(String::from_utf8_lossy(&out).into_owned())
}

/// The start of a text that may be very long, such as a template kernel's name.
pub fn clipped(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Such as `1 file` or `2 files`, for nouns whose plural adds an s.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Whether a terminal would act on a character, or it breaks a line, or reorders or hides text.
pub fn misleads(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

fn escaped(out: &mut Vec<u8>, bytes: &[u8], in_quotes: bool) {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
    if bytes.iter().fold(true, |all, byte| all & is_plain(byte)) {
        return out.extend_from_slice(bytes);
    }
    for character in String::from_utf8_lossy(bytes).chars() {
        match character {
            '"' | '\\' if in_quotes => out.extend([b'\\', character as u8]),
            '\n' => out.extend_from_slice(b"\\n"),
            '\t' => out.extend_from_slice(b"\\t"),
            _ if misleads(character) => {
                out.extend_from_slice(b"\\u");
                hex_bytes(out, &(character as u16).to_be_bytes());
            }
            _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hexadecimal_agrees_with_the_standard_library() {
        for number in (0..64)
            .map(|shift| 0xfedc_ba98_7654_3210 >> shift)
            .chain([0])
        {
            let mut out = b"=".to_vec();
            hex(&mut out, number);
            assert_eq!(out, format!("={number:#x}").as_bytes());
        }
    }

    #[test]
    fn invisible_characters_are_shown() {
        assert_eq!(escape("a\u{200b}b\u{feff}"), r"a\u200bb\ufeff");
        assert_eq!(escape("naïve \"名\" \\"), "naïve \"名\" \\");
    }

    #[test]
    fn strings_cannot_steer_a_terminal_or_end_their_quotes() {
        let mut out = Vec::new();
        quoted(&mut out, b"a\"\\\n\x1b[2J\xc2\x9b\xff\xe2\x80\xae\xc3\xa9");
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "\"a\\\"\\\\\\n\\u001b[2J\\u009b\u{fffd}\\u202eé\""
        );
    }
}
