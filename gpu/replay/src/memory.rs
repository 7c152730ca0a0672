//! Puts a capsule's buffers on the device, reads them back and restores them.

use crate::Error;
use crate::compare::{self, Difference, Tolerance};
use crate::gpu::Gpu;
use crate::moves::Moves;
use crate::objects::{Arrays, Direction};
use crate::variation::Departure;
use trace_format::capsule::{Capsule, Digest, Place, When, digest};

/// A buffer that a replay restores and compares.
struct Resident {
    index: usize,
    /// For an array, that of a plain copy of its rows.
    address: u64,
    /// The digests of the blocks that the kernel is given, with pointers relocated.
    given: Vec<Digest>,
    /// The digests of the blocks when they were last read.
    left: Vec<Digest>,
    /// A copy on the device of what the kernel is given.
    spare: Option<u64>,
}

/// What a launch left in one buffer.
pub struct Reading {
    pub index: usize,
    pub digest: Digest,
    pub changed: bool,
    pub difference: Option<Difference>,
    /// From the recorded results or, if there are none, from what the kernel was given.
    pub departure: Departure,
}

pub struct Memory<'a> {
    gpu: &'a Gpu,
    capsule: &'a Capsule,
    pub moves: Moves,
    pub arrays: Arrays,
    residents: Vec<Resident>,
    /// How many pointers in the buffers were relocated.
    pub relocated: u64,
}

impl<'a> Memory<'a> {
    /// Fills the buffers. `addresses` says where each lies; those with none are left alone.
    pub fn fill(
        gpu: &'a Gpu,
        capsule: &'a Capsule,
        addresses: &[Option<u64>],
        moves: Moves,
    ) -> Result<Self, Error> {
        let mut memory = Self {
            gpu,
            capsule,
            moves,
            arrays: Arrays::make(gpu, capsule)?,
            residents: Vec::new(),
            relocated: 0,
        };
        for (index, address) in addresses.iter().enumerate() {
            let Some(address) = *address else { continue };
            let mut given = Vec::new();
            for block in 0..capsule.buffers()[index].blocks() {
                let (digest, relocated) = memory.write_block(index, address, block)?;
                given.push(digest);
                memory.relocated += relocated;
            }
            memory
                .arrays
                .copy(gpu, index, address, Direction::IntoArray)?;
            memory.residents.push(Resident {
                index,
                address,
                left: given.clone(),
                given,
                spare: None,
            });
        }
        Ok(memory)
    }

    fn may_hold_moved_pointers(&self, index: usize) -> bool {
        !self.moves.is_empty() && !matches!(self.capsule.buffers()[index].place, Place::Array(_))
    }

    /// Returns the digest of what was written, and how many pointers in it were relocated.
    fn write_block(
        &self,
        index: usize,
        address: u64,
        block: usize,
    ) -> Result<(Digest, u64), Error> {
        let mut bytes = self.capsule.block(index, When::Before, block)?;
        let relocated = match self.may_hold_moved_pointers(index) {
            true => self.moves.apply(&mut bytes),
            false => 0,
        };
        let (offset, _) = self.capsule.buffers()[index].block(block);
        self.gpu.write(address + offset, &bytes)?;
        Ok(match relocated {
            0 => (self.capsule.digest(index, When::Before, block), 0),
            _ => (digest(&bytes), relocated),
        })
    }

    /// Reads every buffer, and compares it if the capsule has results.
    pub fn read(&mut self, tolerance: Option<Tolerance>) -> Result<Vec<Reading>, Error> {
        let (gpu, capsule) = (self.gpu, self.capsule);
        let has_results = capsule.ending() == Some(trace_format::capsule::Ending::Completed);
        let mut readings = Vec::new();
        for at in 0..self.residents.len() {
            let Resident { index, address, .. } = self.residents[at];
            self.arrays
                .copy(gpu, index, address, Direction::OutOfArray)?;
            let (buffer, mut difference) = (&capsule.buffers()[index], None);
            let mut departure = Departure::default();
            for block in 0..buffer.blocks() {
                let (offset, length) = buffer.block(block);
                let mut found = gpu.read(address + offset, length)?;
                let left = digest(&found);
                self.residents[at].left[block] = left;
                if !has_results && left != self.residents[at].given[block] {
                    departure.add(offset, found, capsule.block(index, When::Before, block)?);
                    continue;
                }
                if !has_results || left == capsule.digest(index, When::After, block) {
                    continue;
                }
                let recorded = capsule.block(index, When::After, block)?;
                if self.may_hold_moved_pointers(index) {
                    let before = capsule.block(index, When::Before, block)?;
                    self.moves.excuse(&mut found, &before, &recorded);
                }
                compare::add_block(&mut difference, offset, (&found, &recorded), tolerance);
                departure.add(offset, found, recorded);
            }
            let resident = &self.residents[at];
            readings.push(Reading {
                index,
                digest: digest(resident.left.as_flattened()),
                changed: resident.left != resident.given,
                difference,
                departure,
            });
        }
        Ok(readings)
    }

    /// Undoes the changes that the last reading found.
    pub fn restore(&self) -> Result<(), Error> {
        for resident in self.residents.iter().filter(|r| r.left != r.given) {
            let Resident { index, address, .. } = *resident;
            if let Some(spare) = resident.spare {
                let size = self.capsule.buffers()[index].bytes;
                self.gpu.copy(address, spare, size)?;
            } else {
                for block in
                    (0..resident.given.len()).filter(|&n| resident.left[n] != resident.given[n])
                {
                    self.write_block(index, address, block)?;
                }
            }
            self.arrays
                .copy(self.gpu, index, address, Direction::IntoArray)?;
        }
        Ok(())
    }

    /// Writes the blocks with relocated pointers again, since another module's may have replaced them.
    pub fn renew_pointers(&self) -> Result<(), Error> {
        for &Resident {
            index,
            address,
            ref given,
            ..
        } in &self.residents
        {
            for (block, digest) in given.iter().enumerate() {
                if *digest != self.capsule.digest(index, When::Before, block) {
                    self.write_block(index, address, block)?;
                }
            }
        }
        Ok(())
    }

    /// Keeps a copy of each buffer that the kernel changes, where the device has room, so that
    /// restoring it is quick and covers all of it.
    pub fn keep_spares(&mut self) -> Result<(), Error> {
        self.restore()?;
        for resident in self.residents.iter_mut().filter(|r| r.left != r.given) {
            let size = self.capsule.buffers()[resident.index].bytes;
            resident.spare = self.gpu.allocate(size).ok();
            if let Some(spare) = resident.spare {
                self.gpu.copy(spare, resident.address, size)?;
            }
        }
        Ok(())
    }
}
