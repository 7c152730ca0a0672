//! A context's memory lasts as long as `cuda.h` says that the context does.

use crate::calls::*;
use cuda_api::id;
use trace_model::Model;

const GREEN: u64 = 0x60;

fn enter_green(model: &mut Model) {
    giving(id::cuGreenCtxCreate, &[1, 5, 0, 1], GREEN).on(model);
    giving(id::cuCtxFromGreenCtx, &[1, GREEN], 0x70).on(model);
    plain(id::cuCtxSetCurrent, &[0x70]).on(model);
}

#[test]
fn a_green_context_holds_the_primary_one_and_allocates_in_it() {
    let mut model = Model::default();
    giving(id::cuDevicePrimaryCtxRetain, &[1, 0], 0xa).on(&mut model);
    plain(id::cuCtxSetCurrent, &[0xa]).on(&mut model);
    allocate(0x1000, 8).on(&mut model);
    enter_green(&mut model);
    allocate(0x2000, 8).on(&mut model);
    plain(id::cuDevicePrimaryCtxRelease_v2, &[0]).on(&mut model);
    assert_eq!(model.live().count(), 2);
    giving(id::cuDevicePrimaryCtxRetain, &[1, 0], 0xa).on(&mut model);
    plain(id::cuGreenCtxDestroy, &[GREEN]).on(&mut model);
    assert_eq!(model.live().count(), 2);
    plain(id::cuDevicePrimaryCtxRelease_v2, &[0]).on(&mut model);
    assert_eq!(model.live().count(), 0);
}

#[test]
fn a_green_context_can_be_all_that_holds_the_primary_one() {
    let mut model = Model::default();
    enter_green(&mut model);
    allocate(0x1000, 8).on(&mut model);
    plain(id::cuGreenCtxDestroy, &[GREEN]).on(&mut model);
    assert_eq!(model.lost_with_context().len(), 1);
}

#[test]
fn the_last_detach_destroys_a_context() {
    let mut model = Model::default();
    giving(id::cuCtxCreate_v2, &[1, 0, 0], 0xa).on(&mut model);
    allocate(0x1000, 8).on(&mut model);
    giving(id::cuCtxAttach, &[1, 0], 0xa).on(&mut model);
    plain(id::cuCtxDetach, &[0xa]).on(&mut model);
    assert_eq!((model.device_usage().held, model.context(0)), (8, 0xa));
    plain(id::cuCtxDetach, &[0xa]).on(&mut model);
    assert_eq!((model.device_usage().held, model.context(0)), (0, 0));
}
