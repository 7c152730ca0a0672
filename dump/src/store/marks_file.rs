//! Writes `marks.bin`, a page at a time.

use crate::os::descriptors::to_high_number;
use crate::os::mapping::{self, Mapping};
use crate::store::folder::Folder;
use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
use trace_format::block::PAGE;
use trace_format::marks::FILE;

pub const PAGE_ENTRIES: usize = PAGE / size_of::<u64>();

/// Adds a page to the file, and maps it for good. No descriptor stays open.
pub fn add_page(folder: &Folder, page: usize) -> io::Result<&'static [AtomicU64]> {
    let (claim, offset) = (
        folder.space.claim_essential(PAGE as u64)?,
        (page * PAGE) as u64,
    );
    let mapping = folder.write(|path| {
        let mut options = File::options();
        let file = to_high_number(
            options
                .read(true)
                .write(true)
                .create(true)
                .open(path.join(FILE))?,
        );
        mapping::reserve(&file, offset, PAGE)?;
        let mapping = Mapping::of_file(&file, offset, PAGE)?;
        mapping.populate(mapping.start as _, PAGE).map(|()| mapping)
    })?;
    claim.keep();
    let start = std::mem::ManuallyDrop::new(mapping).start;
    // SAFETY: the page is aligned, is never unmapped, and is used only through this slice.
    Ok(unsafe { std::slice::from_raw_parts(start as *const AtomicU64, PAGE_ENTRIES) })
}
