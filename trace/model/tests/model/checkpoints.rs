//! What a ledger writes gives a reader the model that the calls would have.

use crate::calls::*;
use cuda_api::id;
use tempfile::TempDir;
use trace_model::{Cause, Checkpoint, Ledger, Model, Moment};

/// Applies each call to a ledger, and to a model to compare with.
#[derive(Default)]
struct Process {
    ledger: Ledger,
    model: Model,
    ticks: u64,
    file: Vec<u8>,
}

impl Process {
    fn call(&mut self, tid: u32, recorded: Recorded) {
        self.ticks += 10;
        let (start, end) = (self.ticks - 5, self.ticks);
        let (call, moment) = (recorded.call(), Moment { tid, start, end });
        self.ledger.apply(&call, recorded.records(), moment);
        self.model.apply(&call, moment);
    }

    /// Gives the size of the frame.
    fn checkpoint(&mut self) -> usize {
        let frame = self.ledger.changes(self.ticks).unwrap_or_else(|| {
            self.file.clear();
            self.ledger.whole(self.ticks).unwrap()
        });
        let stored = frame.compressed().unwrap();
        self.file.extend(&stored);
        stored.len()
    }
}

fn read(name: &str, file: &[u8], ticks: u64) -> Option<Checkpoint> {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join(name), file).unwrap();
    Checkpoint::first_from(folder.path(), ticks)
}

fn any_call(random: &mut fastrand::Rng) -> Recorded {
    // Each sort of memory has addresses of its own, as with a driver.
    let (slot, size) = (random.u64(1..40) << 12, random.u64(1..0x1000));
    let (rare, mapped, small) = (slot + (1 << 20), slot + (2 << 20), random.u64(1..4));
    match random.u8(..24) {
        0..5 => allocate(slot, size),
        5 => giving(id::cuMemAllocFromPoolAsync, &[1, size, small, 0], slot),
        6 => giving(id::cuMemHostAlloc, &[1, size, 0], slot),
        7..11 => free(slot),
        11 => giving(id::cuMemHostAlloc, &[1, size, 4], rare),
        12 => free(rare),
        13 => create_pool(
            small,
            random.u32(PINNED..=MANAGED),
            random.u32(DEVICE..=HOST),
        ),
        14 => create_block(small, 0x1000, random.u32(DEVICE..=HOST)),
        15 => map(mapped, 0x1000, small),
        16 => plain(id::cuMemUnmap, &[mapped, 0x3000]),
        17 => plain(id::cuMemRelease, &[small]),
        18 | 19 => plain(id::cuCtxSetCurrent, &[small]),
        20 => plain(id::cuCtxPushCurrent_v2, &[small]),
        21 => giving(id::cuCtxPopCurrent_v2, &[1], small),
        22 => giving(id::cuCtxCreate_v2, &[1, 0, 0], small),
        _ => plain(id::cuCtxDestroy_v2, &[small]),
    }
}

#[test]
fn every_checkpoint_holds_what_the_model_did() {
    let (mut process, mut random) = (Process::default(), fastrand::Rng::with_seed(11));
    for _ in 0..8 {
        let mut models = Vec::new();
        for _ in 0..12 {
            for _ in 0..random.usize(1..120) {
                process.call(random.u32(1..3), any_call(&mut random));
            }
            process.checkpoint();
            models.push((process.ticks, process.model.clone()));
        }
        for (ticks, mut expected) in models {
            let mut found = read(Checkpoint::FILE, &process.file, ticks).unwrap().model;
            // The second round shows that the reader can go on from there.
            for _ in 0..2 {
                assert_eq!(
                    Vec::from_iter(found.live()),
                    Vec::from_iter(expected.live())
                );
                let facts = |model: &Model| {
                    let rooms = Vec::from_iter(model.live().map(|live| model.room(live.address)));
                    let usage = [model.device_usage(), model.host_usage()];
                    (
                        rooms,
                        usage,
                        model.count(),
                        model.ends(),
                        [1, 2].map(|tid| model.context(tid)),
                    )
                };
                assert_eq!(facts(&found), facts(&expected));
                for step in 1..30 {
                    let (call, end) = (any_call(&mut random), ticks + step);
                    for model in [&mut found, &mut expected] {
                        model.apply(
                            &call.call(),
                            Moment {
                                tid: 1,
                                start: end,
                                end,
                            },
                        );
                    }
                }
            }
        }
        process.ledger.start_again();
    }
}

#[test]
fn a_checkpoint_takes_space_only_for_what_changed() {
    let mut process = Process::default();
    for index in 1..=10_000 {
        process.call(1, allocate(index << 12, 256));
    }
    assert!(process.checkpoint() < 16 * 10_000);
    for _ in 0..10_000 {
        process.call(1, allocate(1 << 40, 256));
        process.call(1, free(1 << 40));
    }
    assert!(process.checkpoint() < 400);
    assert!(!process.ledger.is_wasteful());
    let model = read(Checkpoint::FILE, &process.file, process.ticks)
        .unwrap()
        .model;
    assert_eq!((model.live().count(), model.count()), (10_000, 20_000));
    assert_eq!(model.find_ended(1 << 40).unwrap().0.id, 20_000);
    for index in 1..=10_000 {
        process.call(1, free(index << 12));
    }
    process.checkpoint();
    assert!(process.ledger.is_wasteful());
}

#[test]
fn a_cut_or_damaged_file_gives_the_right_checkpoint_or_none() {
    let mut process = Process::default();
    for address in [0x1000, 0x2000] {
        process.call(1, allocate(address, 8));
        process.checkpoint();
    }
    let file = &process.file;
    assert!(read(Checkpoint::FILE, &file[..file.len() - 1], 0).is_some());
    for at in 0..file.len() {
        assert!(read(Checkpoint::FILE, &file[..at], process.ticks).is_none());
        let mut damaged = file.clone();
        damaged[at] ^= 0x10;
        if let Some(found) = read(Checkpoint::FILE, &damaged, process.ticks) {
            assert!(found.model.live().eq(process.model.live()));
        }
    }
}

#[test]
fn a_checkpoint_of_the_first_release_is_read() {
    let file = include_bytes!("allocations-1.json");
    let mut model = read("allocations-1.json", file, 0)
        .unwrap()
        .into_model(|_| 0);
    let live = Vec::from_iter(model.live().cloned());
    assert_eq!(
        Vec::from_iter(live.iter().map(|one| (one.kind_name(), one.size))),
        [
            ("plain", Some(4096)),
            ("mapped", Some(2 << 20)),
            ("mapped", Some(2 << 20))
        ]
    );
    assert_eq!(model.room(live[1].address), Some(4 << 20));
    plain(id::cuMemUnmap, &[live[1].address, 4 << 20]).on(&mut model);
    assert_eq!(model.device_usage().held, 4096);
    plain(id::cuDevicePrimaryCtxReset_v2, &[0]).on(&mut model);
    let ended = model.find_ended(live[0].address).unwrap().0.ended;
    assert_eq!(ended.unwrap().cause, Cause::Context);
}
