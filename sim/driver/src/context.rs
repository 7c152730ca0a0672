//! Contexts. All of them share the device's objects.

use crate::arguments::Out;
use crate::context_stack::{CURRENT, current, pop, push};
use crate::device::{require_device, require_init};
use crate::entry_point::{Status, require};
use crate::errors::INVALID_CONTEXT;
use crate::execution::wait;
use crate::handles::Handle;
use crate::state::{state, state_in_context};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub const PRIMARY: Handle = 0x100 << 32;

static PRIMARY_USERS: AtomicU32 = AtomicU32::new(0);
static PRIMARY_FLAGS: AtomicU32 = AtomicU32::new(0);

pub fn retain_primary(context: Out<Handle>, device: i32) -> Status {
    require_device(device)?;
    context.set(PRIMARY)?;
    PRIMARY_USERS.fetch_add(1, Relaxed);
    Ok(())
}

fn require_live(context: Handle) -> Status {
    require_init()?;
    require(
        context == PRIMARY || state()?.contexts.get(context).is_ok(),
        INVALID_CONTEXT,
    )
}

fn create(context: Out<Handle>, device: i32) -> Status {
    require_device(device)?;
    context.set_with(|| {
        let handle = state()?.contexts.add(());
        push(handle).map(|()| handle)
    })
}

/// The number that `cuCtxGetId` gives.
pub fn id(context: Handle) -> Status<u64> {
    match context {
        PRIMARY => Ok(PRIMARY as u64),
        _ => state()?.contexts.id(context).map_err(|_| INVALID_CONTEXT),
    }
}

entry_points! {
    fn [cuCtxGetId @ 12000] (context: Handle, number: Out<u64>) {
        number.set(id(if context == 0 { current()? } else { context })?)
    }
    fn [cuThreadExchangeStreamCaptureMode @ 10010] (mode: Out<u32>) {
        thread_local!(static MODE: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
        mode.set(MODE.replace(mode.get()?))
    }
    fn [cuCtxCreate_v2 @ 3020] (context: Out<Handle>, _flags: u32, device: i32) {
        create(context, device)
    }
    fn [cuCtxCreate_v3 @ 11040] (
        context: Out<Handle>, _affinity: usize, _count: i32, _flags: u32, device: i32,
    ) {
        create(context, device)
    }
    fn [cuCtxCreate_v4 @ 12050] (context: Out<Handle>, _params: usize, _flags: u32, device: i32) {
        create(context, device)
    }
    fn [cuCtxDestroy_v2 @ 4000] (context: Handle) {
        state()?.contexts.remove(context).map_err(|_| INVALID_CONTEXT)?;
        if CURRENT.get() == context {
            pop();
        }
        Ok(())
    }
    fn [cuCtxPushCurrent_v2 @ 4000] (context: Handle) {
        require_live(context)?;
        push(context)
    }
    fn [cuCtxPopCurrent_v2 @ 4000] (context: Out<Handle>) {
        current()?;
        context.set_optional(pop());
        Ok(())
    }
    fn [cuCtxSetCurrent @ 4000] (context: Handle) {
        if context == 0 {
            pop();
            return require_init();
        }
        require_live(context)?;
        CURRENT.set(context);
        Ok(())
    }
    fn [cuCtxGetCurrent @ 4000] (context: Out<Handle>) {
        require_init()?;
        context.set(CURRENT.get())
    }
    fn [cuCtxGetDevice @ 2000] (device: Out<i32>) {
        current()?;
        device.set(0)
    }
    fn [cuCtxGetDevice_v2 @ 13000] (device: Out<i32>, context: Handle) {
        if context == 0 {
            current()?;
        }
        device.set(0)
    }
    fn [cuCtxGetApiVersion @ 3020] (_context: Handle, version: Out<u32>) {
        require_init()?;
        version.set(3020)
    }
    fn [cuCtxSynchronize @ 2000] () {
        wait(|| state_in_context()?.wait_for_device())
    }
    fn [cuCtxSynchronize_v2 @ 13000] (context: Handle) {
        require_live(if context == 0 { current()? } else { context })?;
        wait(|| state()?.wait_for_device())
    }
    fn [cuDevicePrimaryCtxRetain @ 7000] (context: Out<Handle>, device: i32) {
        retain_primary(context, device)
    }
    fn [cuDevicePrimaryCtxRelease @ 7000, cuDevicePrimaryCtxRelease_v2 @ 11000] (device: i32) {
        require_device(device)?;
        let released = PRIMARY_USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1));
        require(released.is_ok(), INVALID_CONTEXT)
    }
    fn [cuDevicePrimaryCtxSetFlags_v2 @ 11000] (device: i32, flags: u32) {
        require_device(device)?;
        PRIMARY_FLAGS.store(flags, Relaxed);
        Ok(())
    }
    fn [cuDevicePrimaryCtxGetState @ 7000] (device: i32, flags: Out<u32>, active: Out<i32>) {
        require_device(device)?;
        flags.set(PRIMARY_FLAGS.load(Relaxed))?;
        active.set((PRIMARY_USERS.load(Relaxed) > 0).into())
    }
}
