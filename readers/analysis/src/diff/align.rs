//! Finds where two sequences that differ at their start meet again.
//!
//! The search stops at the nearest run of equal calls, so its cost follows the size of the
//! difference and not that of the window.

use crate::diff::step::{Keys, hash};
use foldhash::HashMap;

/// So many equal calls in a row show that the sequences have met.
const RUN: usize = 3;
/// How far two places to meet are followed to choose between them.
const LOOK_AHEAD: usize = 64;
/// A stretch with up to this many pairs of calls is aligned in the best way.
const TABLE_CELLS: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Both,
    /// The next call of this side has no counterpart.
    Only(usize),
}

/// The calls of one side that are at hand.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub keys: &'a [Keys],
    /// How many more will come.
    pub later: u64,
}

type Key = fn(&Keys) -> u64;

impl Window<'_> {
    /// How many calls the thread has left.
    pub fn left(&self) -> u64 {
        self.keys.len() as u64 + self.later
    }

    fn run(&self, at: usize, length: usize, key: Key) -> impl Iterator<Item = Option<u64>> {
        (at..at + length).map(move |at| self.keys.get(at).map(key))
    }

    /// The last place at which a run is known. Past the end of a thread, it is empty.
    fn reach(&self) -> Option<usize> {
        self.keys
            .len()
            .checked_sub(if self.later == 0 { 0 } else { RUN })
    }
}

/// The nearest place at which both go on alike.
fn meeting(sides: [Window; 2], key: Key) -> Option<[usize; 2]> {
    let reach = [sides[0].reach()?, sides[1].reach()?];
    let open = (0..2)
        .filter(|&side| sides[side].later > 0)
        .map(|side| reach[side])
        .min();
    let mut seen: [HashMap<u64, usize>; 2] = Default::default();
    for depth in 0..=open.unwrap_or(reach[0].max(reach[1])) {
        let runs = [0, 1].map(|side| {
            let run = sides[side]
                .run(depth, RUN, key)
                .fold(0, |sum, key| hash((sum, key)));
            (depth <= reach[side]).then(|| {
                seen[side].entry(run).or_insert(depth);
                run
            })
        });
        let candidates = [
            runs[0].and_then(|run| Some([depth, *seen[1].get(&run)?])),
            runs[1].and_then(|run| Some([*seen[0].get(&run)?, depth])),
            (runs[0].is_some() && runs[0] == runs[1]).then_some([depth; 2]),
        ];
        // In a loop, several fit. The right one lasts longest, and leaves the two equally long.
        let known = open.map_or(LOOK_AHEAD, |reach| reach + RUN - depth);
        let merit = |at: &[usize; 2]| {
            let [a, b] = [0, 1].map(|side| sides[side].run(at[side], known.min(LOOK_AHEAD), key));
            let left =
                [0, 1].map(|side| (sides[side].keys.len() - at[side]) as u64 + sides[side].later);
            (
                a.zip(b).take_while(|(a, b)| a == b).count(),
                std::cmp::Reverse(left[0].abs_diff(left[1])),
            )
        };
        if let Some(best) = candidates.into_iter().flatten().max_by_key(merit) {
            return Some(best);
        }
    }
    None
}

/// Edits for at least one call, or nothing if more calls would help and `is_full` allows for them.
pub fn realign(sides: [Window; 2], is_full: bool) -> Option<Vec<Edit>> {
    let mut edits = Vec::new();
    let [a, b] = sides.map(|side| side.keys);
    if let Some([i, j]) = meeting(sides, |keys| keys.exact) {
        stretch(&a[..i], &b[..j], &mut edits);
    } else if !is_full {
        return None;
    } else {
        stretch(a, b, &mut edits);
        edits.truncate(edits.len().div_ceil(2));
        let pairs = edits.iter().filter(|edit| **edit == Edit::Both).count();
        let left = sides.map(|side| side.left());
        let longer = usize::from(left[1] > left[0]);
        // Nothing alike in the whole window: an insertion that is longer than it.
        if left[0] != left[1]
            && (pairs < edits.len() / 2 || meeting(sides, |keys| keys.coarse).is_none())
        {
            let surplus = left[0]
                .abs_diff(left[1])
                .min(sides[longer].keys.len().div_ceil(2) as u64);
            edits = vec![Edit::Only(longer); surplus as usize];
        }
    }
    if edits.is_empty() {
        edits.push(Edit::Both);
    }
    Some(edits)
}

/// Aligns a stretch in which no run of calls is equal, by functions and kernels.
fn stretch(mut a: &[Keys], mut b: &[Keys], edits: &mut Vec<Edit>) {
    while a.len() * b.len() > TABLE_CELLS {
        let [i, j] = if a[0].coarse == b[0].coarse {
            edits.push(Edit::Both);
            [1, 1]
        } else {
            let sides = [a, b].map(|keys| Window { keys, later: 0 });
            let [i, j] = meeting(sides, |keys| keys.coarse).unwrap_or([a.len(), b.len()]);
            table(&a[..i], &b[..j], edits);
            [i, j]
        };
        (a, b) = (&a[i..], &b[j..]);
    }
    table(a, b, edits);
}

fn table(a: &[Keys], b: &[Keys], edits: &mut Vec<Edit>) {
    let (mut i, mut j) = (0, 0);
    if a.len() * b.len() <= TABLE_CELLS {
        let worth = |a: Keys, b: Keys| match a.function == b.function {
            true => 1 + u32::from(a.coarse == b.coarse) + 3 * u32::from(a.exact == b.exact),
            false => 0,
        };
        let width = b.len() + 1;
        let mut best = vec![0; (a.len() + 1) * width];
        for i in (0..a.len()).rev() {
            for j in (0..b.len()).rev() {
                let at = i * width + j;
                best[at] = (best[at + width + 1] + worth(a[i], b[j]))
                    .max(best[at + width])
                    .max(best[at + 1]);
            }
        }
        while i < a.len() && j < b.len() {
            let (at, worth) = (i * width + j, worth(a[i], b[j]));
            let (edit, by) = match best[at] {
                sum if worth > 0 && sum == best[at + width + 1] + worth => (Edit::Both, (1, 1)),
                sum if sum == best[at + width] => (Edit::Only(0), (1, 0)),
                _ => (Edit::Only(1), (0, 1)),
            };
            edits.push(edit);
            (i, j) = (i + by.0, j + by.1);
        }
    }
    edits.extend((i..a.len()).map(|_| Edit::Only(0)));
    edits.extend((j..b.len()).map(|_| Edit::Only(1)));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A call's function is its value's last digit.
    fn keys(values: &[u64]) -> Vec<Keys> {
        let key = |&exact: &u64| Keys {
            function: exact % 10,
            coarse: exact % 10,
            unplaced: exact,
            exact,
        };
        values.iter().map(key).collect()
    }

    /// How many calls were changed, only in the first, and only in the second.
    fn differences(a: &[u64], b: &[u64], window: usize) -> [usize; 3] {
        let all = [keys(a), keys(b)];
        let (mut at, mut counts) = ([0, 0], [0; 3]);
        while at[0] < a.len() && at[1] < b.len() {
            let sides = [0, 1].map(|side| {
                let rest = &all[side][at[side]..];
                let keys = &rest[..rest.len().min(window)];
                Window {
                    keys,
                    later: (rest.len() - keys.len()) as u64,
                }
            });
            let edits = match a[at[0]] == b[at[1]] {
                true => vec![Edit::Both],
                false => realign(sides, true).unwrap(),
            };
            for edit in edits {
                match edit {
                    Edit::Both => {
                        counts[0] += usize::from(a[at[0]] != b[at[1]]);
                        at = at.map(|at| at + 1);
                    }
                    Edit::Only(side) => {
                        (counts[1 + side], at[side]) = (counts[1 + side] + 1, at[side] + 1)
                    }
                }
            }
        }
        [
            counts[0],
            counts[1] + a.len() - at[0],
            counts[2] + b.len() - at[1],
        ]
    }

    #[test]
    fn one_edit_in_a_loop_of_any_period_is_one_difference() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let period = random.u64(1..8);
            let a: Vec<_> = (0..200).map(|index| index % period).collect();
            let at = random.usize(..a.len());
            let mut changed = a.clone();
            changed[at] += 10;
            assert_eq!(differences(&a, &changed, 64), [1, 0, 0], "{period} {at}");
            let mut longer = a.clone();
            longer.insert(at, 9);
            assert_eq!(differences(&a, &longer, 64), [0, 0, 1], "{period} {at}");
            assert_eq!(differences(&longer, &a, 64), [0, 1, 0], "{period} {at}");
        }
    }

    #[test]
    fn an_insertion_longer_than_the_window_is_passed() {
        let a: Vec<_> = (0..300).map(|index| 10 * index + index % 5).collect();
        let b = [&a[..100], &[9; 1000], &a[100..]].concat();
        assert_eq!(differences(&a, &b, 64), [0, 0, 1000]);
    }

    #[test]
    fn calls_that_all_differ_are_paired_by_their_functions() {
        let a: Vec<_> = (0..2000).map(|index| 10 * index + index % 7).collect();
        let mut b: Vec<_> = a.iter().map(|value| value + 100_000).collect();
        b.insert(700, 9);
        assert_eq!(differences(&a, &b, 512), [2000, 0, 1]);
    }
}
