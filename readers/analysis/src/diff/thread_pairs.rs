//! Reads two processes side by side, and aligns the steps of each pair of threads.

use crate::diff::align::{Edit, Window, realign};
use crate::diff::blocks;
use crate::diff::feed::{Feed, Order};
use crate::diff::judge::Judge;
use crate::diff::limits::{WAITING_BYTES, WINDOW};
use crate::diff::rules::Terms;
use crate::diff::step::{Keys, Step};
use crate::diff::threads::Thread;
use std::collections::VecDeque;
use trace_format::read::Process;

/// One thread's half of a pair of threads.
#[derive(Default)]
struct Queue {
    steps: VecDeque<Step>,
    /// The keys of the waiting steps are those from `first` on.
    keys: Vec<Keys>,
    first: usize,
    bytes: usize,
    total: u64,
    /// How many steps any reading has judged.
    judged: u64,
}

impl Queue {
    fn later(&self) -> u64 {
        self.total
            .saturating_sub(self.judged + self.steps.len() as u64)
    }

    fn window(&self) -> Window<'_> {
        let keys = &self.keys[self.first..];
        let (keys, beyond) = keys.split_at(keys.len().min(WINDOW));
        Window {
            keys,
            later: self.later() + beyond.len() as u64,
        }
    }

    fn pop(&mut self) -> Option<Step> {
        let step = self.steps.pop_front()?;
        (self.first, self.judged, self.bytes) =
            (self.first + 1, self.judged + 1, self.bytes - step.bytes());
        if 2 * self.first >= self.keys.len() {
            self.keys.drain(..self.first);
            self.first = 0;
        }
        Some(step)
    }
}

/// A thread of each run.
#[derive(Default)]
struct ThreadPair {
    queues: [Queue; 2],
    /// How many steps each side must have before aligning is tried again.
    wanted: usize,
    /// Left for a later reading.
    is_parked: bool,
}

impl ThreadPair {
    fn bytes(&self) -> [usize; 2] {
        [self.queues[0].bytes, self.queues[1].bytes]
    }

    #[inline]
    fn take(&mut self, side: usize, step: Step, index: usize, judge: &mut Judge) {
        let queue = &mut self.queues[side];
        queue.bytes += step.bytes();
        queue.keys.push(step.keys);
        queue.steps.push_back(step);
        let other = &self.queues[1 - side];
        if !other.steps.is_empty() || other.later() == 0 {
            self.advance(index, judge);
        }
    }

    /// Judges as many steps as can be without reading more.
    fn advance(&mut self, index: usize, judge: &mut Judge) {
        loop {
            let (a, b) = (self.queues[0].window(), self.queues[1].window());
            let has = |count: usize| {
                [a, b]
                    .iter()
                    .all(|side| side.later == 0 || side.keys.len() >= count)
            };
            match (a.keys.first(), b.keys.first()) {
                (Some(a), Some(b)) if a.exact == b.exact => self.apply(Edit::Both, index, judge),
                // Otherwise a missing call, in a loop over one buffer, would pass for an allocator's doing.
                (Some(x), Some(y))
                    if x.unplaced == y.unplaced
                        && (a.left() == b.left()
                            || judge.sees_renaming()
                            || blocks::are_the_same(
                                self.queues.each_ref().map(|one| &one.steps[0]),
                            )) =>
                {
                    self.apply(Edit::Both, index, judge)
                }
                (Some(_), None) if b.later == 0 => self.apply(Edit::Only(0), index, judge),
                (None, Some(_)) if a.later == 0 => self.apply(Edit::Only(1), index, judge),
                (Some(_), Some(_)) if has(self.wanted.max(WINDOW / 128)) => {
                    match realign([a, b], has(WINDOW)) {
                        Some(edits) => {
                            self.wanted = 0;
                            edits
                                .into_iter()
                                .for_each(|edit| self.apply(edit, index, judge));
                        }
                        None => self.wanted = WINDOW.min(4 * self.wanted.max(WINDOW / 128)),
                    }
                }
                _ => return,
            }
        }
    }

    fn apply(&mut self, edit: Edit, index: usize, judge: &mut Judge) {
        let mut pop =
            |side: usize| (edit != Edit::Only(1 - side)).then(|| self.queues[side].pop())?;
        judge.steps([pop(0), pop(1)], index);
    }
}

/// Gives the judge every query, and every step with its counterpart. `progress` counts calls.
pub fn compare(
    processes: [&Process; 2],
    terms: Terms,
    threads: &[[Option<&Thread>; 2]],
    judge: &mut Judge,
    progress: &mut impl FnMut(u64),
) -> std::io::Result<()> {
    let mut pairs: Vec<ThreadPair> = threads.iter().map(|_| ThreadPair::default()).collect();
    for (pair, both) in pairs.iter_mut().zip(threads) {
        for (queue, thread) in pair.queues.iter_mut().zip(both) {
            queue.total = thread.map_or(0, |thread| thread.steps);
        }
    }
    for reading in 0.. {
        let order = |side: usize| {
            let wanted = |(index, pair): (usize, &ThreadPair)| {
                let queue = &pair.queues[side];
                // A trace that is still growing is compared as far as it was surveyed.
                Some((
                    threads[index][side]?.number,
                    (index, queue.judged..queue.total),
                ))
            };
            Order {
                queries: reading == 0,
                threads: pairs.iter().enumerate().filter_map(wanted).collect(),
            }
        };
        let [of_a, of_b] = [order(0), order(1)];
        std::thread::scope(|scope| {
            let start =
                |side: usize, order| Feed::start(scope, processes[side], terms, order).map(Some);
            let feeds = [start(0, of_a)?, start(1, of_b)?];
            let mut progress = |calls| progress(if reading == 0 { calls } else { 0 });
            read(feeds, &mut pairs, judge, &mut progress);
            std::io::Result::Ok(())
        })?;
        let mut is_done = true;
        for (index, pair) in pairs.iter_mut().enumerate() {
            if std::mem::take(&mut pair.is_parked) {
                is_done = false;
            } else {
                // Fewer steps came than were surveyed if the trace has been cut meanwhile.
                pair.queues
                    .iter_mut()
                    .for_each(|queue| queue.total = queue.judged + queue.steps.len() as u64);
                pair.advance(index, judge);
            }
        }
        if is_done {
            break;
        }
    }
    Ok(())
}

/// Takes steps from whichever run has fewer waiting, until both have ended.
fn read(
    mut feeds: [Option<Feed>; 2],
    pairs: &mut [ThreadPair],
    judge: &mut Judge,
    progress: &mut impl FnMut(u64),
) {
    let mut waiting = [0; 2];
    loop {
        let side =
            usize::from(feeds[0].is_none() || (feeds[1].is_some() && waiting[1] < waiting[0]));
        let Some(feed) = &mut feeds[side] else { return };
        match feed.next(progress) {
            None => feeds[side] = None,
            Some((None, step)) => judge.query(side, step),
            Some((Some(index), _)) if pairs[index].is_parked => {}
            Some((Some(index), step)) => {
                let pair = &mut pairs[index];
                let before = pair.bytes();
                pair.take(side, step, index, judge);
                let after = pair.bytes();
                waiting = [0, 1].map(|side| waiting[side] + after[side] - before[side]);
                if waiting[0] + waiting[1] > WAITING_BYTES {
                    park(pairs, &mut waiting);
                }
            }
        }
    }
}

/// Puts off every pair of threads that waits but the first, which can then go on alone.
fn park(pairs: &mut [ThreadPair], waiting: &mut [usize; 2]) {
    for pair in pairs
        .iter_mut()
        .filter(|pair| pair.bytes() != [0; 2])
        .skip(1)
    {
        pair.is_parked = true;
        for (queue, waiting) in pair.queues.iter_mut().zip(&mut *waiting) {
            *waiting -= queue.bytes;
            *queue = Queue {
                total: queue.total,
                judged: queue.judged,
                ..Queue::default()
            };
        }
    }
}
