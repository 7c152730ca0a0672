//! Gives out handles and checks them.

use crate::entry_point::Status;
use crate::errors::INVALID_HANDLE;

/// The address-sized name of a driver object.
pub type Handle = usize;

/// The live objects of one kind. The handle freed last is the next one given out.
pub struct Handles<T, const KIND: usize> {
    slots: Vec<Option<T>>,
    free: Vec<usize>,
    /// For each slot: how many objects it has held.
    lives: Vec<u32>,
}

impl<T, const KIND: usize> Handles<T, KIND> {
    const FIRST: Handle = (0x100 + KIND) << 32;
    const STEP: usize = 0x40;

    pub const fn new() -> Self {
        Self {
            slots: Vec::new(),
            free: Vec::new(),
            lives: Vec::new(),
        }
    }

    pub fn add(&mut self, value: T) -> Handle {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.lives.push(0);
            self.slots.len() - 1
        });
        self.slots[index] = Some(value);
        self.lives[index] += 1;
        Self::FIRST + index * Self::STEP
    }

    pub fn get(&mut self, handle: Handle) -> Status<&mut T> {
        let slot = self.slots.get_mut(Self::index(handle)?);
        slot.and_then(Option::as_mut).ok_or(INVALID_HANDLE)
    }

    /// A number that no other object gets, not even one with the same handle.
    pub fn id(&mut self, handle: Handle) -> Status<u64> {
        self.get(handle)?;
        Ok(u64::from(self.lives[Self::index(handle)?]) << 44 | handle as u64)
    }

    pub fn remove(&mut self, handle: Handle) -> Status<T> {
        let index = Self::index(handle)?;
        let value = self
            .slots
            .get_mut(index)
            .and_then(Option::take)
            .ok_or(INVALID_HANDLE)?;
        self.free.push(index);
        Ok(value)
    }

    pub fn values(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }

    fn index(handle: Handle) -> Status<usize> {
        let offset = handle
            .checked_sub(Self::FIRST)
            .filter(|offset| offset % Self::STEP == 0);
        Ok(offset.ok_or(INVALID_HANDLE)? / Self::STEP)
    }
}
