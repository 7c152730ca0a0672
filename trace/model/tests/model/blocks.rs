//! Blocks, their holders and their checkpoints agree with a plain table of each unit's last block.

use crate::calls::*;
use std::collections::BTreeMap;
use trace_model::{
    BlockChange, BlockSource, Checkpoint, DeferredModel, Ledger, Model, Moment, Stamp,
};

const START: u64 = 0x10000;
const UNIT: u64 = 512;
const UNITS: usize = 64;

fn made(address: u64, size: u64, source: BlockSource) -> BlockChange {
    BlockChange::Made {
        address,
        size,
        source,
    }
}

fn live(model: &Model) -> Vec<(u64, u64, u64, u32)> {
    let blocks = model.live_blocks();
    Vec::from_iter(blocks.map(|one| (one.id, one.address, one.size, one.stack)))
}

#[test]
fn every_view_of_random_blocks_agrees_with_a_table() {
    for seed in 0..20 {
        let (mut random, source) = (fastrand::Rng::with_seed(seed), BlockSource::PyTorch);
        let (mut model, mut deferred) = (Model::default(), DeferredModel::default());
        let (mut ledger, mut file) = (Ledger::default(), Vec::new());
        let segment = allocate(START, UNIT * UNITS as u64);
        segment.on(&mut model);
        segment.on(deferred.current());
        ledger.apply(&segment.call(), segment.records(), Moment::default());
        // Each unit's last block: its id, first unit and stack, and whether it is live.
        let mut units = [None::<(u64, usize, u32, bool)>; UNITS];
        let (mut count, mut peak) = (0, BTreeMap::<u32, u64>::new());
        for step in 0..400 {
            let at = if step == 0 { 0 } else { random.usize(..UNITS) };
            let (stack, address) = (random.u32(..4), |unit| START + UNIT * unit as u64);
            let change = if let Some((id, first, _, true)) = units[at] {
                let own = units.iter_mut().flatten().filter(|unit| unit.0 == id);
                own.for_each(|unit| unit.3 = false);
                let address = address(first);
                BlockChange::Freed { address, source }
            } else {
                let free = units[at..].iter_mut().take(random.usize(1..12));
                count += 1;
                let taken = (free.take_while(|unit| unit.is_none_or(|unit| !unit.3)))
                    .map(|unit| *unit = Some((count, at, stack, true)));
                made(address(at), UNIT * taken.count() as u64, source)
            };
            model.change_blocks(change, stack, Stamp::default());
            deferred.change_blocks(change, stack);
            ledger.change_blocks(change, stack, Stamp::default());

            let mut held = BTreeMap::new();
            for (index, unit) in units.iter().enumerate() {
                let id = |wanted| unit.filter(|unit| unit.3 == wanted).map(|unit| unit.0);
                let found = [Model::block, Model::freed_block]
                    .map(|find| find(&model, address(index) + 7).map(|found| found.0.id));
                assert_eq!(found, [id(true), id(false)], "seed {seed}, step {step}");
                assert_eq!(model.is_spare(address(index)), id(true).is_none());
                if let Some((_, _, stack, true)) = unit {
                    *held.entry(*stack).or_default() += UNIT;
                }
            }
            if held.values().sum::<u64>() > peak.values().sum() {
                peak = held;
            }
            let shares = model.peak().1.map(|(stack, share)| (stack, share.bytes));
            assert_eq!(BTreeMap::from_iter(shares), peak);
            if step % 50 == 49 {
                assert_eq!(live(deferred.current()), live(&model));
                let frame = ledger.changes(step).or_else(|| ledger.whole(step));
                file.extend(frame.unwrap().compressed().unwrap());
                let folder = tempfile::tempdir().unwrap();
                std::fs::write(folder.path().join(Checkpoint::FILE), &file).unwrap();
                let restored = Checkpoint::first_from(folder.path(), step).unwrap().model;
                assert_eq!(live(&restored), live(&model));
                assert_eq!(restored.level(), model.level());
            }
        }
    }
}

#[test]
fn nvtx_resizes_and_clears_its_own_blocks_and_they_end_with_their_allocation() {
    let mut model = Model::default();
    allocate(START, 0x8000).on(&mut model);
    let changes = [
        made(START + 0x1000, 0x1000, BlockSource::PyTorch),
        // One inside another allocator's, one that is resized, and one outside the driver's memory.
        made(START + 0x1000, 0x100, BlockSource::Nvtx),
        made(START + 0x4000, 0x100, BlockSource::Nvtx),
        made(START + 0x4000, 0x200, BlockSource::Nvtx),
        made(0x100, 0x100, BlockSource::Nvtx),
    ];
    for change in changes {
        model.change_blocks(change, 0, Stamp::default());
    }
    let expected = [
        (1, START + 0x1000, 0x1000, 0),
        (4, START + 0x4000, 0x200, 0),
    ];
    assert_eq!(live(&model), expected);
    // Nobody has told of what lies between them.
    assert_eq!(model.extent(START), Some(START..START + 0x8000));
    let (address, size) = (START, u64::MAX);
    model.change_blocks(BlockChange::Cleared { address, size }, 0, Stamp::default());
    assert_eq!(live(&model), expected[..1]);
    assert_eq!(model.extent(START + 0x4000), None);
    free(START).on(&mut model);
    assert_eq!((live(&model), model.level()), Default::default());
    assert_eq!(model.freed_block(START + 0x4000), None);
}
