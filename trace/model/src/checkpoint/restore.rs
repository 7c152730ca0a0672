//! Builds a model from the frames of a file of checkpoints.

use super::Checkpoint;
use super::block_rows::RestoredBlocks;
use super::frame::{Frame, Head, rows, take_section};
use super::row::{Row, ended_allocation};
use crate::limits::{CHECKPOINT_ALLOCATIONS, CHECKPOINT_BYTES, ENDED_IN_CHECKPOINT};
use crate::{Allocation, Model, Moment};
use cuda_api::Call;
use std::collections::BTreeMap;
use std::ops::Range;
use trace_format::varint;

/// The first checkpoint that is not from before `ticks`, if all frames up to it are sound.
pub fn first_from(mut stored: &[u8], ticks: u64) -> Option<Checkpoint> {
    let (mut model, mut live, mut room) = (None, BTreeMap::new(), CHECKPOINT_BYTES);
    let mut blocks = RestoredBlocks::default();
    loop {
        let Frame(bytes) = Frame::take(&mut stored, room)?;
        room -= bytes.len() as u64;
        let mut bytes = bytes.as_slice();
        let [head, calls, added, removed, ended] = [(); 5].map(|()| take_section(&mut bytes));
        let [added_blocks, removed_blocks] =
            [(); 2].map(|()| take_section(&mut bytes).unwrap_or_default());
        blocks.take(added_blocks, removed_blocks)?;
        let head: Head = serde_json::from_slice(head?).ok()?;
        let mut rest = match head.model {
            Some(whole) => {
                let mut whole = whole.into_owned();
                index(&mut whole);
                whole
            }
            None => model?,
        };
        apply_calls(&mut rest, calls?)?;
        for [id] in rows(removed?) {
            live.remove(&id);
        }
        for row in rows(added?).map(Row::from_words) {
            live.insert(row.id, row);
            (live.len() <= CHECKPOINT_ALLOCATIONS).then_some(())?;
        }
        head.totals.restore(&mut rest);
        if let Some(stacks) = head.stacks {
            rest.contexts.restore(stacks);
        }
        if head.ticks >= ticks {
            let ended = rows(ended?).take(ENDED_IN_CHECKPOINT).map(ended_allocation);
            add_ended(&mut rest, ended.collect::<Option<_>>()?);
            for row in live.values() {
                add_live(&mut rest, row.allocation()?);
            }
            blocks.restore(head.blocks.into_owned(), &mut rest)?;
            return Some(Checkpoint {
                ticks: head.ticks,
                model: rest,
            });
        }
        model = Some(rest);
    }
}

/// Builds the tables that a stored model leaves out.
pub fn index(model: &mut Model) {
    for allocation in model.live.values().chain(model.arrays.values()) {
        model.indexes.add(allocation);
    }
    for (module, library) in &model.libraries {
        model.indexes.add_module(*library, *module);
    }
}

fn apply_calls(model: &mut Model, mut calls: &[u8]) -> Option<()> {
    while !calls.is_empty() {
        let [tid, start, end, context, count] = [(); 5].map(|()| varint::take(&mut calls));
        let [inputs, outputs] = [(); 2].map(|()| take_section(&mut calls));
        let (tid, start, end) = (tid? as u32, start?, end?);
        model.contexts.replace(tid, context?);
        model.count = count?;
        model.apply(&Call::decode(inputs?, outputs)?, Moment { tid, start, end });
    }
    model.lost_with_context.clear();
    Some(())
}

/// The live allocations that share an address with a range.
fn overlapping(model: &Model, range: Range<u64>) -> impl Iterator<Item = &Allocation> {
    let below = model.live.range(..range.end).rev().map(|(_, live)| live);
    below.take_while(move |live| live.end() > range.start)
}

fn add_ended(model: &mut Model, mut all: Vec<Allocation>) {
    all.sort_by_key(|ended| ended.ended.map(|end| end.site.at));
    for ended in all {
        let range = ended.address..ended.end();
        if overlapping(model, range.clone()).next().is_none() {
            model.forget_ended(range);
            model.ended.insert(ended.address, ended);
        }
    }
}

/// The totals already include it. Of two that overlap, the earlier must have ended unseen.
fn add_live(model: &mut Model, allocation: Allocation) {
    model.account(&allocation, u64::saturating_sub);
    let range = allocation.address..allocation.end();
    if overlapping(model, range).all(|other| other.id < allocation.id) {
        model.insert(allocation);
    }
}
