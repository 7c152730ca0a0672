//! The arguments, variables and auxiliary vector that the process started with.

use core::ffi::{CStr, c_char};

/// Valid until the program's own code runs, which may overwrite it.
pub struct Start {
    pub arguments: &'static [*const c_char],
    pub variables: &'static [*const c_char],
}

/// # Safety
/// A null pointer must end the list.
unsafe fn until_null(list: *mut *const c_char) -> &'static [*const c_char] {
    // SAFETY: the caller's obligation.
    unsafe {
        let count = (0..).take_while(|&at| !(*list.add(at)).is_null()).count();
        core::slice::from_raw_parts(list, count)
    }
}

fn strings(list: &[*const c_char]) -> impl Iterator<Item = &'static CStr> {
    // SAFETY: both lists of a `Start` hold C strings.
    list.iter().map(|&text| unsafe { CStr::from_ptr(text) })
}

impl Start {
    /// # Safety
    /// These must be the lists that the kernel put on the stack.
    pub unsafe fn new(arguments: *mut *const c_char, variables: *mut *const c_char) -> Self {
        // SAFETY: the caller's obligation.
        unsafe {
            Self {
                arguments: until_null(arguments),
                variables: until_null(variables),
            }
        }
    }

    pub fn each_argument(&self) -> impl Iterator<Item = &'static CStr> {
        strings(self.arguments)
    }

    /// Each as `NAME=VALUE`.
    pub fn each_variable(&self) -> impl Iterator<Item = &'static CStr> {
        strings(self.variables)
    }

    /// An empty variable counts as one that is not set.
    pub fn variable(&self, name: &str) -> Option<&'static [u8]> {
        let value = |entry: &'static CStr| {
            let rest = entry.to_bytes().strip_prefix(name.as_bytes())?;
            rest.strip_prefix(b"=").filter(|value| !value.is_empty())
        };
        self.each_variable().find_map(value)
    }

    /// The path that was given to `execve`, unless the program was started as an argument of the loader.
    pub fn executed(&self) -> Option<&'static CStr> {
        const AT_BASE: usize = 7;
        const AT_EXECFN: usize = 31;
        let vector = self.variables.as_ptr_range().end.wrapping_add(1) as *const [usize; 2];
        // SAFETY: the vector follows the variables' null pointer, and a zero key ends it.
        let entries = (0..).map(|at| unsafe { *vector.add(at) });
        let entries = entries.take_while(|entry| entry[0] != 0);
        let value = |key| Some(entries.clone().find(|entry| entry[0] == key)?[1]);
        value(AT_BASE).filter(|&loader| loader != 0)?;
        // SAFETY: that value is a C string.
        Some(unsafe { CStr::from_ptr(value(AT_EXECFN)? as *const c_char) })
    }
}
