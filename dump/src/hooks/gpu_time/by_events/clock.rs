//! Puts the times of events, which the driver gives only as differences, on the host's clock.
//!
//! Nothing waits for the GPU to set the clock. An event cannot happen before it is issued or after
//! it is seen, and on an idle stream it happens at once. The estimate is kept within those bounds.

/// The two clocks part by less than a nanosecond in this many.
const DRIFT: i64 = 5_000;

/// What the host saw of a launch.
#[derive(Clone, Copy)]
pub struct Seen {
    /// Just before its first event was issued or, if its stream was held, let go.
    pub issued_ns: i64,
    /// Its stream had no work then.
    pub idle: bool,
    /// The GPU cannot have had the launch much before this.
    pub submitted_ns: i64,
}

/// The host's time of one event, from which others are measured.
pub struct Clock {
    base_ns: i64,
    /// When an idle stream last set the estimate right.
    set_ns: i64,
}

impl Clock {
    pub fn new(first: Seen) -> Self {
        Self {
            base_ns: first.issued_ns,
            set_ns: first.issued_ns,
        }
    }

    /// Measures from a later event.
    pub fn advance(&mut self, since_base_ns: i64) {
        self.base_ns += since_base_ns;
    }

    /// The start and duration of a launch whose events were `between_ns` apart, and have happened.
    /// It has no duration if the wait for its call may explain all of that time.
    pub fn place(
        &mut self,
        seen: Seen,
        since_base_ns: i64,
        between_ns: i64,
        now_ns: i64,
    ) -> (i64, Option<i64>) {
        let estimate = self.base_ns + since_base_ns;
        let mut first = estimate.min(now_ns - between_ns);
        // No more than drift explains: an idle stream may still have to wait for the legacy one.
        if seen.idle && seen.issued_ns > self.set_ns {
            first -= (seen.issued_ns - self.set_ns) / DRIFT;
            self.set_ns = seen.issued_ns;
        }
        first = first.max(seen.issued_ns);
        self.base_ns += first - estimate;
        // If the stream was not held all along, the GPU idled while the driver prepared the launch.
        // An early estimate makes that seem longer than it was, and may leave a short kernel nothing.
        let waited = (seen.submitted_ns - first).max(0);
        let is_known = waited == 0 || waited < between_ns;
        (first + waited, is_known.then_some(between_ns - waited))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times are those of a process's first launch on an H100, whose call outlasted its hold.
    /// Its kernel took 2 µs, and the GPU saw the end of the hold some tens of microseconds late.
    #[test]
    fn a_slow_launch_call_is_no_part_of_its_kernels_time_however_late_the_first_event_was() {
        const CALL_NS: i64 = 2_981_169;
        const KERNEL_NS: i64 = 2_000;
        for idle in [true, false] {
            for late_ns in [0, 1_000, KERNEL_NS, 43_457, 2_000_000] {
                let seen = Seen {
                    issued_ns: 0,
                    idle,
                    submitted_ns: CALL_NS,
                };
                let between_ns = CALL_NS + KERNEL_NS - late_ns;
                let (_, duration) = Clock::new(seen).place(seen, 0, between_ns, 2 * CALL_NS);
                let rest = Some(KERNEL_NS - late_ns).filter(|rest| *rest > 0);
                assert_eq!(duration, rest, "{late_ns} ns late");
            }
        }
    }
}
