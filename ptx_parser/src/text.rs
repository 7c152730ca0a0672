//! Pieces of source text, and where they lie.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};

/// Stands in for each byte that is not UTF-8, so that offsets stay the same.
pub(crate) const UNDECODED: char = '\x7f';

/// Turns the bytes of a file into text for [`parse`](crate::parse), keeping every offset.
///
/// Trailing NULs are dropped, and each byte that is not UTF-8 becomes U+007F.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let end = bytes
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    let bytes = &bytes[..end];
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| UNDECODED));
    }
    Cow::Owned(text)
}

/// A range of bytes in the source. Nodes made by a rewrite have the default, empty span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// The offset of the first byte.
    pub start: u32,
    /// The offset just past the last byte.
    pub end: u32,
}

impl Span {
    /// The span as an index into the source.
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Where `part` lies in `source`, if it is a slice of it.
    pub fn of(part: &str, source: &str) -> Option<Span> {
        let start = part.as_ptr().addr().checked_sub(source.as_ptr().addr())?;
        let end = start + part.len();
        (end <= source.len()).then_some(Span {
            start: start as u32,
            end: end as u32,
        })
    }
}

/// A name or literal in the tree: a slice of the source, or a string put there by a rewrite.
///
/// Make one with `.into()` from a `&str` or a `String`.
#[derive(Clone)]
pub struct Text<'a>(Storage<'a>);

#[derive(Clone)]
enum Storage<'a> {
    Borrowed(&'a str),
    // A thin pointer keeps `Text` at two words, where a `Cow` takes three.
    #[allow(clippy::box_collection)]
    Owned(Box<String>),
}

impl Deref for Text<'_> {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        match &self.0 {
            Storage::Borrowed(text) => text,
            Storage::Owned(text) => text,
        }
    }
}

impl<'a> From<&'a str> for Text<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Text(Storage::Borrowed(text))
    }
}

impl From<String> for Text<'_> {
    fn from(text: String) -> Self {
        Text(Storage::Owned(Box::new(text)))
    }
}

impl PartialEq for Text<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Text<'_> {}

impl Hash for Text<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq<str> for Text<'_> {
    fn eq(&self, other: &str) -> bool {
        &**self == other
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

/// Puts back, into a printed module, the bytes of its comments that are not UTF-8.
/// `source` is what [`decode`] made of `original`, with a DEL for each.
pub fn with_original_bytes(printed: String, source: &str, original: &[u8]) -> Vec<u8> {
    const DEL: u8 = 0x7f;
    let replaced = source
        .bytes()
        .zip(original)
        .filter(|(decoded, _)| *decoded == DEL);
    let mut printed = printed.into_bytes();
    for (byte, (_, original)) in printed
        .iter_mut()
        .filter(|byte| **byte == DEL)
        .zip(replaced)
    {
        *byte = *original;
    }
    printed
}
