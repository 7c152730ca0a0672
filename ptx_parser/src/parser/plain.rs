//! Reads the operands that compilers write most, without tokens or precedence.
//!
//! Each function adds an operand to a list and gives its end, or leaves the list alone and gives
//! `None`. The operand is whole only if a `,` or a closer follows, which the caller must see to.

use std::iter::once_with;

use crate::ast::{BinaryOperator, Operand, UnaryOperator};
use crate::lexer::Kind;
use crate::lexer::shortcuts::{byte, skip_spaces, word_or_number};

/// As `push`, which would build the item on the stack and stall on copying it from there.
#[inline(always)]
pub(super) fn push_with<T>(list: &mut Vec<T>, make: impl FnOnce() -> T) {
    if list.len() < list.capacity() {
        list.push(make());
    } else {
        list.extend(once_with(make));
    }
}

/// A name or a number, before it is made an operand.
#[derive(Clone, Copy)]
pub(super) struct Leaf<'a> {
    is_name: bool,
    text: &'a str,
}

impl<'a> Leaf<'a> {
    #[inline(always)]
    pub fn new(kind: Kind, text: &'a str) -> Self {
        let is_name = kind == Kind::Word && text != "WARP_SZ";
        Leaf { is_name, text }
    }

    #[inline(always)]
    fn read(source: &'a str, start: usize) -> Option<(Self, usize)> {
        let (kind, end) = word_or_number(source.as_bytes(), start)?;
        Some((Leaf::new(kind, source.get(start..end)?), end))
    }

    #[inline(always)]
    pub fn operand(self) -> Operand<'a> {
        if self.is_name {
            Operand::Name(self.text.into())
        } else {
            Operand::Number(self.text.into())
        }
    }

    fn negated(self) -> Operand<'a> {
        Operand::Unary(UnaryOperator::Minus, Box::new(self.operand()))
    }
}

/// `a` or `1`.
// Inlined without optimisation, it would make each level of vectors take several kB of stack.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn leaf<'a>(
    source: &'a str,
    start: usize,
    list: &mut Vec<Operand<'a>>,
) -> Option<usize> {
    let (leaf, end) = Leaf::read(source, start)?;
    push_with(list, || leaf.operand());
    Some(end)
}

/// `-1`, from its `-`.
#[inline(never)]
pub(super) fn negative<'a>(
    source: &'a str,
    start: usize,
    list: &mut Vec<Operand<'a>>,
) -> Option<usize> {
    let (leaf, end) = Leaf::read(source, start + 1)?;
    list.push(leaf.negated());
    Some(end)
}

/// `[a]`, `[a+4]` or `[a+-4]`, from its `[`.
#[inline(never)]
pub(super) fn address<'a>(
    source: &'a str,
    start: usize,
    list: &mut Vec<Operand<'a>>,
) -> Option<usize> {
    let text = source.as_bytes();
    let (base, end) = Leaf::read(source, skip_spaces(text, start + 1))?;
    let mut next = skip_spaces(text, end);
    let mut offset = None;
    if byte(text, next) == b'+' {
        let sign = skip_spaces(text, next + 1);
        let is_negative = byte(text, sign) == b'-';
        let (leaf, end) = Leaf::read(source, sign + usize::from(is_negative))?;
        offset = Some((leaf, is_negative));
        next = skip_spaces(text, end);
    }
    (byte(text, next) == b']').then_some(())?;
    let sum = |offset| Operand::Binary(BinaryOperator::Add, Box::new([base.operand(), offset]));
    let parts = Box::new([match offset {
        None => base.operand(),
        Some((leaf, false)) => sum(leaf.operand()),
        Some((leaf, true)) => sum(leaf.negated()),
    }]);
    push_with(list, || Operand::Address(parts));
    Some(next + 1)
}
