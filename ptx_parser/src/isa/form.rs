//! Looks a form such as `ld.global.f32` up in the table, or says what is wrong with it.

use std::ops::Range;

use super::pattern::{Modifiers, Pattern};
use super::table::{self, Ordered, Row, Slot, after_mnemonic};
use super::target::Platform;
use super::value::ValueType;
use crate::diagnostic::{nearest, one_of, quoted, suggestion};
use crate::limits::MAX_MODIFIERS;

/// One list of operands that a form takes.
pub(crate) struct Signature {
    pub operands: Vec<Pattern>,
    /// Why the file's version or target rules it out.
    pub lacking: Option<String>,
    /// A warning about a modifier that ptxas takes and ignores.
    pub idle: Option<String>,
}

/// Why no row takes a form.
pub(crate) struct Refusal {
    /// The part of the form to blame.
    pub part: Range<usize>,
    pub message: String,
}

/// How a form's modifiers fill a row's slots.
struct Fit<'f> {
    row: &'static Row,
    modifiers: Vec<&'f str>,
    /// The index of the modifier in each slot.
    filled: Vec<Option<usize>>,
    /// The modifiers that found no slot.
    spare: Vec<usize>,
}

impl<'f> Fit<'f> {
    fn new(row: &'static Row, form: &'f str) -> Option<Self> {
        let rest = after_mnemonic(row.mnemonic, form)?;
        let mut fit = Fit {
            row,
            modifiers: rest.split('.').skip(1).collect(),
            filled: vec![None; row.slots.len()],
            spare: Vec::new(),
        };
        let mut first_open = [0; 3];
        for (index, word) in fit.modifiers.iter().enumerate() {
            let ordered = Ordered::of(word);
            let from = ordered.map_or(0, |kind| first_open[kind as usize]);
            match (from..row.slots.len())
                .find(|&slot| fit.filled[slot].is_none() && row.slots[slot].find(word).is_some())
            {
                Some(slot) => {
                    fit.filled[slot] = Some(index);
                    ordered
                        .into_iter()
                        .for_each(|kind| first_open[kind as usize] = slot + 1);
                }
                None => fit.spare.push(index),
            }
        }
        Some(fit)
    }

    fn slots(&self) -> impl Iterator<Item = (&'static Slot, Option<&'f str>)> {
        self.row.slots.iter().zip(
            self.filled
                .iter()
                .map(|index| index.map(|index| self.modifiers[index])),
        )
    }

    fn missing(&self) -> impl Iterator<Item = &'static Slot> {
        let slots = &self.row.slots;
        let is_called_for = |index: usize| {
            let by_previous = slots[index].tied && self.filled[index - 1].is_some();
            let by_next = slots
                .get(index + 1)
                .is_some_and(|next| next.tied && self.filled[index + 1].is_some());
            !slots[index].optional || by_previous || by_next
        };
        (0..slots.len())
            .filter(move |&index| self.filled[index].is_none() && is_called_for(index))
            .map(|index| &slots[index])
    }

    /// How far the form is from the row. The types tell best which row was meant.
    fn distance(&self) -> usize {
        let weight = |word: &str| {
            if ValueType::from_name(word).is_some() {
                4
            } else {
                3
            }
        };
        let spare: usize = self
            .spare
            .iter()
            .map(|&index| weight(self.modifiers[index]))
            .sum();
        spare
            + self
                .missing()
                .map(|slot| weight(&slot.words[0].text) - 1)
                .sum::<usize>()
    }

    fn lacking(&self, form: &str, platform: Platform) -> Option<String> {
        let of_row = platform
            .lacks(&self.row.needs)
            .map(|needs| format!("{} {needs}", quoted(form)));
        of_row.or_else(|| {
            self.slots().find_map(|(slot, word)| {
                let needs = platform.lacks(&slot.find(word?)?.needs)?;
                Some(format!("`.{}` in {} {needs}", word?, quoted(form)))
            })
        })
    }

    /// A slot cannot say that its width and its type together are too much.
    fn is_too_wide(&self) -> bool {
        let widths = self.slots().find(|(slot, _)| slot.find("v2").is_some());
        let lanes = widths.and_then(|(_, word)| word?[1..].parse::<u32>().ok());
        let ty = self
            .modifiers
            .iter()
            .find_map(|word| ValueType::from_name(word));
        lanes
            .zip(ty)
            .is_some_and(|(lanes, ty)| lanes * ty.bits > 128)
    }
}

/// The lists of operands that a form takes.
pub(crate) fn resolve(form: &str, platform: Platform) -> Result<Vec<Signature>, Refusal> {
    look_up(form, platform).or_else(|refusal| without_slips(form, platform).ok_or(refusal))
}

/// The same for a form that is right but for modifiers that ptxas ignores.
fn without_slips(form: &str, platform: Platform) -> Option<Vec<Signature>> {
    let words: Vec<_> = form.splitn(MAX_MODIFIERS + 1, '.').collect();
    if words.len() > MAX_MODIFIERS {
        return None;
    }
    let is_idle = |&index: &usize| {
        let word = words[index];
        table::is_slip(form, word)
            || (table::is_in("repeatable", word) && words[..index].contains(&word))
    };
    let without = |index: usize| [&words[..index], &words[index + 1..]].concat().join(".");
    let idle = (1..words.len()).rev().filter(is_idle);
    // Only the last is tried together with others: all subsets would be too many.
    let (index, mut signatures) = (idle.clone())
        .find_map(|index| Some((index, look_up(&without(index), platform).ok()?)))
        .or_else(|| {
            let last = { idle }.next()?;
            Some((last, without_slips(&without(last), platform)?))
        })?;
    for signature in &mut signatures {
        signature.idle = Some(format!(
            "`.{}` is repeated or has no effect in {}",
            words[index],
            quoted(form)
        ));
    }
    Some(signatures)
}

fn look_up(form: &str, platform: Platform) -> Result<Vec<Signature>, Refusal> {
    let opcode = form.split('.').next().unwrap_or_default();
    let rows = table::rows(opcode);
    let refuse = |part: Range<usize>, message| Err(Refusal { part, message });
    if rows.is_empty() {
        return refuse(
            0..opcode.len(),
            format!(
                "unknown instruction {}{}",
                quoted(opcode),
                suggestion(opcode, table::opcodes())
            ),
        );
    }
    if form.split('.').count() > MAX_MODIFIERS {
        return refuse(
            0..form.len(),
            format!("`{opcode}` has more modifiers than any instruction takes"),
        );
    }

    // As in ptxas, the longest mnemonic wins: `mul.lo` is not `mul` with `.lo`.
    let longest = rows
        .iter()
        .filter(|row| after_mnemonic(row.mnemonic, form).is_some())
        .map(|row| row.mnemonic.len())
        .max();
    let named = || {
        rows.iter()
            .filter(|row| Some(row.mnemonic.len()) == longest)
    };
    let words: Vec<_> = form[longest.unwrap_or(0)..].split('.').skip(1).collect();
    let has_all_words = |row: &&Row| {
        words
            .iter()
            .rev()
            .all(|word| row.slots.iter().any(|slot| slot.find(word).is_some()))
    };
    let fits: Vec<_> = named()
        .filter(has_all_words)
        .filter_map(|row| Fit::new(row, form))
        .collect();
    let mut signatures = Vec::new();
    for fit in fits
        .iter()
        .filter(|fit| fit.distance() == 0 && !fit.is_too_wide())
    {
        let lacking = fit.lacking(form, platform);
        let lists = Modifiers(&fit.modifiers).operand_lists(&fit.row.operands);
        signatures.extend(lists.into_iter().map(|operands| Signature {
            operands,
            lacking: lacking.clone(),
            idle: None,
        }));
    }
    // A form that only old versions have is better told what it lacks today.
    let only_obsolete = fits
        .iter()
        .filter(|fit| fit.distance() == 0 && !fit.is_too_wide())
        .all(|fit| fit.row.needs.starts_with('<'));
    let is_usable = signatures
        .iter()
        .any(|signature| signature.lacking.is_none());
    if is_usable || !only_obsolete {
        signatures.sort_by_key(|signature| signature.lacking.is_some());
        return Ok(signatures);
    }
    let current =
        named().filter(|row| !row.needs.starts_with('<') || platform.lacks(&row.needs).is_none());
    let fits: Vec<_> = current.filter_map(|row| Fit::new(row, form)).collect();
    Err(explain(form, rows, &fits))
}

fn dotted<'w>(words: impl IntoIterator<Item = &'w str>) -> String {
    let mut names: Vec<String> = Vec::new();
    for name in words.into_iter().map(|word| format!("`.{word}`")) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    one_of(&names)
}

fn words_of(slot: &'static Slot) -> impl Iterator<Item = &'static str> {
    slot.words.iter().map(|word| &*word.text)
}

fn explain(form: &str, rows: &'static [Row], fits: &[Fit<'_>]) -> Refusal {
    let blame = |word: &str, message| {
        let start = word.as_ptr().addr() - form.as_ptr().addr();
        Refusal {
            part: start.saturating_sub(1)..start + word.len(),
            message,
        }
    };
    let opcode = form.split('.').next().unwrap_or_default();
    let own_words = || {
        rows.iter().flat_map(|row| {
            row.slots
                .iter()
                .flat_map(words_of)
                .chain(row.mnemonic.split('.').skip(1))
        })
    };
    if let Some(word) = form
        .split('.')
        .skip(1)
        .find(|word| !table::MODIFIERS.contains(word))
    {
        let near = nearest(word, own_words())
            .map_or_else(String::new, |near| format!("; did you mean `.{near}`?"));
        return blame(
            word,
            format!(
                "unknown modifier {} for `{opcode}`{near}",
                quoted(&format!(".{word}"))
            ),
        );
    }
    let least = fits.iter().map(Fit::distance).min();
    if least != Some(0)
        && let Some(message) = longer_mnemonics(form, rows, fits)
    {
        return blame(form, message);
    }
    let closest: Vec<_> = fits
        .iter()
        .filter(|fit| Some(fit.distance()) == least)
        .collect();
    let Some(&best) = closest.first() else {
        return blame(form, format!("{} is not an instruction", quoted(form)));
    };
    let mnemonic = best.row.mnemonic;
    let rivals = closest.iter().filter(|fit| fit.spare == best.spare);
    let wanted: Vec<_> = rivals
        .filter_map(|fit| fit.missing().next())
        .flat_map(words_of)
        .collect();
    let Some(word) = best.spare.first().map(|&index| best.modifiers[index]) else {
        return blame(
            form,
            match wanted.first() {
                None => format!("the vector of {} is too wide", quoted(form)),
                Some(first) if ValueType::from_name(first).is_some() => {
                    format!("{} needs a type: {}", quoted(form), dotted(wanted))
                }
                Some(_) => format!("{} needs {}", quoted(form), dotted(wanted)),
            },
        );
    };
    let rival = best
        .slots()
        .find_map(|(slot, held)| slot.find(word).and(held));
    let known_here = fits
        .iter()
        .any(|fit| fit.row.slots.iter().any(|slot| slot.find(word).is_some()));
    blame(
        word,
        match rival {
            _ if !wanted.is_empty() => format!(
                "expected {} in place of `.{word}` in {}",
                dotted(wanted),
                quoted(form)
            ),
            Some(held) if held == word => format!("`.{word}` is repeated in {}", quoted(form)),
            Some(held) => format!("`.{word}` conflicts with `.{held}` in {}", quoted(form)),
            None if known_here => format!(
                "`.{word}` conflicts with the other modifiers of {}",
                quoted(form)
            ),
            None => format!("`{mnemonic}` does not take `.{word}`"),
        },
    )
}

/// Says so if the form lacks only a part of its mnemonic, as `mul.s32` lacks `.lo`.
fn longer_mnemonics(form: &str, rows: &'static [Row], fits: &[Fit<'_>]) -> Option<String> {
    let mut choices: Vec<String> = Vec::new();
    for row in rows {
        let shared = form
            .split('.')
            .zip(row.mnemonic.split('.'))
            .take_while(|(a, b)| a == b)
            .count();
        let parts: Vec<_> = row.mnemonic.split('.').collect();
        let rest = form
            .split('.')
            .skip(shared)
            .filter(|word| !parts.contains(word));
        let mended = parts
            .iter()
            .copied()
            .chain(rest)
            .collect::<Vec<_>>()
            .join(".");
        let name = format!("`{}`", row.mnemonic);
        let helps = fits.is_empty()
            || (parts.len() == shared + 1
                && Fit::new(row, &mended).is_some_and(|fit| fit.distance() == 0));
        if helps && !choices.contains(&name) {
            choices.push(name);
        }
    }
    let has_plain_repair = fits.iter().any(|fit| fit.spare.is_empty());
    (!choices.is_empty() && !has_plain_repair)
        .then(|| format!("{} must start with {}", quoted(form), one_of(&choices)))
}
