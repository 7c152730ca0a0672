//! The memory that holds a tally: shared by all of a program's processes, so that a crash loses no count.

use crate::tally::Tally;
use memmap2::{MmapOptions, MmapRaw};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

/// The variable in which `cutape offload` names the shared tally.
pub const VARIABLE: &str = "CUTAPE_OFFLOAD_TALLY";

/// The name of its memory file, by which a process knows that it has the right one.
const FILE_NAME: &std::ffi::CStr = c"cutape-offload-tally";

fn keep_mapped(map: MmapRaw) -> Option<&'static Tally> {
    let map = std::mem::ManuallyDrop::new(map);
    // SAFETY: the mapping has that size and is never removed, and all fields of a tally are atomic.
    (map.len() == size_of::<Tally>()).then(|| unsafe { &*map.as_ptr().cast() })
}

/// Makes a tally that lasts as long as this process, and gives the value for [`VARIABLE`] too.
pub fn create() -> io::Result<(&'static Tally, String)> {
    // SAFETY: the name is a C string, and a descriptor that comes back is ours alone.
    let file = unsafe {
        match libc::memfd_create(FILE_NAME.as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => std::mem::ManuallyDrop::new(File::from_raw_fd(descriptor)),
        }
    };
    file.set_len(size_of::<Tally>() as u64)?;
    let tally = keep_mapped(MmapRaw::map_raw(&*file)?).ok_or(io::ErrorKind::InvalidData)?;
    // The program opens it by name, so that it inherits no descriptor.
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Ok((tally, path))
}

/// The tally that [`VARIABLE`] names.
pub fn attach() -> Option<&'static Tally> {
    let path = std::env::var_os(VARIABLE)?;
    // A process may outlive `cutape`, whose process id then belongs to another.
    let target = fs::read_link(&path).ok()?;
    target.to_str()?.find(FILE_NAME.to_str().ok()?)?;
    let file = File::options().read(true).write(true).open(path).ok()?;
    keep_mapped(MmapRaw::map_raw(&file).ok()?)
}

/// Makes a tally for this process alone.
pub fn private() -> Option<&'static Tally> {
    let map = MmapOptions::new()
        .len(size_of::<Tally>())
        .no_reserve_swap()
        .map_anon();
    keep_mapped(map.ok()?.into())
}
