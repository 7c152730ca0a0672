//! The physical memory behind mappings. A block counts once, however often it is mapped, from its
//! creation until its last reference and its last mapping are gone.

use crate::{Allocation, Model};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Physical {
    handle: u64,
    /// 0 if it is imported.
    size: u64,
    on_host: bool,
    imported: bool,
    /// When the call that gave its handle returned.
    ready: u64,
    references: u64,
    mappings: u64,
}

impl Physical {
    pub fn own(size: u64, on_host: bool, ready: u64) -> Self {
        Self {
            size,
            on_host,
            ready,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PhysicalMemory {
    count: u64,
    by_number: BTreeMap<u64, Physical>,
    /// The number behind each handle.
    numbers: BTreeMap<u64, u64>,
}

impl PhysicalMemory {
    pub fn convert_times(&mut self, convert: impl Fn(u64) -> u64) {
        for block in self.by_number.values_mut() {
            block.ready = convert(block.ready);
        }
    }

    fn find(&mut self, handle: u64) -> Option<(u64, &mut Physical)> {
        let number = *self.numbers.get(&handle)?;
        Some((number, self.by_number.get_mut(&number)?))
    }
}

impl Model {
    pub(crate) fn create_physical(&mut self, handle: u64, mut block: Physical) {
        // The handle is given out again, so another thread is releasing it.
        if let Some((number, old)) = self.physical.find(handle) {
            old.references = 0;
            self.free_physical_if_unused(number);
        }
        (block.handle, block.references) = (handle, 1);
        self.usage(block.on_host)
            .change(u64::saturating_add, block.size);
        let blocks = &mut self.physical;
        blocks.count = blocks.count.saturating_add(1);
        blocks.numbers.insert(handle, blocks.count);
        blocks.by_number.insert(blocks.count, block);
    }

    pub(crate) fn import_physical(&mut self, handle: u64, ready: u64) {
        match self.physical.find(handle) {
            Some((_, known)) if known.references > 0 => {
                known.references = known.references.saturating_add(1)
            }
            _ => {
                let block = Physical {
                    imported: true,
                    ..Physical::own(0, false, ready)
                };
                self.create_physical(handle, block);
            }
        }
    }

    pub(crate) fn retain_physical(&mut self, handle: u64, number: u64) -> Option<()> {
        let block = self.physical.by_number.get_mut(&number)?;
        block.references = block.references.saturating_add(1);
        self.physical.numbers.insert(handle, number);
        Some(())
    }

    pub(crate) fn release_physical(&mut self, handle: u64, start: u64) -> Option<()> {
        let (number, block) = self
            .physical
            .find(handle)
            .filter(|found| found.1.ready <= start)?;
        block.references = block.references.saturating_sub(1);
        self.free_physical_if_unused(number)
    }

    pub(crate) fn map_physical(&mut self, handle: u64, mapping: &mut Allocation) -> Option<()> {
        let (number, block) = self.physical.find(handle)?;
        block.mappings = block.mappings.saturating_add(1);
        (mapping.physical, mapping.on_host, mapping.borrowed) =
            (number, block.on_host, block.imported);
        Some(())
    }

    pub(crate) fn unmap_physical(&mut self, number: u64) -> Option<()> {
        let block = self.physical.by_number.get_mut(&number)?;
        block.mappings = block.mappings.saturating_sub(1);
        self.free_physical_if_unused(number)
    }

    fn free_physical_if_unused(&mut self, number: u64) -> Option<()> {
        let block = self.physical.by_number.get(&number)?;
        if block.references == 0 && block.mappings == 0 {
            let block = self.physical.by_number.remove(&number)?;
            self.usage(block.on_host)
                .change(u64::saturating_sub, block.size);
            if self.physical.numbers.get(&block.handle) == Some(&number) {
                self.physical.numbers.remove(&block.handle);
            }
        }
        Some(())
    }
}
