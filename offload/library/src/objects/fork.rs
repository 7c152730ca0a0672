//! Gives a forked child its own copy of each managed object, because managed memory is not inherited.

use super::registry::{self, Held};
use super::{managed::Block, tracking};
use crate::os::process::{self, SavedFlags};
use crate::os::untracked::Untracked;
use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

/// A managed block, and the address of its copy.
type Copy = (Block, *mut c_void);

/// The registry stays locked across the fork, so that the child gets it whole.
type Forking = (Vec<Copy>, Held);

thread_local!(static FORKING: Cell<Option<ManuallyDrop<Forking>>> = const { Cell::new(None) });

pub fn before() {
    // The driver may fork for its own ends.
    if !tracking::is_on() || Untracked::is_entered() {
        return;
    }
    let (_flags, held) = (SavedFlags::save(), registry::hold());
    let blocks = held.objects.values().filter_map(|object| object.block);
    let copy_out = |block: Block| {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new, and as large as the block, which the locked registry keeps alive.
        unsafe {
            let copy = libc::mmap(null_mut(), block.capacity, access, kind, -1, 0);
            if copy == libc::MAP_FAILED {
                process::say("there is no memory to copy a managed object for a forked child");
                return None;
            }
            copy.copy_from_nonoverlapping(block.address as _, block.capacity);
            Some((block, copy))
        }
    };
    let copies = blocks.filter(|_| !process::is_forked());
    let copies = copies.filter_map(copy_out).collect();
    FORKING.set(Some(ManuallyDrop::new((copies, held))));
}

/// Gives `each` the copy, its size and the object's address, and unlocks the registry.
fn after(each: impl Fn(*mut c_void, usize, usize)) {
    if let Some((copies, _held)) = FORKING.take().map(ManuallyDrop::into_inner) {
        let _flags = SavedFlags::save();
        (copies.iter()).for_each(|(block, copy)| each(*copy, block.capacity, block.address));
    }
}

pub fn in_parent() {
    // SAFETY: the copy is ours alone.
    after(|copy, bytes, _| _ = unsafe { libc::munmap(copy, bytes) });
}

pub fn in_child() {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: those pages were the object's alone, and are of no use here as they are.
    after(|copy, bytes, object| _ = unsafe { libc::mremap(copy, bytes, bytes, flags, object) });
}
