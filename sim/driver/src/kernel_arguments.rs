//! Keeps a launch's arguments.

use crate::entry_point::Status;
use crate::errors::INVALID_VALUE;

#[derive(Default)]
pub struct KernelArguments {
    pub values: Vec<Vec<u8>>,
    /// The address of each value, as `kernelParams` has them.
    pub pointers: Vec<usize>,
}

impl KernelArguments {
    /// `layout` has the offset and size of each parameter.
    ///
    /// # Safety
    /// One of `params` and `extra` must describe such arguments, as it does for a launch.
    pub unsafe fn copy(layout: &[(usize, usize)], params: usize, extra: usize) -> Status<Self> {
        const BUFFER: usize = 1;
        const SIZE: usize = 2;
        // SAFETY: both lists hold words, and only those up to a list's end are read.
        let item = |list: usize, index: usize| unsafe { *(list as *const usize).add(index) };
        let given = |key: usize| {
            let mut keys = (0..).step_by(2).take_while(|&at| item(extra, at) != 0);
            let at = keys.find(|&at| item(extra, at) == key);
            at.map(|at| item(extra, at + 1)).ok_or(INVALID_VALUE)
        };
        let mut values = Vec::new();
        for (index, &(offset, size)) in layout.iter().enumerate() {
            let (address, length) = match params {
                0 => (
                    given(BUFFER)? + offset,
                    item(given(SIZE)?, 0).saturating_sub(offset),
                ),
                _ => (item(params, index), size),
            };
            // SAFETY: the caller gave at least this much of the parameter.
            let bytes = unsafe { std::slice::from_raw_parts(address as _, length.min(size)) };
            let mut value: Vec<u8> = bytes.to_vec();
            value.resize(size, 0);
            values.push(value);
        }
        let pointers = values.iter().map(|value| value.as_ptr() as usize).collect();
        Ok(Self { values, pointers })
    }

    /// The arguments of a kernel that takes an address and a 32-bit number.
    pub fn address_and_number(&self) -> Status<(usize, u32)> {
        let [address, number] = &self.values[..] else {
            return Err(INVALID_VALUE);
        };
        let both = address.first_chunk().zip(number.first_chunk());
        let (address, number) = both.ok_or(INVALID_VALUE)?;
        Ok((usize::from_le_bytes(*address), u32::from_le_bytes(*number)))
    }
}
