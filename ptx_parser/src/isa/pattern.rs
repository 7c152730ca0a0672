//! What each operand of an instruction may be, worked out from a row and the modifiers.

use std::fmt;

use super::table::Ordered;
use super::value::{Class, ValueType};
use crate::types::Space;

#[derive(Clone, Debug)]
pub(crate) enum Pattern {
    Value(Value),
    Constant(Allowed),
    Address(Window),
    /// A list in brackets: each way to fill it, or none if any list will do.
    Tuple(Vec<Vec<Pattern>>),
    Pointer(Window),
    Handle,
    Label,
    Targets,
    Sink,
    Call,
    Any,
}

/// The memory that an address points into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Window {
    Generic,
    In(Space),
    /// Tensor memory, whose addresses have 32 bits.
    Tensor,
    Any,
    /// Any, and ptxas does not look at the type of the register.
    Untyped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Length {
    Scalar,
    /// A scalar, in braces or not.
    One,
    Exactly(u32),
    /// Coordinates, which may be padded to two or four.
    AtLeast(u32),
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    Never,
    Allowed,
    Required,
}

/// A register, constant or vector.
#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub ty: ValueType,
    pub length: Length,
    pub pairing: Pairing,
    pub allowed: Option<Allowed>,
    pub written: bool,
    pub wider: bool,
    pub sink: bool,
    pub special: bool,
    /// Where a variable whose address is taken must live, if one may be.
    pub variable: Option<Window>,
    pub negatable: bool,
    pub selector: bool,
    /// Whether a predicate passes for 32 bits.
    pub predicate: bool,
}

/// The values that an integer constant may have.
#[derive(Clone, Debug)]
pub(crate) enum Allowed {
    Range { least: i64, most: i64, step: i64 },
    Listed(Vec<i64>),
}

impl Allowed {
    fn parse(text: &str) -> Allowed {
        if !text.is_empty() && !text.contains("..") {
            return Allowed::Listed(
                text.split('|')
                    .filter_map(|value| value.parse().ok())
                    .collect(),
            );
        }
        let (range, step) = text.split_once('/').unwrap_or((text, ""));
        let (least, most) = range.split_once("..").unwrap_or_default();
        Allowed::Range {
            least: least.parse().unwrap_or(i64::MIN),
            most: most.parse().unwrap_or(i64::MAX),
            step: step.parse().unwrap_or(1),
        }
    }

    pub fn contains(&self, value: i64) -> bool {
        match self {
            Allowed::Range { least, most, step } => {
                (*least..=*most).contains(&value) && value % step == 0
            }
            Allowed::Listed(values) => values.contains(&value),
        }
    }
}

impl fmt::Display for Allowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Allowed::Range {
                least: i64::MIN, ..
            } => f.write_str("an integer constant"),
            Allowed::Range {
                least,
                most: i64::MAX,
                step,
            } => write!(f, "a multiple of {step}, at least {least}"),
            Allowed::Range {
                least,
                most,
                step: 1,
            } => write!(f, "a constant from {least} to {most}"),
            Allowed::Range { least, most, step } => {
                write!(f, "a multiple of {step} from {least} to {most}")
            }
            Allowed::Listed(values) => {
                let values: Vec<_> = values.iter().map(i64::to_string).collect();
                write!(f, "the constant {}", crate::diagnostic::one_of(&values))
            }
        }
    }
}

/// The modifiers of one instruction, which fill in the table's notation.
pub(crate) struct Modifiers<'m>(pub &'m [&'m str]);

impl Modifiers<'_> {
    /// Every list of operands that a row's `operands` field allows.
    pub fn operand_lists(&self, field: &str) -> Vec<Vec<Pattern>> {
        field
            .split(" or ")
            .flat_map(|list| self.lists(list.split(", ")))
            .collect()
    }

    fn lists<'t>(&self, operands: impl Iterator<Item = &'t str>) -> Vec<Vec<Pattern>> {
        let mut lists = vec![Vec::new()];
        for text in operands.filter(|text| !text.is_empty()) {
            let inside = text.rfind(']').unwrap_or(0);
            let (text, condition) = text.split_at(
                text[inside..]
                    .find('?')
                    .map_or(text.len(), |at| inside + at),
            );
            let words = condition.trim_start_matches('?');
            if !words.is_empty() && !self.has_any(words) {
                continue;
            }
            let optional = condition == "?";
            let without = if optional { lists.clone() } else { Vec::new() };
            let pattern = self.pattern(text);
            lists.iter_mut().for_each(|list| list.push(pattern.clone()));
            lists.extend(without);
        }
        lists
    }

    fn has_any(&self, words: &str) -> bool {
        // Only a plain word stands for its `::` variants.
        let matches = |word: &str, modifier: &str| {
            modifier == word || modifier.split(':').next() == Some(word)
        };
        let mut words = words.split('|').filter_map(|word| word.split('@').next());
        words.any(|word| self.0.iter().any(|modifier| matches(word, modifier)))
    }

    fn pattern(&self, text: &str) -> Pattern {
        match text {
            "address" => Pattern::Pointer(Window::Any),
            "map" => Pattern::Pointer(Window::Untyped),
            "handle" => Pattern::Handle,
            "label" => Pattern::Label,
            "targets" => Pattern::Targets,
            "sink" => Pattern::Sink,
            "call" => Pattern::Call,
            "any" => Pattern::Any,
            "[]" => Pattern::Address(self.window(0)),
            "[1]" => Pattern::Address(self.window(1)),
            "[t]" => Pattern::Address(Window::Tensor),
            "[*]" => Pattern::Address(Window::Any),
            "[!]" => Pattern::Address(Window::Untyped),
            "[...]" => Pattern::Tuple(Vec::new()),
            _ if text.starts_with('[') => {
                Pattern::Tuple(self.lists(text[1..text.len() - 1].split(' ')))
            }
            _ if text.starts_with('#') => Pattern::Constant(Allowed::parse(&text[1..])),
            _ => Pattern::Value(self.value(text)),
        }
    }

    fn window(&self, index: usize) -> Window {
        let mut spaces = self
            .0
            .iter()
            .filter(|word| Ordered::of(word) == Some(Ordered::Space));
        let name = spaces.nth(index).and_then(|word| word.split(':').next());
        name.and_then(|name| Space::from_name(&format!(".{name}")))
            .map_or(Window::Generic, Window::In)
    }

    fn value(&self, text: &str) -> Value {
        let rest = text.trim_start_matches(['=', '~', '_', '%', '&', '-', '^', '!']);
        let flag = |flag| text[..text.len() - rest.len()].contains(flag);
        let (length, rest) = match rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
            Some(("*", rest)) => (Length::Any, rest),
            Some(("v", rest)) if self.number("v") == 0 => (Length::One, rest),
            Some((range, rest)) if range.ends_with("..") => (
                Length::AtLeast(self.evaluate(range.trim_end_matches('.'))),
                rest,
            ),
            Some((formula, rest)) => (Length::Exactly(self.evaluate(formula)), rest),
            // Where the type is fixed, ptxas mostly takes one register in braces too, and CUTLASS writes that.
            None if matches!(rest, "b8" | "b16" | "b32" | "b64" | "u16" | "u64" | "f32") => {
                (Length::One, rest)
            }
            None => (Length::Scalar, rest),
        };
        let (rest, allowed) = rest.split_once('#').map_or((rest, None), |(rest, values)| {
            (rest, Some(Allowed::parse(values)))
        });
        let (name, pairing) = match rest.split_once('|') {
            Some((name, "pred")) => (name, Pairing::Allowed),
            Some((name, _)) => (name, Pairing::Required),
            None => (rest, Pairing::Never),
        };
        let window = match self.window(0) {
            Window::Generic => Window::Any,
            named => named,
        };
        Value {
            ty: self.value_type(name),
            length,
            pairing,
            allowed,
            written: flag('='),
            wider: flag('~'),
            sink: flag('_'),
            special: flag('%'),
            variable: flag('&').then_some(window),
            negatable: flag('-'),
            selector: flag('^'),
            predicate: flag('!'),
        }
    }

    fn value_type(&self, name: &str) -> ValueType {
        let listed = |digit: u8| {
            let mut types = self.0.iter().filter_map(|word| ValueType::from_name(word));
            types
                .nth(usize::from(digit - b'0'))
                .expect("a row names only types that it requires")
        };
        let part = |digit, parts: u32| ValueType {
            class: Class::Bits,
            bits: listed(digit).bits / parts,
        };
        match *name.as_bytes() {
            [digit] => listed(digit),
            [b'w', digit] => ValueType {
                bits: listed(digit).bits * 2,
                ..listed(digit)
            },
            [b'r', digit] => part(digit, 1),
            [b'h', digit] => part(digit, 2),
            [b'q', digit] => part(digit, 4),
            [b'p', digit] => listed(digit).packed(),
            _ => ValueType::from_name(name).expect("a row names only real types"),
        }
    }

    fn evaluate(&self, formula: &str) -> u32 {
        let operators = std::iter::once("+").chain(formula.matches(['*', '/', '-']));
        operators
            .zip(formula.split(['*', '/', '-']))
            .fold(0, |total, (operator, term)| {
                let value = term.parse().unwrap_or_else(|_| self.number(term));
                match operator {
                    "*" => total * value,
                    "/" => total / value,
                    "-" => total - value,
                    _ => value,
                }
            })
    }

    /// The number that a letter of a formula stands for, or 0.
    fn number(&self, letter: &str) -> u32 {
        if let Some(index) = letter.strip_prefix('B') {
            return self.value_type(index).bits;
        }
        let read = |word: &&str| match (letter, "mnk".find(letter)) {
            ("dim", _) => word.strip_suffix('d')?.parse().ok(),
            (_, Some(index)) => word
                .strip_prefix('m')?
                .split(['n', 'k'])
                .nth(index)?
                .parse()
                .ok(),
            _ => word
                .strip_prefix(letter)?
                .trim_start_matches(':')
                .parse()
                .ok(),
        };
        self.0.iter().find_map(read).unwrap_or(0)
    }
}
