//! The JIT's error log.

use crate::arguments::{In, terminated};
use crate::entry_point::Status;
use cuda_types::CUjit_option;

/// The buffer that a caller's JIT options name for error messages.
#[derive(Clone, Copy, Default)]
pub struct JitLog {
    buffer: usize,
    capacity: usize,
    /// The address of the option value that holds the capacity, and then the length.
    length: usize,
}

impl JitLog {
    pub fn new(count: u32, options: In<CUjit_option>, values: In<usize>) -> Status<Self> {
        let mut log = Self::default();
        let values_start = values.as_ptr();
        let pairs = options
            .slice(count as usize)?
            .iter()
            .zip(values.slice(count as usize)?);
        for (index, (&option, &value)) in pairs.enumerate() {
            if option == CUjit_option::CU_JIT_ERROR_LOG_BUFFER {
                log.buffer = value;
            } else if option == CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES {
                log.capacity = value as u32 as usize;
                log.length = values_start.wrapping_add(index) as usize;
            }
        }
        Ok(log)
    }

    pub fn write(&self, message: &str) {
        if self.buffer == 0 || self.capacity == 0 {
            return;
        }
        let text = terminated(message, self.capacity);
        // SAFETY: both addresses come from JIT options, which the Driver API requires to stay
        // writable until the load or the link has ended.
        unsafe {
            (self.buffer as *mut u8).copy_from(text.as_ptr(), text.len());
            (self.length as *mut usize).write(text.len() - 1);
        }
    }
}
