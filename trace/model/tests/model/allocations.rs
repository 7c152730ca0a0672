//! Allocations begin and end with their calls.

use crate::calls::*;
use cuda_api::{FUNCTIONS, id};
use trace_model::{Cause, Direction, Model, Moment, limits, transfers};

fn between(start: u64, end: u64) -> Moment {
    Moment {
        tid: start as u32,
        start,
        end,
    }
}

#[test]
fn a_slow_allocation_gets_the_address_of_a_later_free() {
    let mut model = Model::default();
    model.apply_at_start(&allocate(0x1000, 64).call(), between(0, 1));
    model.apply_at_start(&allocate(0x1000, 32).call(), between(2, 9));
    assert_eq!(found(&model, 0x1000), Some((1, 0)));
    model.apply_at_start(&free(0x1000).call(), between(3, 4));
    model.advance(9);
    assert_eq!(found(&model, 0x1008), Some((2, 8)));
    assert_eq!(model.device_usage().peak, 64);
}

#[test]
fn a_slow_free_spares_the_next_allocation_at_its_address() {
    let mut model = Model::default();
    model.apply(&allocate(0x1000, 64).call(), between(0, 1));
    model.apply(&allocate(0x1000, 32).call(), between(3, 4));
    model.apply(&free(0x1000).call(), between(2, 9));
    assert_eq!(found(&model, 0x1000), Some((2, 0)));
    assert_eq!(model.device_usage().held, 32);
}

#[test]
fn a_context_takes_only_its_own_allocations_with_it() {
    let mut model = Model::default();
    giving(id::cuCtxCreate_v2, &[1, 0, 0], 0xa).on(&mut model);
    allocate(0x1000, 8).on(&mut model);
    giving(id::cuCtxCreate_v2, &[1, 0, 0], 0xb).on(&mut model);
    allocate(0x2000, 8).on(&mut model);
    giving(id::cuMemAllocAsync, &[1, 8, 0], 0x3000).on(&mut model);
    recorded(id::cuCtxDestroy_v2, &[0xb], &[]).on(&mut model);
    assert_eq!(model.live().map(|live| live.id).collect::<Vec<_>>(), [1, 3]);
    assert_eq!(
        model.find_ended(0x2000).unwrap().0.ended.unwrap().cause,
        Cause::Context
    );
    assert_eq!(model.context(0), 0xa);
}

#[test]
fn a_global_is_one_allocation_until_its_library_goes() {
    let mut model = Model::default();
    giving(id::cuLibraryGetModule, &[1, 0x77], 0x88).on(&mut model);
    let memory: [(usize, &[u8]); 3] = [
        (0, &0x1000u64.to_le_bytes()),
        (1, &16u64.to_le_bytes()),
        (3, b"table"),
    ];
    let first = recorded(id::cuModuleGetGlobal_v2, &[1, 1, 0x88, 9], &memory).on(&mut model);
    assert_eq!(first.unwrap().name.unwrap(), "table");
    assert_eq!(
        recorded(id::cuLibraryGetGlobal, &[1, 1, 0x77, 9], &memory).on(&mut model),
        None
    );
    recorded(id::cuLibraryUnload, &[0x77], &[]).on(&mut model);
    assert_eq!(found(&model, 0x1000), None);
}

#[test]
fn mappings_join_up_and_one_unmap_ends_several() {
    let mut model = Model::default();
    for start in [0x1000, 0x2000, 0x3000] {
        recorded(id::cuMemMap, &[start, 0x1000, 0, 5, 0], &[]).on(&mut model);
    }
    allocate(0x4000, 8).on(&mut model);
    assert_eq!(model.room(0x1800), Some(0x2800));
    recorded(id::cuMemUnmap, &[0x2000, 0x2000], &[]).on(&mut model);
    assert_eq!(model.room(0x1800), Some(0x800));
    assert_eq!(model.live().count(), 2);
}

#[test]
fn registered_memory_is_found_by_its_device_address() {
    let mut model = Model::default();
    recorded(id::cuMemHostRegister_v2, &[0x1000, 64, 0], &[]).on(&mut model);
    giving(id::cuMemHostGetDevicePointer_v2, &[1, 0x1010, 0], 0x9010).on(&mut model);
    assert_eq!(
        [0x9000, 0x903f, 0x9040].map(|at| found(&model, at)),
        [Some((1, 0)), Some((1, 63)), None]
    );
    recorded(id::cuMemHostUnregister, &[0x1000], &[]).on(&mut model);
    assert_eq!(found(&model, 0x9000), None);
}

#[test]
fn imported_memory_lasts_until_its_last_close_and_learns_its_size() {
    let mut model = Model::default();
    let close = recorded(id::cuIpcCloseMemHandle, &[0x20_0000], &[]);
    for _ in 0..2 {
        giving(id::cuIpcOpenMemHandle_v2, &[1, 9, 1], 0x20_0000).on(&mut model);
    }
    close.on(&mut model);
    assert_eq!(
        [0x3f_ffff, 0x40_0000].map(|at| found(&model, at).is_some()),
        [true, false]
    );
    let range: [(usize, &[u8]); 2] = [
        (0, &0x20_0000u64.to_le_bytes()),
        (1, &0x40_0000u64.to_le_bytes()),
    ];
    recorded(id::cuMemGetAddressRange_v2, &[1, 1, 0x20_0000], &range).on(&mut model);
    assert_eq!(found(&model, 0x40_0000), Some((1, 0x20_0000)));
    close.on(&mut model);
    assert_eq!(model.live().count(), 0);
}

#[test]
fn the_model_tells_which_way_a_unified_copy_goes() {
    let mut model = Model::default();
    allocate(0x1000, 64).on(&mut model);
    let copy = |to, from| {
        transfers(&recorded(id::cuMemcpy, &[to, from, 8], &[]).call())
            .next()
            .unwrap()
    };
    assert_eq!(
        model.direction(&copy(0x1008, 0x5000)),
        Some(Direction::ToDevice)
    );
    assert_eq!(
        model.direction(&copy(0x5000, 0x1008)),
        Some(Direction::ToHost)
    );
}

#[test]
fn a_long_run_leaves_a_small_model() {
    let mut model = Model::default();
    let last = 3 * limits::ENDED as u64;
    for step in 1..=last {
        model.apply(&allocate(step << 12, 8).call(), between(0, 0));
        model.apply(&free((step - 1) << 12).call(), between(step, step));
    }
    let remembered = (1..last).filter(|step| model.find_ended(step << 12).is_some());
    assert!((limits::ENDED / 2..=limits::ENDED).contains(&remembered.count()));
}

#[test]
fn no_calls_make_it_panic_or_let_allocations_overlap() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut number = move || match random.u8(..8) {
        0 => u64::MAX - random.u64(..4),
        _ => random.u64(..64),
    };
    let mut model = Model::default();
    for _ in 0..40 {
        for function in FUNCTIONS
            .iter()
            .filter(|function| !function.roles.is_empty())
        {
            let words: Vec<_> = function.parameters.iter().map(|_| number()).collect();
            let bytes: Vec<_> = (0..64).flat_map(|_| number().to_le_bytes()).collect();
            let memory: Vec<_> = (0..words.len())
                .map(|index| (index, &bytes[8 * index..]))
                .collect();
            let call = recorded(function.id, &words, &memory);
            let before = model.clone();
            model.apply(&call.call(), Moment::default());
            assert!(Model::affects(function) || before.live().eq(model.live()));
            for transfer in transfers(&call.call()) {
                transfer.reach(&transfer.destination);
                model.room(transfer.destination.base);
            }
            let ranges = model.live().filter(|live| live.kind_name() != "array");
            let bounds = ranges.flat_map(|live| [live.address, live.end()]);
            assert!(bounds.is_sorted(), "{}", function.name);
        }
    }
}
