//! Our allocator, which stays out of the program's heap and takes no lock.
//!
//! A call may come from a signal handler that interrupted `malloc`, or this allocator, and a fork
//! may come at any time. Small blocks wait on one list for each size. Large ones are [`pages`].

use crate::os::{pages, processor};
use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use trace_format::block::PAGE;

/// Small blocks are cut from slabs of this size, which are never given back.
const SLAB: usize = 64 << 10;
/// Sizes go in steps of this up to eight times as much, and then in four steps for each doubling.
const SMALLEST: usize = size_of::<Run>();
const CLASSES: usize = 4 * (SLAB / SMALLEST).ilog2() as usize - 4;

/// Free blocks that lie side by side. It is kept in the first, so the others stay untouched.
#[repr(C)]
struct Run {
    next: AtomicUsize,
    blocks: AtomicUsize,
}

/// The first run, and a count of changes. That tells a run that was taken and given back meanwhile.
#[repr(align(64))]
struct FreeList([AtomicUsize; 2]);

static LISTS: [FreeList; CLASSES] =
    [const { FreeList([const { AtomicUsize::new(0) }; 2]) }; CLASSES];

impl FreeList {
    /// Replaces the first run with what `next` makes of it. Gives the one that it replaced.
    fn update(&self, next: impl Fn(usize) -> Option<usize>) -> Option<usize> {
        loop {
            let changes = self.0[1].load(Ordering::Acquire);
            let first = self.0[0].load(Ordering::Acquire);
            let new = [next(first)?, changes.wrapping_add(1)];
            // SAFETY: the list is aligned.
            if unsafe { processor::exchange_pair(&self.0, [first, changes], new) } {
                return Some(first);
            }
        }
    }

    /// # Safety
    /// So many free blocks of the list's size must lie at `start`, in a slab.
    unsafe fn push(&self, start: usize, blocks: usize) {
        // SAFETY: a block has the size and alignment of a run.
        let run = unsafe { &*(start as *const Run) };
        run.blocks.store(blocks, Ordering::Relaxed);
        self.update(|first| {
            run.next.store(first, Ordering::Relaxed);
            Some(start)
        });
    }

    fn pop(&self, size: usize) -> Option<*mut u8> {
        // SAFETY: slabs stay mapped. What is read from a run that another thread took is not used.
        let run = |start: usize| unsafe { (start as *const Run).as_ref() };
        let listed = || {
            let start = self.update(|at| Some(run(at)?.next.load(Ordering::Relaxed)))?;
            Some((start, run(start)?.blocks.load(Ordering::Relaxed)))
        };
        let slab = |start: *mut u8| (start as usize, SLAB / size);
        // While the kernel refused, another thread may have fetched a slab from the reserve.
        let (start, blocks) = (listed().or_else(|| pages::map(SLAB, 0).map(slab)))
            .or_else(listed)
            .or_else(|| pages::from_reserve(SLAB).map(slab))?;
        if blocks > 1 {
            // SAFETY: they are the rest of the run or slab.
            unsafe { self.push(start + size, blocks - 1) };
        }
        Some(start as _)
    }
}

/// The list and size of a small block. The size is a multiple of the alignment.
fn class(layout: Layout) -> Option<(usize, usize)> {
    let size = Some(layout.pad_to_align().size()).filter(|&size| size <= SLAB)?;
    let step = (size.next_power_of_two() / 8).max(SMALLEST);
    let steps = size.div_ceil(step);
    let doublings = (step / SMALLEST).ilog2() as usize;
    Some((4 * doublings + steps - 1, steps * step))
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: a block has one owner at a time, and is as large and as aligned as its layout asks.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = match class(layout) {
            _ if layout.align() > PAGE => None,
            Some((list, size)) => LISTS[list].pop(size),
            None => pages::map(layout.size(), 0).or_else(|| pages::from_reserve(layout.size())),
        };
        block.unwrap_or(null_mut())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's obligations are the same, and the block has that size.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() && (class(layout).is_some() || pages::is_of_reserve(block)) {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the layout is the one with which `alloc` gave the block out.
        unsafe {
            match class(layout) {
                Some((list, _)) => LISTS[list].push(block as usize, 1),
                None => pages::give_back(block, layout.size()),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller guarantees the new size, and the block with its layout.
        unsafe {
            let wished = Layout::from_size_align_unchecked(size, layout.align());
            let without_copy = match (class(layout), class(wished)) {
                (None, None) => pages::resize(block, layout.size(), size),
                (old, new) => (old == new).then_some(block),
            };
            without_copy.unwrap_or_else(|| {
                let new = self.alloc(wished);
                if !new.is_null() {
                    new.copy_from_nonoverlapping(block, layout.size().min(size));
                    self.dealloc(block, layout);
                }
                new
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_list_has_one_size_which_fits_and_is_aligned() {
        let mut sizes = [0; CLASSES];
        for (size, align) in (1..=SLAB).flat_map(|size| [1, 64, PAGE].map(|align| (size, align))) {
            let (list, given) = class(Layout::from_size_align(size, align).unwrap()).unwrap();
            assert!(given >= size && given.is_multiple_of(align.max(SMALLEST)));
            assert!([0, given].contains(&std::mem::replace(&mut sizes[list], given)));
        }
        assert!(!sizes.contains(&0));
    }

    #[test]
    fn blocks_keep_their_contents_while_threads_share_the_lists() {
        let churn = |mark: u8| {
            let mut blocks = vec![Vec::new(); 16];
            for turn in 0..20_000 {
                let block = &mut blocks[turn % 16];
                assert!(*block == vec![mark; block.len()]);
                match turn % 101 {
                    0 => block.resize(turn * 13, mark),
                    size => *block = vec![mark; size],
                }
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|mark| _ = scope.spawn(move || churn(mark))));
    }
}
