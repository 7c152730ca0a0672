//! Plots the memory that one process holds.

use super::limits::{PLOT_LEVELS, PLOT_STEPS};
use crate::memory_curve::{Level, MemoryCurve};
use trace_model::{Consumer, Event, State, Visit};

/// A time or a step; the most and the last of device memory; and the same of pinned memory.
type Point = [u64; 5];

pub struct Plot {
    origin_ns: u64,
    curve: MemoryCurve,
    points: Vec<Point>,
}

impl Consumer for Plot {
    fn skips_polls(&self, _: &Event) -> bool {
        true
    }

    fn skips_repeats(&self, _: usize, _: u16) -> bool {
        true
    }

    #[inline]
    fn before(&mut self, Visit { event, state, .. }: Visit) {
        if state.follows(event.concerns) {
            let level = self.curve.entered(state, event.raw.at_ns);
            self.add(level);
        }
    }

    #[inline]
    fn after(&mut self, Visit { event, state, .. }: Visit) {
        if event.concerns.allocations {
            let level = self.curve.applied(state, event);
            self.add(level);
        }
    }
}

impl Plot {
    pub fn new(origin_ns: u64) -> Self {
        Self {
            origin_ns,
            curve: MemoryCurve::default(),
            points: Vec::new(),
        }
    }

    fn add(&mut self, level: Option<Level>) {
        let Some(Level {
            at_ns,
            held: [device, pinned],
        }) = level
        else {
            return;
        };
        let at_ns = at_ns.saturating_sub(self.origin_ns);
        if self.points.len() >= PLOT_LEVELS {
            // The span is not known yet, but its steps will be far wider than these. With powers
            // of two, a point does not move again and again.
            let width = (at_ns / (PLOT_LEVELS as u64 / 2) + 1).next_power_of_two();
            self.merge(|ns| ns.min(at_ns) / width * width);
        }
        self.points.push([at_ns, device, device, pinned, pinned]);
    }

    /// Moves each point to another place, and joins those that meet.
    fn merge(&mut self, place: impl Fn(u64) -> u64) {
        self.points
            .iter_mut()
            .for_each(|point| point[0] = place(point[0]));
        self.points.dedup_by(|next, last| {
            let meets = last[0] >= next[0];
            if meets {
                *last = [
                    last[0],
                    last[1].max(next[1]),
                    next[2],
                    last[3].max(next[3]),
                    next[4],
                ];
            }
            meets
        });
    }

    /// A point for each step of the span in which memory changed.
    pub fn finish(mut self, state: &State, span_ns: u64) -> Vec<Point> {
        let level = self.curve.entered(state, u64::MAX);
        self.add(level);
        self.merge(|ns| {
            let share = ns as f64 / span_ns as f64;
            (share.min(1.0) * PLOT_STEPS as f64) as u64
        });
        self.points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joining_levels_keeps_a_peak_at_its_time() {
        const ORIGIN_NS: u64 = 1 << 60;
        const CHANGES: u64 = 10 * PLOT_LEVELS as u64;
        let mut plot = Plot::new(ORIGIN_NS);
        // The allocations of a cut trace's checkpoint have no time.
        plot.add(Some(Level {
            at_ns: 0,
            held: [1, 0],
        }));
        for change in 0..CHANGES {
            let held = [
                if change == CHANGES / 4 {
                    99
                } else {
                    change % 2
                },
                0,
            ];
            plot.add(Some(Level {
                at_ns: ORIGIN_NS + 1000 * change,
                held,
            }));
        }
        assert!(plot.points.len() <= PLOT_LEVELS);
        let peak = plot.points.iter().find(|point| point[1] == 99).unwrap();
        assert!(peak[0].abs_diff(1000 * CHANGES / 4) < 1000 * CHANGES / PLOT_STEPS as u64);
    }
}
