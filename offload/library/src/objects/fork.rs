//! Gives a forked child its own copy of each managed object, because managed memory is not inherited.

use super::registry::{self, Held};
use super::{managed::Block, tracking};
use crate::os::process::{self, SavedFlags};
use crate::os::untracked::Untracked;
use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

struct Copy {
    object: *mut c_void,
    copy: *mut c_void,
    bytes: usize,
}

/// The registry stays locked across the fork, so that the child gets it whole.
struct Forking {
    copies: Vec<Copy>,
    _held: Held,
}

thread_local!(static FORKING: Cell<Option<ManuallyDrop<Forking>>> = const { Cell::new(None) });

pub fn before() {
    // The driver may fork for its own ends.
    if !tracking::is_on() || Untracked::is_entered() {
        return;
    }
    let (_flags, held) = (SavedFlags::save(), registry::hold());
    let blocks = held.objects.values().filter_map(|object| object.block);
    let copy = |block: Block| {
        let (object, bytes) = (block.address as *mut c_void, block.capacity);
        let (access, kind) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: the mapping is new, and as large as the block, which cannot be freed meanwhile.
        unsafe {
            let copy = libc::mmap(null_mut(), bytes, access, kind, -1, 0);
            if copy == libc::MAP_FAILED {
                process::say("there is no memory to copy a managed object for a forked child");
                return None;
            }
            copy.copy_from_nonoverlapping(object, bytes);
            Some(Copy {
                object,
                copy,
                bytes,
            })
        }
    };
    let copies = blocks
        .filter(|_| !process::is_forked())
        .filter_map(copy)
        .collect();
    FORKING.set(Some(ManuallyDrop::new(Forking {
        copies,
        _held: held,
    })));
}

fn after(each: impl Fn(&Copy)) {
    if let Some(forking) = FORKING.take().map(ManuallyDrop::into_inner) {
        let _flags = SavedFlags::save();
        forking.copies.iter().for_each(each);
    }
}

pub fn in_parent() {
    // SAFETY: the copy is ours alone.
    after(|it| _ = unsafe { libc::munmap(it.copy, it.bytes) });
}

pub fn in_child() {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: those pages were the object's alone, and are of no use here as they are.
    after(|it| _ = unsafe { libc::mremap(it.copy, it.bytes, it.bytes, flags, it.object) });
}
