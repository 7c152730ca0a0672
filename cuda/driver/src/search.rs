//! Lists the places where a driver may be, in the order that the loader would try them.

use crate::SONAME;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// This processor's number in an ELF header, and its folders on Debian.
const PROCESSOR: (u16, [&str; 2]) = match cfg!(target_arch = "aarch64") {
    true => (
        libc::EM_AARCH64,
        ["/lib/aarch64-linux-gnu", "/usr/lib/aarch64-linux-gnu"],
    ),
    false => (
        libc::EM_X86_64,
        ["/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu"],
    ),
};

const SYSTEM_FOLDERS: [&str; 6] = [
    PROCESSOR.1[0],
    PROCESSOR.1[1],
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

/// Those of containers, WSL, NixOS and Jetson.
const DRIVER_FOLDERS: [&str; 6] = [
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
    "/usr/lib/aarch64-linux-gnu/nvidia",
    "/usr/lib/aarch64-linux-gnu/tegra",
];

/// The files to try for the library or program that holds an address, or else for the program.
pub fn candidates(asker: Option<usize>) -> Vec<PathBuf> {
    let is_system = |folder: &PathBuf| {
        SYSTEM_FOLDERS
            .iter()
            .any(|system| folder == Path::new(system))
    };
    let chosen = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let is_chosen = |folder: &PathBuf| std::env::split_paths(&chosen).any(|named| named == *folder);
    let mut folders = loader_folders(asker.and_then(handle_of).unwrap_or_else(program_handle));
    // The loader's own list ends with the system's folders, but it asks its cache before them.
    while folders
        .pop_if(|last| is_system(last) && !is_chosen(last))
        .is_some()
    {}
    let cached = in_cache(&std::fs::read("/etc/ld.so.cache").unwrap_or_default());
    let usual = (SYSTEM_FOLDERS.iter().map(PathBuf::from))
        // The program may have opened the driver, and left the calls to a library.
        .chain(loader_folders(program_handle()))
        .chain(DRIVER_FOLDERS.iter().map(PathBuf::from));
    let in_folder = |folder: PathBuf| folder.join(SONAME);
    let all = (folders.into_iter().map(in_folder))
        .chain(cached)
        .chain(usual.map(in_folder));
    all.filter(|path| is_for_this_process(path)).collect()
}

/// The loader passes over a file that it cannot open, or that is for another processor.
fn is_for_this_process(path: &Path) -> bool {
    let mut header = Vec::new();
    let read = |file: File| file.take(20).read_to_end(&mut header);
    path.is_file()
        && File::open(path).and_then(read).is_ok()
        && match header[..] {
            [0x7f, b'E', b'L', b'F', class, .., machine, _] => {
                class == libc::ELFCLASS64 && u16::from(machine) == PROCESSOR.0
            }
            _ => true,
        }
}

fn program_handle() -> *mut c_void {
    // SAFETY: a null name stands for the program.
    unsafe { libc::dlopen(std::ptr::null(), libc::RTLD_LAZY) }
}

/// Unlike `dlopen`, this runs no constructors.
fn handle_of(address: usize) -> Option<*mut c_void> {
    const RTLD_DL_LINKMAP: c_int = 2;
    let mut handle = std::ptr::null_mut();
    // SAFETY: `dladdr1` accepts any address, and the other pointers are to locals.
    unsafe {
        libc::dladdr1(
            address as _,
            &mut std::mem::zeroed(),
            &mut handle,
            RTLD_DL_LINKMAP,
        )
    };
    (!handle.is_null()).then_some(handle)
}

/// An object's run paths and `LD_LIBRARY_PATH`, as the loader read them at the start.
fn loader_folders(object: *mut c_void) -> Vec<PathBuf> {
    // `Dl_serinfo` is a size and a count, then for each folder a name and flags: a word each.
    let mut info = vec![0usize; 4];
    // SAFETY: the handle is the loader's. The first request fills in the size and count, which the
    // second expects in a buffer of that size. The names then point into that buffer.
    unsafe {
        if object.is_null()
            || libc::dlinfo(object, libc::RTLD_DI_SERINFOSIZE, info.as_mut_ptr().cast()) != 0
        {
            return Vec::new();
        }
        info.resize(info[0].div_ceil(8).max(4), 0);
        if libc::dlinfo(object, libc::RTLD_DI_SERINFO, info.as_mut_ptr().cast()) != 0 {
            return Vec::new();
        }
        let names = info[2..].iter().step_by(2).take(info[1] as u32 as usize);
        names
            .map(|&name| OsStr::from_bytes(CStr::from_ptr(name as *const c_char).to_bytes()).into())
            .collect()
    }
}

/// The drivers that `ldconfig` knows of.
fn in_cache(cache: &[u8]) -> Vec<PathBuf> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER: usize = 48;
    const ENTRY: usize = 24;
    let Some(start) = cache
        .windows(MAGIC.len())
        .position(|window| window == MAGIC)
    else {
        return Vec::new();
    };
    let cache = &cache[start..];
    let number = |at: usize| Some(u32::from_le_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let string = |at: usize| {
        Some(
            CStr::from_bytes_until_nul(cache.get(number(at)?..)?)
                .ok()?
                .to_bytes(),
        )
    };
    let entries = (HEADER..cache.len())
        .step_by(ENTRY)
        .take(number(MAGIC.len()).unwrap_or(0));
    entries
        .filter(|entry| string(entry + 4) == Some(SONAME.as_bytes()))
        .filter_map(|entry| Some(OsStr::from_bytes(string(entry + 8)?).into()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_gives_the_driver_and_any_part_of_it_is_safe() {
        let mut cache = b"glibc-ld.so.cache1.1\x01\0\0\0".to_vec();
        cache.resize(48, 0);
        cache.extend(
            [0x303u32, 77, 72, 0, 0, 0]
                .iter()
                .flat_map(|word| word.to_le_bytes()),
        );
        cache.extend(b"/opt/libcuda.so.1\0");
        assert_eq!(in_cache(&cache), [PathBuf::from("/opt/libcuda.so.1")]);
        assert!((0..cache.len()).all(|cut| in_cache(&cache[..cut]).is_empty()));
    }

    #[test]
    fn the_loader_lists_absolute_system_folders() {
        assert!(
            loader_folders(program_handle())
                .iter()
                .any(|folder| folder.starts_with("/usr"))
        );
    }
}
