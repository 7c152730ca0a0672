//! Memory counts where its pool or block lies, and once.

use crate::calls::*;
use cuda_api::{MemoryKind, id};
use trace_model::Model;

fn held(model: &Model) -> [u64; 2] {
    [model.device_usage().held, model.host_usage().held]
}

#[test]
fn memory_from_a_pool_is_of_the_pools_kind() {
    let mut model = Model::default();
    create_pool(1, PINNED, DEVICE).on(&mut model);
    create_pool(2, PINNED, HOST_NUMA).on(&mut model);
    create_pool(3, MANAGED, HOST).on(&mut model);
    let memory = [(0, &4u64.to_le_bytes()[..]), (1, &fields(&[HOST]))];
    recorded(id::cuMemGetDefaultMemPool, &[1, 9, PINNED.into()], &memory).on(&mut model);
    giving(id::cuCtxCreate_v2, &[1, 0, 0], 0xa).on(&mut model);
    let kinds = [1, 2, 3, 4].map(|pool| {
        let call = giving(
            id::cuMemAllocFromPoolAsync,
            &[1, 1 << pool, pool, 0],
            pool << 12,
        );
        call.on(&mut model).unwrap().kind
    });
    use MemoryKind::{Managed, Pinned, Pooled};
    assert_eq!(kinds, [Pooled, Pinned, Managed, Pinned]);
    plain(id::cuCtxDestroy_v2, &[0xa]).on(&mut model);
    assert_eq!(held(&model), [2 + 8, 4 + 16]);
}

#[test]
fn a_block_counts_once_until_its_last_reference_and_mapping_are_gone() {
    let mut model = Model::default();
    create_block(5, 0x1000, DEVICE).on(&mut model);
    assert_eq!(held(&model), [0x1000, 0]);
    map(0x1000, 0x1000, 5).on(&mut model);
    map(0x2000, 0x1000, 5).on(&mut model);
    plain(id::cuMemRelease, &[5]).on(&mut model);
    plain(id::cuMemUnmap, &[0x1000, 0x1000]).on(&mut model);
    giving(id::cuMemRetainAllocationHandle, &[1, 0x2008], 5).on(&mut model);
    plain(id::cuMemUnmap, &[0x2000, 0x1000]).on(&mut model);
    assert_eq!(held(&model), [0x1000, 0]);
    plain(id::cuMemRelease, &[5]).on(&mut model);
    assert_eq!((held(&model), model.device_usage().peak), ([0, 0], 0x1000));
}

#[test]
fn imported_multicast_and_host_blocks_take_no_device_memory() {
    let mut model = Model::default();
    giving(id::cuMemImportFromShareableHandle, &[1, 20, 1], 5).on(&mut model);
    giving(id::cuMulticastCreate, &[1, 9], 6).on(&mut model);
    create_block(7, 0x1000, HOST_NUMA).on(&mut model);
    let mappings =
        [5, 6, 7].map(|handle| map(handle << 12, 0x1000, handle).on(&mut model).unwrap());
    assert_eq!(held(&model), [0, 0x1000]);
    let facts = mappings.map(|mapping| (mapping.is_owned(), mapping.is_host()));
    assert_eq!(facts, [(false, false), (false, false), (true, true)]);
}

#[test]
fn room_follows_mappings_as_they_come_and_go() {
    let (mut model, mut random) = (Model::default(), fastrand::Rng::with_seed(2));
    let mut mapped = [false; 12];
    for _ in 0..500 {
        let page = random.usize(1..mapped.len());
        match std::mem::replace(&mut mapped[page], true) {
            false => map((page as u64) << 12, 0x1000, 5).on(&mut model),
            true => {
                mapped[page] = false;
                plain(id::cuMemUnmap, &[(page as u64) << 12, 0x1000]).on(&mut model)
            }
        };
        for page in 0..mapped.len() {
            let pages = mapped[page..].iter().take_while(|is| **is).count() as u64;
            assert_eq!(model.room((page as u64) << 12).unwrap_or(0), pages << 12);
        }
    }
}
