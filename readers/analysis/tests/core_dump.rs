//! The reader of core dumps, on every cut of a dump and on seeded damage.

#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../../tests/end_to_end/core_dumps/building.rs"]
mod building;

use analysis::core_dump::{Dump, Error};
use building::{CALL, LATER_STORE, Plan, USUAL};

#[test]
fn every_cut_is_called_one() {
    let whole = USUAL.build();
    for length in 0..whole.len() {
        let cut = Dump::parse(&whole[..length]);
        assert!(
            matches!(cut, Err(Error::CutOff(at)) if at == length as u64),
            "{length}: {cut:?}"
        );
    }
}

#[test]
fn no_damage_makes_the_reader_panic_or_run_on() {
    let whole = Plan {
        offset: LATER_STORE,
        called_from: Some(CALL),
        ..USUAL
    }
    .build();
    let (mut random, mut read, mut refused) = (fastrand::Rng::with_seed(17), 0, 0);
    for _ in 0..10_000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..=8) {
            let at = random.usize(..bytes.len() - 8);
            match random.u8(..4) {
                0 => bytes[at] = random.u8(..),
                1 => bytes[at] ^= 1 << random.u8(..8),
                2 => bytes[at..at + 8].fill(0),
                _ => bytes[at..at + 8].fill(0xff),
            }
        }
        match Dump::parse(&bytes) {
            Ok(dump) => {
                assert!(dump.frames.len() <= 64);
                read += 1;
            }
            Err(_) => refused += 1,
        }
    }
    assert!(
        read > 500 && refused > 500,
        "{read} read, {refused} refused"
    );
}
