//! Writes instructions that the table allows, so that it can be compared with `ptxas`.

use super::form::resolve;
use super::pattern::{Allowed, Length, Pairing, Pattern, Window};
use super::table::{self, Row};
use super::target::Platform;
use super::value::Class;

/// Declares what [`examples`] refer to, at the start of a kernel's body.
pub const EXAMPLE_DECLARATIONS: &str = ".reg .pred p; .reg .b8 b8; .reg .b16 b16; .reg .b32 b32; .reg .b64 b64; \
    L: T: .branchtargets L;";

/// Instructions, without their `;`, that between them use every word of every current row.
///
/// They also name a `.b128` register `b128`, which old versions cannot declare.
pub fn examples() -> Vec<String> {
    let mut lines = Vec::new();
    for form in table::opcodes()
        .flat_map(table::rows)
        .filter(|row| !row.needs.starts_with('<'))
        .flat_map(forms)
    {
        for signature in resolve(&form, Platform::default()).unwrap_or_default() {
            if !matches!(signature.operands[..], [Pattern::Call]) {
                lines.push(format!("{form} {}", list(&signature.operands)));
            }
        }
    }
    lines.sort();
    lines.dedup();
    lines
}

/// The shortest form of a row, and each form that differs from it in one slot.
fn forms(row: &'static Row) -> Vec<String> {
    let shortest: Vec<_> = row
        .slots
        .iter()
        .map(|slot| (!slot.optional).then_some(&*slot.words[0].text))
        .collect();
    let spell = |words: &[Option<&str>]| {
        words
            .iter()
            .flatten()
            .fold(row.mnemonic.to_owned(), |form, word| form + "." + word)
    };
    let mut forms = vec![spell(&shortest)];
    for (index, slot) in row.slots.iter().enumerate() {
        for word in &slot.words {
            let mut words = shortest.clone();
            words[index] = Some(&word.text);
            let tied_next = row.slots.get(index + 1).is_some_and(|next| next.tied);
            if slot.tied || tied_next {
                let partner = if slot.tied { index - 1 } else { index + 1 };
                words[partner] = Some(&row.slots[partner].words[0].text);
            }
            forms.push(spell(&words));
        }
    }
    forms
}

fn list(patterns: &[Pattern]) -> String {
    patterns.iter().map(operand).collect::<Vec<_>>().join(", ")
}

fn operand(pattern: &Pattern) -> String {
    match pattern {
        Pattern::Value(value) => {
            let register = if value.ty.class == Class::Predicate {
                "p".into()
            } else {
                format!("b{}", value.ty.bits)
            };
            let whole = match value.length {
                Length::Scalar | Length::One => register,
                Length::Exactly(length) | Length::AtLeast(length) => {
                    format!("{{{}}}", vec![register; length as usize].join(", "))
                }
                Length::Any => format!("{{{}}}", vec![register; 4].join(", ")),
            };
            if value.pairing == Pairing::Required {
                whole + "|p"
            } else {
                whole
            }
        }
        Pattern::Constant(Allowed::Listed(values)) => values[0].to_string(),
        Pattern::Constant(Allowed::Range {
            least: i64::MIN, ..
        }) => "1".into(),
        Pattern::Constant(Allowed::Range { least, .. }) => least.to_string(),
        Pattern::Address(Window::In(crate::types::Space::Shared) | Window::Tensor) => {
            "[b32]".into()
        }
        Pattern::Address(_) => "[b64]".into(),
        Pattern::Tuple(lists) => format!(
            "[{}]",
            lists
                .last()
                .map_or_else(|| "b64, b64, {b32}".into(), |last| list(last))
        ),
        Pattern::Pointer(_) | Pattern::Handle => "b64".into(),
        Pattern::Label => "L".into(),
        Pattern::Targets => "T".into(),
        Pattern::Sink => "_".into(),
        Pattern::Call | Pattern::Any => "b32".into(),
    }
}
