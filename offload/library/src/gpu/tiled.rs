//! Runs a level 3 call tile by tile, with uploads, kernels and downloads all under way at once.

use super::driver::{Function::*, Result};
use super::engine::{Engine, LANDINGS};
use super::packing;
use crate::call::tiles::Plan;
use crate::call::{Call, Operand, Region};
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
struct Landing {
    tile: usize,
    operand: Operand,
    slot: usize,
    index: usize,
}

struct Pipeline<'a> {
    engine: &'a mut Engine,
    plan: &'a Plan,
    /// Which of the call's arrays the GPU reads where they are.
    is_resident: &'a dyn Fn(&Region) -> bool,
    is_in_place: bool,
    up_stream: usize,
    down_stream: usize,
    slots: Vec<Slot>,
    slot_of: HashMap<Region, usize, BuildHasherDefault<DefaultHasher>>,
    empty: Vec<usize>,
    /// Clean slots by their last step, so that the first is the one to give up.
    by_age: BTreeSet<(usize, usize)>,
    landings: VecDeque<Landing>,
    landed: usize,
    step: usize,
    written: &'a mut usize,
}

/// Keeps in `written` the first tile that has not been written, which is where the CPU takes over.
pub fn run(
    engine: &mut Engine,
    call: &Call,
    plan: &Plan,
    is_resident: &dyn Fn(&Region) -> bool,
    written: &mut usize,
) -> Result {
    // With nothing to overlap, one stream saves the waits between three.
    let own = |stream| {
        if plan.is_one_step() {
            engine.compute_stream
        } else {
            stream
        }
    };
    let mut pipeline = Pipeline {
        up_stream: own(engine.up_stream),
        down_stream: own(engine.down_stream),
        engine,
        plan,
        is_resident,
        is_in_place: call.is_triangular(),
        slots: vec![Slot::default(); plan.blocks],
        slot_of: HashMap::default(),
        empty: (0..plan.blocks).rev().collect(),
        by_age: BTreeSet::new(),
        landings: VecDeque::new(),
        landed: 0,
        step: 0,
        written,
    };
    for tile in 0..plan.tiles() {
        pipeline.start(tile)?;
    }
    while pipeline.land()? {}
    Ok(())
}

impl Pipeline<'_> {
    fn address(&self, slot: usize) -> usize {
        self.engine.arena.address + slot * self.plan.block
    }

    fn event_of(&self, step: usize) -> usize {
        self.engine.step_events[step % self.engine.step_events.len()]
    }

    fn landing_buffer(&self, index: usize) -> usize {
        self.engine.landings.address + index * (self.engine.landings.bytes / LANDINGS)
    }

    fn start(&mut self, tile: usize) -> Result {
        let steps = self.plan.steps(tile);
        let Some(last) = steps.last() else {
            return Ok(());
        };
        for step in &steps {
            self.launch(step)?;
        }
        if self.landings.len() == LANDINGS {
            self.land()?;
        }
        let (operand, index) = (last.output(), self.landed % LANDINGS);
        let (driver, slot) = (self.engine.driver, self.slot_of[&operand.region]);
        if !self.plan.is_one_step() {
            driver.call(
                cuStreamWaitEvent,
                &[self.down_stream, self.event_of(self.step), 0],
            )?;
        }
        let (from, buffer) = (self.address(slot), self.landing_buffer(index));
        self.engine
            .download(&operand.region, from, buffer, self.down_stream)?;
        driver.call(
            cuEventRecord,
            &[self.engine.landing_events[index], self.down_stream],
        )?;
        self.landed += 1;
        self.landings.push_back(Landing {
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
        let (driver, compute) = (self.engine.driver, self.engine.compute_stream);
        if self.plan.is_one_step() {
            return self.engine.launch(&on_device).map(drop);
        }
        if self.engine.traffic.up > sent_before {
            driver.call(cuEventRecord, &[self.engine.upload_event, self.up_stream])?;
            driver.call(cuStreamWaitEvent, &[compute, self.engine.upload_event, 0])?;
        }
        self.engine.launch(&on_device)?;
        driver.call(cuEventRecord, &[self.event_of(self.step), compute])
    }

    /// The slot that holds the block, after any upload that this takes.
    fn fetch(&mut self, operand: &Operand) -> Result<usize> {
        let known = self.slot_of.get(&operand.region).copied();
        let index = match known {
            Some(index) => index,
            None => self.vacate()?,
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
                self.engine
                    .upload(&operand.region, self.address(index), false, self.up_stream)?;
            }
        }
        Ok(index)
    }

    fn vacate(&mut self) -> Result<usize> {
        loop {
            if let Some(index) = self.empty.pop() {
                return Ok(index);
            }
            if let Some(&(step, index)) = self.by_age.first().filter(|it| it.0 < self.step) {
                // The event may by now mark a later step, which only makes the wait longer.
                let arguments = [self.up_stream, self.event_of(step), 0];
                self.engine.driver.call(cuStreamWaitEvent, &arguments)?;
                self.forget(index);
                return Ok(index);
            }
            if !self.land()? {
                return Err("the memory budget is too small".into());
            }
        }
    }

    fn forget(&mut self, index: usize) {
        if let Some(region) = self.slots[index].holds.take() {
            self.slot_of.remove(&region);
        }
    }

    /// Writes the oldest tile into the program's array, and tells whether there was one.
    fn land(&mut self) -> Result<bool> {
        let Some(landing) = self.landings.pop_front() else {
            return Ok(false);
        };
        let event = self.engine.landing_events[landing.index];
        self.engine.driver.call(cuEventSynchronize, &[event])?;
        let (buffer, operand) = (self.landing_buffer(landing.index), landing.operand);
        // SAFETY: the region is a tile of the caller's result, and the buffer holds all of it.
        unsafe {
            packing::unpack(
                &mut self.engine.crew,
                &operand.region,
                operand.triangle,
                buffer,
            )
        };
        *self.written = landing.tile + 1;
        let slot = &mut self.slots[landing.slot];
        slot.is_dirty = false;
        if self.is_in_place {
            // Later tiles of a solution read this one.
            self.by_age.insert((slot.last_step, landing.slot));
        } else {
            self.forget(landing.slot);
            self.empty.push(landing.slot);
        }
        Ok(true)
    }
}
