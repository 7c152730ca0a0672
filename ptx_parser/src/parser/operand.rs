//! The grammar of operands, initialisers and constant expressions.
//!
//! One grammar serves all three. Which shapes may stand where is left to the checks, which can
//! then say what was expected.

use winnow::Parser;
use winnow::combinator::terminated;

use super::plain;
use super::tokens::{Parsed, Stop, Tokens, expect};
use crate::ast::{BinaryOperator, Operand, Text, UnaryOperator};
use crate::lexer::Kind;
use crate::lexer::shortcuts::{byte, likely_items, skip_spaces};
use crate::limits::MAX_EXPRESSION_DEPTH;

/// One or more operands with commas between them, after the token that ends at `end`.
///
/// Most of a text passes through this loop, so it reads [plain](super::plain) operands and the
/// commas that touch them straight from the bytes.
#[inline(always)]
pub(super) fn operands_after<'a>(input: &mut Tokens<'a>, end: u32) -> Parsed<Vec<Operand<'a>>> {
    let source = input.source;
    let text = source.as_bytes();
    let mut operands = Vec::with_capacity(likely_items(text, end as usize));
    let mut after = end as usize;
    loop {
        let start = skip_spaces(text, after);
        // An address or a sign adds to the depth, which only the full grammar counts.
        let end = plain::leaf(source, start, &mut operands).or_else(|| match byte(text, start) {
            _ if input.depth > MAX_EXPRESSION_DEPTH / 2 => None,
            b'[' => plain::address(source, start, &mut operands),
            b'-' => plain::negative(source, start, &mut operands),
            _ => None,
        });
        if let Some(end) = end {
            let closer = match byte(text, end) {
                b',' => {
                    after = end + 1;
                    continue;
                }
                b';' => Some(Kind::Semicolon),
                b'}' => Some(Kind::CloseBrace),
                _ => None,
            };
            if let Some(closer) = closer {
                input.stand_at(closer, end);
                return Ok(operands);
            }
            operands.pop();
        }
        push_operand(input, after, &mut operands)?;
        if !input.at(Kind::Comma) {
            return Ok(operands);
        }
        after = input.current.span.end as usize;
    }
}

#[inline(never)]
fn push_operand<'a>(
    input: &mut Tokens<'a>,
    after: usize,
    operands: &mut Vec<Operand<'a>>,
) -> Parsed<()> {
    input.resume(after);
    operands.push(operand(input)?);
    Ok(())
}

#[inline(always)]
pub(super) fn operand<'a>(input: &mut Tokens<'a>) -> Parsed<Operand<'a>> {
    // Nearly every operand is one token, which need not go down through the precedence levels.
    let first = match input.current.kind {
        Kind::Word | Kind::Integer | Kind::Float => {
            let first = leaf(input);
            if ends_operand(input.current.kind) {
                return Ok(first);
            }
            Some(first)
        }
        _ => None,
    };
    expression(input, first)
}

#[inline(always)]
fn ends_operand(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::Comma | Kind::Semicolon | Kind::CloseBracket | Kind::CloseBrace
    )
}

#[inline(always)]
fn leaf<'a>(input: &mut Tokens<'a>) -> Operand<'a> {
    plain::Leaf::new(input.current.kind, input.take()).operand()
}

fn deeper(input: &mut Tokens<'_>) -> Parsed<()> {
    input.depth += 1;
    if input.depth > MAX_EXPRESSION_DEPTH {
        Err(Stop::TooDeep)
    } else {
        Ok(())
    }
}

#[inline(never)]
fn expression<'a>(input: &mut Tokens<'a>, first: Option<Operand<'a>>) -> Parsed<Operand<'a>> {
    let depth = input.depth;
    deeper(input)?;
    let first = match first {
        Some(first) => postfix(input, first)?,
        None => unary(input)?,
    };
    let mut value = binary(input, first, 0)?;
    if input.eat(Kind::Question) {
        let chosen = terminated(operand, expect(Kind::Colon, "`:`")).parse_next(input)?;
        value = Operand::Conditional(Box::new([value, chosen, operand(input)?]));
    }
    input.depth = depth;
    Ok(value)
}

fn binary<'a>(input: &mut Tokens<'a>, mut left: Operand<'a>, weakest: u8) -> Parsed<Operand<'a>> {
    while let Some((operator, strength)) =
        binary_operator(input.current.kind).filter(|(_, strength)| *strength >= weakest)
    {
        deeper(input)?;
        input.advance();
        let next = unary(input)?;
        let right = binary(input, next, strength + 1)?;
        left = Operand::Binary(operator, Box::new([left, right]));
    }
    Ok(left)
}

fn binary_operator(kind: Kind) -> Option<(BinaryOperator, u8)> {
    use BinaryOperator::*;
    Some(match kind {
        Kind::Star => (Multiply, 10),
        Kind::Slash => (Divide, 10),
        Kind::Percent => (Remainder, 10),
        Kind::Plus => (Add, 9),
        Kind::Minus => (Subtract, 9),
        Kind::ShiftLeft => (ShiftLeft, 8),
        Kind::ShiftRight => (ShiftRight, 8),
        Kind::Less => (Less, 7),
        Kind::Greater => (Greater, 7),
        Kind::AtMost => (AtMost, 7),
        Kind::AtLeast => (AtLeast, 7),
        Kind::Equal => (Equal, 6),
        Kind::Unequal => (Unequal, 6),
        Kind::Ampersand => (And, 5),
        Kind::Caret => (Xor, 4),
        Kind::Bar => (Or, 3),
        Kind::Both => (Both, 2),
        Kind::Either => (Either, 1),
        Kind::Assign => (Assign, 0),
        _ => return None,
    })
}

fn unary<'a>(input: &mut Tokens<'a>) -> Parsed<Operand<'a>> {
    let operator = match input.current.kind {
        Kind::Word | Kind::Integer | Kind::Float => {
            let first = leaf(input);
            return postfix(input, first);
        }
        Kind::OpenBracket => return address(input),
        Kind::OpenBrace => {
            input.advance();
            return closed_by(input, Kind::CloseBrace, "`,` or `}`").map(Operand::Vector);
        }
        Kind::OpenParen => {
            input.advance();
            let cast = match input.text() {
                ".s64" => UnaryOperator::ToSigned,
                ".u64" => UnaryOperator::ToUnsigned,
                _ => {
                    return closed_by(input, Kind::CloseParen, "`,` or `)`").map(Operand::List);
                }
            };
            input.advance();
            if !input.at(Kind::CloseParen) {
                return Err(Stop::Expected("`)`"));
            }
            cast
        }
        Kind::Plus => UnaryOperator::Plus,
        Kind::Minus => UnaryOperator::Minus,
        Kind::Bang => UnaryOperator::Not,
        Kind::Tilde => UnaryOperator::Complement,
        _ => return Err(Stop::Expected("an operand")),
    };
    deeper(input)?;
    input.advance();
    Ok(Operand::Unary(operator, Box::new(unary(input)?)))
}

fn closed_by<'a>(
    input: &mut Tokens<'a>,
    closer: Kind,
    what: &'static str,
) -> Parsed<Box<[Operand<'a>]>> {
    if input.eat(closer) {
        return Ok(Box::default());
    }
    let items = operands_after(input, input.previous_end)?;
    expect(closer, what)(input)?;
    Ok(items.into())
}

fn address<'a>(input: &mut Tokens<'a>) -> Parsed<Operand<'a>> {
    input.advance();
    let first = operand(input)?;
    let parts: Box<[Operand<'a>]> = if input.eat(Kind::Comma) {
        std::iter::once(first)
            .chain(operands_after(input, input.previous_end)?)
            .collect()
    } else {
        Box::new([first])
    };
    expect(Kind::CloseBracket, "`]`")(input)?;
    let address = Operand::Address(parts);
    if input.at(Kind::Dotted) && input.eat_text(".unified") {
        return Ok(Operand::Unified(Box::new(address)));
    }
    Ok(address)
}

fn postfix<'a>(input: &mut Tokens<'a>, first: Operand<'a>) -> Parsed<Operand<'a>> {
    match (input.current.kind, &first) {
        (Kind::OpenBracket, Operand::Name(_)) => {
            input.advance();
            let index = terminated(operand, expect(Kind::CloseBracket, "`]`")).parse_next(input)?;
            Ok(Operand::Index(Box::new([first, index])))
        }
        (Kind::OpenParen, _)
            if matches!(first, Operand::Number(_)) || first.first_text() == Some("generic") =>
        {
            input.advance();
            let argument =
                terminated(operand, expect(Kind::CloseParen, "`)`")).parse_next(input)?;
            Ok(Operand::Apply(Box::new([first, argument])))
        }
        (Kind::Dotted, Operand::Name(name))
            if matches!(
                input.text(),
                ".x" | ".y" | ".z" | ".w" | ".r" | ".g" | ".b" | ".a"
            ) =>
        {
            Ok(Operand::Name(Text::from(format!("{name}{}", input.take()))))
        }
        _ => Ok(first),
    }
}
