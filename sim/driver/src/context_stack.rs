//! Each thread's stack of contexts.

use crate::device::require_init;
use crate::entry_point::{Status, require};
use crate::errors::{INVALID_CONTEXT, OUT_OF_MEMORY};
use crate::handles::Handle;
use std::cell::Cell;

const MAX_DEPTH: usize = 32;

// Plain cells have no destructor, so they still work while a thread or the process exits.
thread_local! {
    pub static CURRENT: Cell<Handle> = const { Cell::new(0) };
    static BELOW: [Cell<Handle>; MAX_DEPTH] = const { [const { Cell::new(0) }; MAX_DEPTH] };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// The calling thread's context.
pub fn current() -> Status<Handle> {
    require_init()?;
    Some(CURRENT.get())
        .filter(|&context| context != 0)
        .ok_or(INVALID_CONTEXT)
}

pub fn push(context: Handle) -> Status {
    let depth = DEPTH.get();
    require(depth < MAX_DEPTH, OUT_OF_MEMORY)?;
    BELOW.with(|below| below[depth].set(CURRENT.replace(context)));
    DEPTH.set(depth + 1);
    Ok(())
}

pub fn pop() -> Handle {
    let depth = DEPTH.get().checked_sub(1);
    DEPTH.set(depth.unwrap_or(0));
    CURRENT.replace(depth.map_or(0, |depth| BELOW.with(|below| below[depth].get())))
}
