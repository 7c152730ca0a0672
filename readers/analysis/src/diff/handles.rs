//! Gives each life of a handle its own identity.

use crate::diff::step::{Object, Pool};
use foldhash::HashMap;

/// A handle that is live.
#[derive(Clone, Copy)]
pub struct Handle {
    pub object: Object,
    /// The function that gave it out, and the number of that call in its thread.
    pub source: Option<(&'static str, u64)>,
}

#[derive(Default)]
pub struct Handles {
    pub live: HashMap<u64, Handle>,
    count: u64,
}

impl Handles {
    pub fn add(
        &mut self,
        value: u64,
        origin: u64,
        maker: u32,
        source: Option<(&'static str, u64)>,
    ) -> Handle {
        self.count += 1;
        // Allocations have the even ids.
        let object = Object {
            id: 2 * self.count + 1,
            origin,
            maker,
            pool: Pool::Nowhere,
            block: None,
            starts_blank: false,
        };
        let handle = Handle { object, source };
        self.live.insert(value, handle);
        handle
    }
}
