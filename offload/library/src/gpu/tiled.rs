//! Runs a level 3 call tile by tile, with uploads, kernels and downloads all under way at once.

use super::engine::{DOWNLOADS, Engine};
use super::error::{Error, Result};
use super::packing;
use super::stream::{Event, Stream};
use crate::call::{Call, Operand, Plan, Region};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};

/// A place for one block on the device.
#[derive(Clone, Copy, Default)]
struct Slot {
    holds: Option<Region>,
    /// The last step that used it.
    last_step: usize,
    /// Whether it holds a result that has not yet reached the program's array.
    is_dirty: bool,
}

/// A finished tile on its way back.
struct Download {
    tile: usize,
    operand: Operand,
    slot: usize,
    index: usize,
}

/// Only `run` makes one, so what that requires holds in all its methods.
struct Pipeline<'a> {
    engine: &'a mut Engine,
    plan: &'a Plan,
    /// Which of the call's arrays the GPU reads where they are.
    is_resident: &'a dyn Fn(&Region) -> bool,
    is_in_place: bool,
    is_double: bool,
    up_stream: Stream,
    down_stream: Stream,
    slots: Vec<Slot>,
    slot_of: HashMap<Region, usize, BuildHasherDefault<DefaultHasher>>,
    empty: Vec<usize>,
    /// Clean slots by their last step, so that the first is the one to give up.
    by_age: BTreeSet<(usize, usize)>,
    downloads: VecDeque<Download>,
    downloads_started: usize,
    step: usize,
    written: &'a mut usize,
}

/// Keeps in `written` the first tile that has not been written, which is where the CPU takes over.
///
/// # Safety
/// The plan must be of this call, with the arena and the pinned buffers sized for it. The arrays must
/// be readable, the result writable, and each block that `is_resident` in managed memory.
pub unsafe fn run(
    engine: &mut Engine,
    call: &Call,
    plan: &Plan,
    is_resident: &dyn Fn(&Region) -> bool,
    written: &mut usize,
) -> Result {
    // With nothing to overlap, one stream saves the waits between three.
    let [up_stream, down_stream] = match plan.is_one_step() {
        true => [engine.compute_stream; 2],
        false => [engine.up_stream, engine.down_stream],
    };
    let mut pipeline = Pipeline {
        up_stream,
        down_stream,
        engine,
        plan,
        is_resident,
        is_double: call.routine.is_double(),
        is_in_place: call.is_triangular(),
        slots: vec![Slot::default(); plan.blocks],
        slot_of: HashMap::default(),
        empty: (0..plan.blocks).rev().collect(),
        by_age: BTreeSet::new(),
        downloads: VecDeque::new(),
        downloads_started: 0,
        step: 0,
        written,
    };
    for tile in 0..plan.tiles() {
        pipeline.start(tile)?;
    }
    while pipeline.finish_download()? {}
    Ok(())
}

impl Pipeline<'_> {
    fn address(&self, slot: usize) -> usize {
        self.engine.arena.address + slot * self.plan.block
    }

    fn event_of(&self, step: usize) -> Event {
        self.engine.step_events[step % self.engine.step_events.len()]
    }

    fn download_buffer(&self, index: usize) -> usize {
        let all = self.engine.download_buffers;
        all.address + index * (all.bytes / DOWNLOADS)
    }

    fn start(&mut self, tile: usize) -> Result {
        let steps = self.plan.steps(tile);
        let Some(last) = steps.last() else {
            return Ok(());
        };
        for step in &steps {
            self.launch(step)?;
        }
        if self.downloads.len() == DOWNLOADS {
            self.finish_download()?;
        }
        let (operand, index) = (last.output(), self.downloads_started % DOWNLOADS);
        let (slot, stream) = (self.slot_of[&operand.region], self.down_stream);
        if !self.plan.is_one_step() {
            stream.wait_for(self.event_of(self.step))?;
        }
        let (from, to) = (self.address(slot), self.download_buffer(index));
        // SAFETY: the slot holds the tile, and the buffer is idle and has room for any block.
        unsafe { self.engine.download(&operand.region, from, to, stream) }?;
        stream.record(self.engine.download_events[index])?;
        self.downloads_started += 1;
        self.downloads.push_back(Download {
            tile,
            operand,
            slot,
            index,
        });
        Ok(())
    }

    fn launch(&mut self, step: &Call) -> Result {
        self.step += 1;
        let (mut on_device, sent_before) = (*step, self.engine.traffic.up);
        for operand in step.operands() {
            if operand.region.elements() == 0 {
                on_device.use_copy(&operand, self.address(0));
            } else if operand.is_written || !(self.is_resident)(&operand.region) {
                let slot = self.fetch(&operand)?;
                on_device.use_copy(&operand, self.address(slot));
            }
        }
        let (compute, has_streams) = (self.engine.compute_stream, !self.plan.is_one_step());
        if has_streams && self.engine.traffic.up > sent_before {
            self.up_stream.record(self.engine.upload_event)?;
            compute.wait_for(self.engine.upload_event)?;
        }
        // SAFETY: each operand is now in a slot, or in managed memory.
        unsafe { self.engine.launch(&on_device) }?;
        if has_streams {
            compute.record(self.event_of(self.step))?;
        }
        Ok(())
    }

    /// The slot that holds the block, after any upload that this takes.
    fn fetch(&mut self, operand: &Operand) -> Result<usize> {
        let known = self.slot_of.get(&operand.region).copied();
        let index = match known {
            Some(index) => index,
            None => self.free_slot()?,
        };
        let slot = &mut self.slots[index];
        self.by_age.remove(&(slot.last_step, index));
        (slot.holds, slot.last_step) = (Some(operand.region), self.step);
        slot.is_dirty |= operand.is_written;
        if !slot.is_dirty {
            self.by_age.insert((self.step, index));
        }
        if known.is_none() {
            self.slot_of.insert(operand.region, index);
            if operand.is_read {
                let (to, stream) = (self.address(index), self.up_stream);
                // SAFETY: the region is a block of the caller's array, and a slot has room for any.
                unsafe { self.engine.upload(&operand.region, to, false, stream) }?;
            }
        }
        Ok(index)
    }

    fn free_slot(&mut self) -> Result<usize> {
        loop {
            if let Some(index) = self.empty.pop() {
                return Ok(index);
            }
            if let Some(&(step, index)) = self.by_age.first().filter(|it| it.0 < self.step) {
                // The event may by now mark a later step, which only makes the wait longer.
                self.up_stream.wait_for(self.event_of(step))?;
                self.forget(index);
                return Ok(index);
            }
            if !self.finish_download()? {
                return Err(Error::Budget);
            }
        }
    }

    fn forget(&mut self, index: usize) {
        if let Some(region) = self.slots[index].holds.take() {
            self.slot_of.remove(&region);
        }
    }

    /// Writes the oldest tile into the program's array, and tells whether there was one.
    fn finish_download(&mut self) -> Result<bool> {
        let Some(download) = self.downloads.pop_front() else {
            return Ok(false);
        };
        self.engine.download_events[download.index].synchronize(self.engine.driver)?;
        let (buffer, tile) = (self.download_buffer(download.index), download.operand);
        // SAFETY: the buffer holds all of the tile.
        unsafe { self.engine.inspect(&tile, self.is_double, buffer) }?;
        // SAFETY: the region is a tile of the caller's result, and the buffer holds all of it.
        unsafe { packing::unpack(&mut self.engine.pool, &tile.region, tile.triangle, buffer) };
        *self.written = download.tile + 1;
        let slot = &mut self.slots[download.slot];
        slot.is_dirty = false;
        if self.is_in_place {
            // Later tiles of a solution read this one.
            self.by_age.insert((slot.last_step, download.slot));
        } else {
            self.forget(download.slot);
            self.empty.push(download.slot);
        }
        Ok(true)
    }
}
