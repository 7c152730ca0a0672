//! The pointers that a C caller passes.
//!
//! Only a caller of an exported function makes these, and the Driver API has it promise that
//! each is null or valid. That keeps the functions' bodies free of `unsafe`.

use crate::entry_point::{Status, require};
use crate::errors::INVALID_VALUE;
use std::ffi::{CStr, c_char};

/// Where the caller wants a result.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn set(&self, value: T) -> Status {
        self.set_all(&[value])
    }

    /// Makes the value only if there is a place for it, so that nothing leaks.
    pub fn set_with(&self, make: impl FnOnce() -> Status<T>) -> Status {
        require(!self.is_null(), INVALID_VALUE)?;
        self.set(make()?)
    }

    pub fn set_optional(&self, value: T) {
        let _ = self.set(value);
    }

    /// Fills an array. `values` must be no longer than the length that the C caller gave.
    pub fn set_all(&self, values: &[T]) -> Status {
        require(!self.is_null(), INVALID_VALUE)?;
        // SAFETY: the Driver API requires a non-null output to be writable for its stated length.
        unsafe { self.0.copy_from(values.as_ptr(), values.len()) };
        Ok(())
    }

    /// Reads an argument that goes both ways.
    pub fn get(&self) -> Status<T> {
        In(self.0).get()
    }
}

/// A value or array that the caller passes by address.
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn get(&self) -> Status<T> {
        Ok(self.slice(1)?[0])
    }

    pub fn slice(&self, length: usize) -> Status<&[T]> {
        if length == 0 {
            return Ok(&[]);
        }
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: not null, so valid for the length that the caller gave.
        Ok(unsafe { std::slice::from_raw_parts(self.0, length) })
    }

    pub fn as_ptr(&self) -> *const T {
        self.0
    }
}

impl In<c_char> {
    pub fn text(&self) -> Status<&CStr> {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the Driver API requires a non-null name to be a terminated string.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }

    /// The contents of the file that this string names.
    pub fn read_file(&self) -> Status<Vec<u8>> {
        use std::os::unix::ffi::OsStrExt;
        std::fs::read(std::ffi::OsStr::from_bytes(self.text()?.to_bytes()))
            .map_err(|_| crate::errors::FILE_NOT_FOUND)
    }
}

/// `text` as a C string that fits `capacity` bytes.
pub fn terminated(text: &str, capacity: usize) -> Vec<u8> {
    let kept = text.bytes().take(capacity.saturating_sub(1));
    kept.chain([0]).take(capacity).collect()
}
