//! System calls, and a buffer for their paths.

use crate::processor::{self, number};
use core::ffi::{CStr, c_char};

const PATH_BYTES: usize = 4096;
/// `AT_FDCWD`.
const CURRENT_FOLDER: usize = -100isize as usize;

/// A C string. It is empty if what it was set to did not fit.
pub struct Text([u8; PATH_BYTES]);

impl Text {
    pub const EMPTY: Self = Self([0; PATH_BYTES]);

    pub fn get(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0[0] == 0
    }

    pub fn set(&mut self, parts: &[&[u8]]) {
        self.set_from(0, parts);
    }

    /// Sets it to a short prefix and then the path, made absolute.
    pub fn set_absolute(&mut self, prefix: &[u8], path: &[u8]) {
        if path.starts_with(b"/") {
            return self.set(&[prefix, path]);
        }
        self.set(&[prefix]);
        let rest = &mut self.0[prefix.len()..];
        // SAFETY: `getcwd` writes at most that many bytes.
        match unsafe { call(number::GETCWD, [rest.as_mut_ptr() as usize, rest.len()]) } {
            Ok(with_nul) => self.set_from(prefix.len() + with_nul - 1, &[b"/", path]),
            Err(_) => self.set(&[]),
        }
    }

    fn set_from(&mut self, start: usize, parts: &[&[u8]]) {
        let mut bytes = parts.iter().copied().flatten().chain(&[0]);
        let places = self.0.iter_mut().skip(start);
        places.zip(&mut bytes).for_each(|(to, from)| *to = *from);
        if bytes.next().is_some() {
            self.0[0] = 0;
        }
    }
}

/// An `errno` value.
#[derive(PartialEq)]
pub struct Error(usize);

pub const NO_PERMISSION: Error = Error(13);

/// # Safety
/// The arguments must be right for the system call with this number.
unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize, Error> {
    let all = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's obligation.
    let result = unsafe { processor::system_call(number, all) };
    match result.wrapping_neg() {
        error @ 1..4096 => Err(Error(error)),
        _ => Ok(result),
    }
}

/// On both processors, the struct begins with an [`Identity`] and is no larger.
const ROOM_FOR_STAT: [u64; 18] = [0; 18];

/// A file's device and inode.
#[derive(Clone, Copy, PartialEq)]
pub struct Identity([u64; 2]);

impl Identity {
    pub fn of(path: &CStr) -> Option<Self> {
        let mut about = ROOM_FOR_STAT;
        let arguments = [
            CURRENT_FOLDER,
            path.as_ptr() as usize,
            about.as_mut_ptr() as usize,
        ];
        // SAFETY: `fstatat` takes a C string, and fills in a `struct stat`.
        unsafe { call(number::FSTATAT, arguments) }.ok()?;
        Some(Self([about[0], about[1]]))
    }

    pub fn of_stderr() -> Option<Self> {
        let mut about = ROOM_FOR_STAT;
        // SAFETY: `fstat` fills in a `struct stat`.
        unsafe { call(number::FSTAT, [2, about.as_mut_ptr() as usize]) }.ok()?;
        Some(Self([about[0], about[1]]))
    }
}

pub struct File(usize);

impl File {
    pub fn open(path: &CStr) -> Result<Self, Error> {
        const CLOSE_ON_EXEC_AND_NEVER_BLOCK: usize = 0o2004000;
        let arguments = [
            CURRENT_FOLDER,
            path.as_ptr() as usize,
            CLOSE_ON_EXEC_AND_NEVER_BLOCK,
        ];
        // SAFETY: `openat` takes a C string.
        unsafe { call(number::OPENAT, arguments) }.map(Self)
    }

    fn read_start(&self, bytes: &mut [u8]) -> Option<usize> {
        // SAFETY: `pread` writes at most that many bytes.
        unsafe {
            call(
                number::PREAD,
                [self.0, bytes.as_mut_ptr() as usize, bytes.len()],
            )
        }
        .ok()
    }

    pub fn words_at<const N: usize>(&self, offset: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        let arguments = [self.0, words.as_mut_ptr() as usize, 8 * N, offset as usize];
        // SAFETY: `pread` writes at most that many bytes.
        (unsafe { call(number::PREAD, arguments) } == Ok(8 * N)).then_some(words)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: `close` gets a descriptor of our own.
        _ = unsafe { call(number::CLOSE, [self.0]) };
    }
}

pub fn is_debugged() -> bool {
    const KEY: &[u8] = b"\nTracerPid:\t";
    let read = |file: File| file.words_at::<40>(0);
    let words = File::open(c"/proc/self/status").ok().and_then(read);
    let bytes = words.unwrap_or([0; 40]).map(u64::to_le_bytes);
    let mut places = bytes.as_flattened().windows(KEY.len() + 1);
    places.any(|place| matches!(place.strip_prefix(KEY), Some([b'1'..=b'9'])))
}

pub fn write_to_stderr(text: &str) {
    // SAFETY: `write` reads that many bytes.
    _ = unsafe { call(number::WRITE, [2, text.as_ptr() as usize, text.len()]) };
}

pub fn exit(code: u8) {
    // SAFETY: `exit_group` takes a number.
    _ = unsafe { call(number::EXIT_GROUP, [code.into()]) };
}

/// The arguments that the kernel was given. A null pointer follows them.
pub fn command_line() -> Option<&'static [*const c_char]> {
    let file = File::open(c"/proc/self/cmdline").ok()?;
    let mut room = PATH_BYTES;
    let text = loop {
        // SAFETY: zero is a byte.
        let bytes = unsafe { zeros::<u8>(room) }?;
        match file.read_start(bytes)? {
            size if size < room => break bytes.get(..size)?,
            _ => room *= 8,
        }
    };
    let arguments = text.split_inclusive(|&byte| byte == 0);
    let count = arguments.clone().count();
    let list = pointers(count + 1)?;
    (list.iter_mut().zip(arguments)).for_each(|(place, text)| *place = text.as_ptr().cast());
    list.get(..count)
}

/// A list of null pointers that is never freed.
pub fn pointers(count: usize) -> Option<&'static mut [*const c_char]> {
    // SAFETY: zeros are a null pointer.
    unsafe { zeros(count) }
}

/// # Safety
/// Zero bytes must be a valid `T`.
pub unsafe fn zeros<T>(count: usize) -> Option<&'static mut [T]> {
    let bytes = size_of::<T>() * count;
    const READ_AND_WRITE: usize = 3;
    const PRIVATE_AND_ANONYMOUS: usize = 0x22;
    // SAFETY: `mmap` gives that many zero bytes, which nothing else uses.
    unsafe {
        let start = call(
            number::MMAP,
            [0, bytes, READ_AND_WRITE, PRIVATE_AND_ANONYMOUS],
        )
        .ok()?;
        Some(core::slice::from_raw_parts_mut(start as _, count))
    }
}

/// Returns only if it fails.
///
/// # Safety
/// Both lists must hold C strings, and a null pointer must follow them.
pub unsafe fn execute(path: &CStr, arguments: &[*const c_char], variables: &[*const c_char]) {
    let (arguments, variables) = (arguments.as_ptr() as usize, variables.as_ptr() as usize);
    // SAFETY: the caller's obligation.
    _ = unsafe {
        call(
            number::EXECVE,
            [path.as_ptr() as usize, arguments, variables],
        )
    };
}
