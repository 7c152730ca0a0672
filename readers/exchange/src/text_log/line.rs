//! Splits the text of a call's arguments into names and values.

use crate::text_log::limits::NESTING;

/// The bytes that are outside quotes, each with its place, and then a 0 if all quotes are closed.
fn unquoted(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let bytes = text.as_bytes();
    let (mut next, mut quoted) = (0, false);
    std::iter::from_fn(move || {
        loop {
            let at = next;
            next += 1;
            match bytes.get(at) {
                None => return (at == bytes.len() && !quoted).then_some((at, 0)),
                // ZLUDA escapes nothing, so a path that ends in a backslash ends its string.
                Some(b'\\') if quoted && !matches!(&bytes[at + 1..], b"\"") => next += 1,
                Some(b'"') => quoted = !quoted,
                Some(&byte) if !quoted => return Some((at, byte)),
                Some(_) => {}
            }
        }
    })
}

/// Where the round bracket closes that was opened just before the text.
pub fn closing_bracket(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (at, byte) in unquoted(text) {
        match byte {
            b'(' if depth == NESTING => break,
            b'(' => depth += 1,
            b')' if depth == 0 => return Some(at),
            b')' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Splits at the commas that are outside brackets and quotes.
pub fn items(text: &str) -> Option<Vec<&str>> {
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (at, byte) in unquoted(text) {
        match byte {
            b'(' | b'[' | b'{' if depth < NESTING => depth += 1,
            b'(' | b'[' | b'{' => return None,
            b')' | b']' | b'}' => depth = depth.checked_sub(1)?,
            b',' if depth == 0 => {
                items.push(text[start..at].trim());
                start = at + 1;
            }
            _ if at == text.len() && depth == 0 => {
                items.extend(Some(text[start..].trim()).filter(|last| !last.is_empty()));
                return Some(items);
            }
            _ => {}
        }
    }
    None
}

/// Splits `name: value, name: value`. An item with no name gets an empty one.
pub fn fields(text: &str) -> Option<Vec<(&str, &str)>> {
    fn named(item: &str) -> (&str, &str) {
        let is_name = |name: &str| name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
        match item.split_once(':') {
            // Rust's bindings add an underscore to a name that is a keyword there.
            Some((name, value)) if is_name(name) => (name.trim_end_matches('_'), value.trim()),
            _ => ("", item),
        }
    }
    Some(items(text)?.into_iter().map(named).collect())
}

/// What lies between two brackets.
pub fn inside(text: &str, open: char, close: char) -> Option<&str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

/// A decimal or hexadecimal integer, as its bits.
pub fn integer(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None if text == "NULL" || text == "false" => Some(0),
        None if text == "true" => Some(1),
        None if text.starts_with('-') => text.parse::<i64>().ok().map(|number| number as u64),
        None => text.parse().ok(),
    }
}

/// Pairs of hexadecimal digits, with any dashes and braces around them.
pub fn hex_bytes(text: &str) -> Option<Vec<u8>> {
    let digits = text.chars().filter(|c| !"{-}".contains(*c));
    let digits: Vec<_> = digits.map(|c| c.to_digit(16)).collect::<Option<_>>()?;
    let (pairs, rest) = digits.as_chunks();
    let bytes = pairs.iter().map(|[high, low]| (high << 4 | low) as u8);
    rest.is_empty().then(|| bytes.collect())
}

/// The characters between quotes. A backslash that starts no escape stands for itself.
pub fn string(text: &str) -> Option<String> {
    let mut rest = inside(text, '"', '"')?;
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        let coded = || char::from_u32(u32::from_str_radix(after.get(1..5)?, 16).ok()?);
        let (character, used) = match after.chars().next() {
            Some(same @ ('"' | '\\')) => (same, 1),
            Some('n') => ('\n', 1),
            Some('t') => ('\t', 1),
            Some('u') => coded().map_or(('\\', 0), |character| (character, 5)),
            _ => ('\\', 0),
        };
        out.push_str(before);
        out.push(character);
        rest = &after[used..];
    }
    Some(out + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_inside_strings_and_brackets_splits_nothing() {
        let text = "a: \"x, \\\"(\", type_: { b: [1, 2] }) -> OK";
        let fields = fields(&text[..closing_bracket(text).unwrap()]).unwrap();
        assert_eq!(fields[1], ("type", "{ b: [1, 2] }"));
        assert_eq!(string(fields[0].1).unwrap(), "x, \"(");
        assert_eq!(string(r#""C:\a\u001b""#).unwrap(), "C:\\a\x1b");
        assert_eq!(items(&"[".repeat(1000)), None);
    }
}
