//! The lexer as a winnow stream. Tokens are made on demand, so none are stored.

use std::fmt;

use winnow::Parser;
use winnow::error::{Needed, ParserError};
use winnow::stream::{Offset, Stream, StreamIsPartial};

use crate::lexer::{Kind, next_token, shortcuts};
use crate::text::Span;

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub span: Span,
}

/// Why a parser stopped. The stream is left at the token to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// An optional token is not there. Only this lets a combinator try something else.
    Absent,
    Expected(&'static str),
    /// As `Expected`, with the words that would have done.
    ExpectedOneOf(&'static str, &'static [&'static str]),
    TooDeep,
}

pub(super) type Parsed<T> = Result<T, Stop>;

pub(super) struct Tokens<'a> {
    pub source: &'a str,
    pub current: Token,
    /// Where the token before `current` ends.
    pub previous_end: u32,
    pub comments: Vec<Span>,
    /// How deep the expression being parsed is.
    pub depth: usize,
    /// Whether only the first value of a table of integers is kept.
    pub skims_tables: bool,
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a str, start: u32) -> Self {
        let current = Token {
            kind: Kind::End,
            span: Span { start, end: start },
        };
        let mut tokens = Tokens {
            source,
            current,
            previous_end: start,
            comments: Vec::new(),
            depth: 0,
            skims_tables: false,
        };
        tokens.advance();
        tokens
    }

    /// Goes on after a token that ends at `end`, for a caller that has read up to there itself.
    #[inline(always)]
    pub fn resume(&mut self, end: usize) {
        self.current.span.end = end as u32;
        self.advance();
    }

    /// Stands at a one-byte token that touches the token before it.
    #[inline(always)]
    pub fn stand_at(&mut self, kind: Kind, position: usize) {
        let start = position as u32;
        self.previous_end = start;
        self.current = Token {
            kind,
            span: Span {
                start,
                end: start + 1,
            },
        };
    }

    /// The first byte after the current token that is not a space.
    #[inline(always)]
    pub fn next_byte(&self) -> u8 {
        let text = self.source.as_bytes();
        shortcuts::byte(
            text,
            shortcuts::skip_spaces(text, self.current.span.end as usize),
        )
    }

    #[inline(never)]
    pub fn advance(&mut self) {
        self.advance_inline();
    }

    /// For the hottest places, where a copy of the lexer learns its own branches.
    #[inline(always)]
    pub fn advance_inline(&mut self) {
        self.previous_end = self.current.span.end;
        let mut position = self.previous_end as usize;
        loop {
            let (kind, range) = next_token(self.source.as_bytes(), position);
            position = range.end;
            let span = Span {
                start: range.start as u32,
                end: range.end as u32,
            };
            if kind != Kind::Comment {
                self.current = Token { kind, span };
                return;
            }
            // After a reset the same comment is lexed again.
            if self
                .comments
                .last()
                .is_none_or(|last| last.start < span.start)
            {
                self.comments.push(span);
            }
        }
    }

    #[inline]
    pub fn at(&self, kind: Kind) -> bool {
        self.current.kind == kind
    }

    #[inline]
    pub fn text(&self) -> &'a str {
        self.source
            .get(self.current.span.range())
            .unwrap_or_default()
    }

    /// Takes the current token, whatever it is.
    #[inline]
    pub fn take(&mut self) -> &'a str {
        let text = self.text();
        self.advance();
        text
    }

    #[inline]
    pub fn eat(&mut self, kind: Kind) -> bool {
        let found = self.at(kind);
        if found {
            self.advance();
        }
        found
    }

    #[inline(always)]
    pub fn eat_text(&mut self, text: &str) -> bool {
        let found = self.source.as_bytes().get(self.current.span.range()) == Some(text.as_bytes());
        if found {
            self.advance();
        }
        found
    }

    /// Takes the current token if `read` makes something of it.
    pub fn eat_with<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        read(self.text()).inspect(|_| self.advance())
    }

    /// Whether a line break lies between the previous token and the current one.
    pub fn starts_line(&self) -> bool {
        self.source.as_bytes()[self.previous_end as usize..self.current.span.start as usize]
            .contains(&b'\n')
    }

    pub fn span_from(&self, start: u32) -> Span {
        Span {
            start,
            end: self.previous_end.max(start),
        }
    }

    fn rest(&self) -> &'a [u8] {
        &self.source.as_bytes()[self.current.span.start as usize..]
    }
}

/// A token that must come next.
pub(super) fn expect<'a>(
    kind: Kind,
    what: &'static str,
) -> impl FnMut(&mut Tokens<'a>) -> Parsed<&'a str> {
    move |input| {
        if input.at(kind) {
            Ok(input.take())
        } else {
            Err(Stop::Expected(what))
        }
    }
}

impl<'a> Parser<Tokens<'a>, (), Stop> for Kind {
    #[inline]
    fn parse_next(&mut self, input: &mut Tokens<'a>) -> Parsed<()> {
        if input.eat(*self) {
            Ok(())
        } else {
            Err(Stop::Absent)
        }
    }
}

impl<'a> ParserError<Tokens<'a>> for Stop {
    type Inner = Self;

    fn from_input(_: &Tokens<'a>) -> Self {
        Stop::Absent
    }

    fn is_backtrack(&self) -> bool {
        *self == Stop::Absent
    }

    fn into_inner(self) -> Result<Self, Self> {
        Ok(self)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    token: Token,
    previous_end: u32,
}

impl Offset for Mark {
    fn offset_from(&self, start: &Self) -> usize {
        (self.token.span.start - start.token.span.start) as usize
    }
}

impl Offset<Mark> for Tokens<'_> {
    fn offset_from(&self, start: &Mark) -> usize {
        self.checkpoint().offset_from(start)
    }
}

impl fmt::Debug for Tokens<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.current.fmt(f)
    }
}

/// Offsets count bytes from the current token.
impl<'a> Stream for Tokens<'a> {
    type Token = Token;
    type Slice = &'a [u8];
    type IterOffsets = Box<dyn Iterator<Item = (usize, Token)> + 'a>;
    type Checkpoint = Mark;

    fn iter_offsets(&self) -> Self::IterOffsets {
        let start = self.current.span.start;
        let mut ahead = Tokens::new(self.source, start);
        Box::new(
            std::iter::from_fn(move || ahead.next_token())
                .map(move |token| ((token.span.start - start) as usize, token)),
        )
    }

    #[inline]
    fn eof_offset(&self) -> usize {
        self.source.len() - self.current.span.start as usize
    }

    fn next_token(&mut self) -> Option<Token> {
        self.peek_token().inspect(|_| self.advance())
    }

    fn peek_token(&self) -> Option<Token> {
        (!self.at(Kind::End)).then_some(self.current)
    }

    fn offset_for<P: Fn(Token) -> bool>(&self, predicate: P) -> Option<usize> {
        self.iter_offsets()
            .find(|(_, token)| predicate(*token))
            .map(|(offset, _)| offset)
    }

    fn offset_at(&self, tokens: usize) -> Result<usize, Needed> {
        let starts = self.iter_offsets().map(|(offset, _)| offset);
        starts
            .chain([self.eof_offset()])
            .nth(tokens)
            .ok_or(Needed::Unknown)
    }

    fn next_slice(&mut self, offset: usize) -> &'a [u8] {
        let (slice, left) = (self.peek_slice(offset), self.eof_offset() - offset);
        while self.eof_offset() > left {
            self.advance();
        }
        slice
    }

    fn peek_slice(&self, offset: usize) -> &'a [u8] {
        &self.rest()[..offset]
    }

    #[inline]
    fn checkpoint(&self) -> Mark {
        Mark {
            token: self.current,
            previous_end: self.previous_end,
        }
    }

    #[inline]
    fn reset(&mut self, mark: &Mark) {
        (self.current, self.previous_end) = (mark.token, mark.previous_end);
    }

    fn raw(&self) -> &dyn fmt::Debug {
        self
    }
}

impl StreamIsPartial for Tokens<'_> {
    type PartialState = ();

    fn complete(&mut self) {}

    fn restore_partial(&mut self, (): ()) {}

    fn is_partial_supported() -> bool {
        false
    }
}
