//! Splits text into tokens.

pub(crate) mod shortcuts;

use std::ops::Range;

use logos::{Lexer, Logos};

/// What a token is. Its text is read from the source.
#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(utf8 = false)]
#[logos(skip br"[ \t\r\n\x0c\x1a]+")]
pub(crate) enum Kind {
    /// A name with the dotted parts that touch it: `ld.shared::cta.u32`, `%tid.x`.
    #[regex(br"([a-zA-Z_]|[$%][a-zA-Z0-9_$])[a-zA-Z0-9_$]*(\.[a-zA-Z0-9_$]+(::[a-zA-Z0-9_]+|::[0-9]+:[0-9]+)*)*")]
    Word,
    #[regex(br"\.[a-zA-Z0-9_$]+(::[a-zA-Z0-9_]+)*", priority = 1)]
    Dotted,
    #[regex(br"(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9][0-9]*)U?", priority = 4)]
    Integer,
    #[regex(br"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", priority = 4)]
    #[regex(
        br"([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+",
        priority = 4
    )]
    Float,
    #[regex(br"[0-9]+(\.[0-9]*)?[a-zA-Z0-9_]+", priority = 1)]
    BadNumber,
    #[token(b"\"", |lexer| skip_past(lexer, b"\""))]
    String,
    #[token(b"//", skip_line)]
    #[token(b"/*", |lexer| skip_past(lexer, b"*/"))]
    #[regex(br#"#[ \t]*(line[ \t]*)?[0-9]+[ \t]*""#, skip_line)]
    Comment,
    #[token(b".source_begin", |lexer| skip_past(lexer, b".source_end"))]
    EmbeddedSource,
    #[token(b"@@DWARF", skip_line)]
    Dwarf,
    #[regex(br"(?-u)[\x7f-\xff]+")]
    NotAscii,
    #[token(b",")]
    Comma,
    #[token(b";")]
    Semicolon,
    #[token(b":")]
    Colon,
    #[token(b"@")]
    At,
    #[token(b"(")]
    OpenParen,
    #[token(b")")]
    CloseParen,
    #[token(b"[")]
    OpenBracket,
    #[token(b"]")]
    CloseBracket,
    #[token(b"{")]
    OpenBrace,
    #[token(b"}")]
    CloseBrace,
    #[token(b"=")]
    Assign,
    #[token(b"?")]
    Question,
    #[token(b"!")]
    Bang,
    #[token(b"~")]
    Tilde,
    #[token(b"+")]
    Plus,
    #[token(b"-")]
    Minus,
    #[token(b"*")]
    Star,
    #[token(b"/")]
    Slash,
    #[token(b"%")]
    Percent,
    #[token(b"<<")]
    ShiftLeft,
    #[token(b">>")]
    ShiftRight,
    #[token(b"<")]
    Less,
    #[token(b">")]
    Greater,
    #[token(b"<=")]
    AtMost,
    #[token(b">=")]
    AtLeast,
    #[token(b"==")]
    Equal,
    #[token(b"!=")]
    Unequal,
    #[token(b"&")]
    Ampersand,
    #[token(b"^")]
    Caret,
    #[token(b"|")]
    Bar,
    #[token(b"&&")]
    Both,
    #[token(b"||")]
    Either,
    /// A stray character, or a string or comment that never ends.
    Stray,
    End,
}

fn skip_line(lexer: &mut Lexer<'_, Kind>) {
    let rest = lexer.remainder();
    lexer.bump(memchr::memchr(b'\n', rest).unwrap_or(rest.len()));
}

/// Without a closer the token takes the rest of the text, so that the search is never repeated.
fn skip_past(lexer: &mut Lexer<'_, Kind>, closer: &[u8]) -> bool {
    let rest = lexer.remainder();
    let found = memchr::memmem::find(rest, closer);
    lexer.bump(found.map_or(rest.len(), |at| at + closer.len()));
    found.is_some()
}

/// The first token at or after `position`.
#[inline(always)]
pub(crate) fn next_token(text: &[u8], position: usize) -> (Kind, Range<usize>) {
    let start = shortcuts::skip_spaces(text, position);
    match shortcuts::token(text, start) {
        Some((kind, end)) => (kind, start..end),
        None => any_token(text, start),
    }
}

#[inline(never)]
fn any_token(text: &[u8], position: usize) -> (Kind, Range<usize>) {
    let mut lexer = Kind::lexer(text);
    lexer.bump(position);
    let kind = lexer
        .next()
        .map_or(Kind::End, |kind| kind.unwrap_or(Kind::Stray));
    (kind, lexer.span())
}

#[cfg(test)]
mod tests {
    use super::{any_token, next_token};

    fn assert_agree(text: &[u8]) {
        // The short cuts decline near the end of a text.
        let text = [text, &[b' '; 20]].concat();
        assert_eq!(
            next_token(&text, 0),
            any_token(&text, 0),
            "{}",
            text.escape_ascii()
        );
    }

    #[test]
    fn the_short_cuts_agree_with_the_lexer_on_every_short_text() {
        const LETTERS: &[u8] = b"a_%$.:019ex /@";
        for mut number in 0..LETTERS.len().pow(5) {
            assert_agree(&[(); 5].map(|()| {
                let letter = LETTERS[number % LETTERS.len()];
                number /= LETTERS.len();
                letter
            }));
        }
    }

    #[test]
    fn the_short_cuts_agree_with_the_lexer_on_any_byte_anywhere_in_a_long_token() {
        for token in [
            "cp.async.bulk.tensor.b.c.d.shared::cluster.global",
            "abcdefghijklmno.abcdefghijklmn.abcdefghijklmno.p",
            "12345678901234567890",
            "0f3F800000",
            "0d3FF0000000000000",
            "0x0123456789abcdefABCDEF",
            ".source_begin a .source_end",
            ".nv_intermediate_source_section",
            "@@DWARF a",
            "// a\n",
            "<< ",
        ] {
            for place in 0..=token.len() {
                for byte in 0..=u8::MAX {
                    let (before, after) = token.as_bytes().split_at(place);
                    assert_agree(&[before, &[byte], after].concat());
                    assert_agree(&[before, &[byte], after.get(1..).unwrap_or_default()].concat());
                }
            }
        }
    }
}
