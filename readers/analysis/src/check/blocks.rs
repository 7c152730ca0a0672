//! Checks the addresses of copies and kernels against the blocks of a caching allocator.
//!
//! A call is judged when it is made. So a block may be freed, and given out again, while work that
//! was queued with it has yet to run.

use super::Kind;
use super::finding::{Innocence, Problem};
use crate::labels::block as label;
use crate::signature::{Class, Parameter, Signature};
use trace_model::{Block, Model, words};

/// A pointer may lie this far before its array, for indices that do not start at 0.
pub(super) const BEFORE_START: u64 = 64;
/// PyTorch rounds sizes up to this.
const ROUNDING: u64 = 512;
/// A smaller number may be a flag or a stride as well as a length.
const LEAST_LENGTH: u64 = 32;

/// Judges one side of a copy or memset, which touches `reach` bytes from an address on.
pub(super) fn region(address: u64, reach: u64, verb: &str, model: &Model) -> Option<Problem> {
    let live = || model.sure_block(address);
    let (block, offset) = model.freed_block(address).or_else(live)?;
    let (kind, flaw) = match block.freed {
        Some(_) => (Kind::UseAfterFree, ", which has been freed".to_owned()),
        None => {
            let excess = reach.checked_sub(block.size - offset).filter(|n| *n > 0)?;
            (Kind::OutOfBounds, format!(": {excess} too many"))
        }
    };
    let block_label = label(block);
    let message = format!("{reach} bytes are {verb} offset {offset} of {block_label}{flaw}");
    Some(Problem::about_block(kind, message, block, model))
}

/// Whether every word of a parameter is a pointer that the kernel is meant to use. Other structs
/// have unused slots, which hold old pointers.
pub(super) fn holds_only_pointers(parameter: &Parameter) -> bool {
    match parameter.class {
        Class::Pointer | Class::Unknown => parameter.place.size == 8,
        // The operands of PyTorch's elementwise kernels.
        Class::Aggregate => {
            (parameter.type_name.as_ref()).is_some_and(|name| name.starts_with("std::array<char*,"))
        }
        _ => false,
    }
}

/// A block of another argument that lies lower in a freed block's segment, and was made after the
/// free. cuSOLVER lays out parts of a workspace that it has not asked for, and passes those too.
fn newer_block_below<'a>(freed: &Block, arguments: &[u8], model: &'a Model) -> Option<&'a Block> {
    let blocks = words(arguments, 0).filter_map(|(_, word)| Some(model.block(word)?.0));
    let is_below = |live: &&Block| {
        let distance = freed.address.checked_sub(live.address);
        distance.is_some_and(|distance| Some(distance) < model.room(live.address))
    };
    let is_newer = |live: &&Block| freed.freed.is_some_and(|end| end.at < live.made.at);
    blocks.filter(is_below).filter(is_newer).last()
}

/// Judges a pointer among a launch's arguments. `argument` names it.
pub(super) fn pointer(
    address: u64,
    (signature, arguments): (&Signature, &[u8]),
    parameter: &Parameter,
    argument: impl FnOnce() -> String,
    model: &Model,
) -> Option<Problem> {
    let (freed, offset) = model.freed_block(address)?;
    let is_before_start = (model.block(address.saturating_add(BEFORE_START)))
        .is_some_and(|(_, offset)| offset < BEFORE_START);
    if is_before_start && offset > 0 {
        return None;
    }
    let is_told_length = |block: &Block| {
        let numbers = (signature.arguments(arguments))
            .filter(|(parameter, _)| parameter.class != Class::Float)
            .filter_map(|(parameter, bytes)| parameter.scalar(bytes));
        let mut sizes = (numbers.filter(|length| *length >= LEAST_LENGTH))
            .flat_map(|length| [1, 2, 4, 8].map(|element| length.saturating_mul(element)));
        sizes.any(|size| size <= block.size && block.size - size < ROUNDING)
    };
    // Blocks lie back to back. But an end pointer comes with its start or with its array's length,
    // and a pointer that comes with the freed block's length is none.
    let may_end = |live: &&Block| {
        let has_start = words(arguments, 0).any(|(_, at)| (live.address..live.end()).contains(&at));
        offset > 0 || ((has_start || is_told_length(live)) && !is_told_length(freed))
    };
    let before = model.block(address.wrapping_sub(1)).map(|(live, _)| live);
    let as_end =
        (before.filter(may_end)).map(|live| format!("is one past the end of {}", label(live)));
    let other_reading = as_end.or_else(|| {
        let is_cpp =
            |one: &Parameter| (one.type_name.as_ref()).is_some_and(|name| name.ends_with('*'));
        (parameter.class != Class::Aggregate && signature.parameters.iter().any(is_cpp))
            .then_some(())?;
        let workspace = newer_block_below(freed, arguments, model)?;
        Some(format!("is an unused address beyond {}", label(workspace)))
    });
    let stale = format!(
        "points to offset {offset} of {}, which has been freed",
        label(freed)
    );
    let message = match &other_reading {
        Some(other) => format!("{} either {stale}, or {other}", argument()),
        None => format!("{} {stale}", argument()),
    };
    Some(Problem {
        doubt: other_reading.map(|_| (address, Innocence::EndOfRange)),
        ..Problem::about_block(Kind::UseAfterFree, message, freed, model)
    })
}
