//! Foresees which entries of a table the next launches will need, so that they can be fetched ahead.
//!
//! It goes by the order of earlier launches. A wrong guess costs only time.

/// A training step of up to this many launches is foreseen whole, and a longer one layer by layer.
const LENGTH: usize = 4096;

/// Where in the order a launch came last.
#[derive(Clone, Copy, Default)]
pub struct Turn(u16);

/// The places of the recent launches, in a ring.
pub struct Order {
    places: Box<[u16; LENGTH]>,
    now: usize,
    /// The earlier turn that the next launch is expected to repeat.
    echo: usize,
}

impl Default for Order {
    fn default() -> Self {
        Self {
            places: Box::new([0; LENGTH]),
            now: 0,
            echo: 0,
        }
    }
}

impl Order {
    /// The place of the launch that is expected after so many others.
    #[inline(always)]
    pub fn expected(&self, after: usize) -> usize {
        self.places[(self.echo + after) % LENGTH].into()
    }

    /// Whether this launch came last, and is expected again and again. It need not be added then.
    #[inline(always)]
    pub fn stays_at(&self, place: usize) -> bool {
        (self.echo + 1) % LENGTH == self.now && self.expected(0) == place
    }

    /// Adds a launch. After a surprise, what followed its last turn is expected to follow again.
    #[inline(always)]
    pub fn add(&mut self, place: usize, last: &mut Turn) {
        if self.expected(0) != place {
            self.echo = last.0.into();
        }
        self.places[self.now % LENGTH] = place as u16;
        *last = Turn(self.now as u16);
        (self.now, self.echo) = ((self.now + 1) % LENGTH, (self.echo + 1) % LENGTH);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_step_is_foreseen_though_a_kernel_has_several_successors() {
        let step = [1, 2, 3, 2, 4, 2, 3, 2, 5, 5, 5, 6];
        let (mut order, mut turns) = (Order::default(), [Turn::default(); 7]);
        for (count, &place) in step.iter().cycle().take(3 * LENGTH).enumerate() {
            if count >= 3 * step.len() {
                let next = step[(count + 1) % step.len()];
                assert_eq!([order.expected(0), order.expected(1)], [place, next]);
            }
            if !order.stays_at(place) {
                order.add(place, &mut turns[place]);
            }
        }
    }

    #[test]
    fn a_loop_of_one_launch_adds_nothing() {
        let (mut order, mut turn) = (Order::default(), Turn::default());
        (0..3).for_each(|_| order.add(5, &mut turn));
        assert!(order.stays_at(5) && !order.stays_at(4));
    }
}
