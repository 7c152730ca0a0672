//! Hands chunks from the calling thread to workers.
//!
//! It uses no channels: they take the loader's lock in each new thread, and the caller may have that.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// Runs a job on up to so many new threads. Meanwhile it runs the last argument with their number,
/// and then waits for them.
pub type Crew = fn(usize, &(dyn Fn() + Sync), &mut dyn FnMut(usize));

/// The [`Crew`] of an ordinary program.
pub fn ordinary_crew(wished: usize, job: &(dyn Fn() + Sync), own: &mut dyn FnMut(usize)) {
    std::thread::scope(|scope| {
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, job).ok();
        own((0..wished).map_while(start).count());
    });
}

struct Work<T, E> {
    waiting: VecDeque<(u64, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
    done: Vec<(u64, T)>,
    failure: Option<E>,
    is_closed: bool,
}

struct Shared<T, E>(Mutex<Work<T, E>>, Condvar);

impl<T, E> Shared<T, E> {
    fn when(&self, is_ready: impl Fn(&Work<T, E>) -> bool) -> MutexGuard<'_, Work<T, E>> {
        let work = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let work = self.1.wait_while(work, |work| !is_ready(work));
        work.unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Work<T, E>)) {
        change(&mut self.when(|_| true));
        self.1.notify_all();
    }

    fn next(&self) -> Option<(u64, Vec<u8>)> {
        let mut work = self.when(|work| work.is_closed || !work.waiting.is_empty());
        work.waiting.pop_front().filter(|_| work.failure.is_none())
    }
}

/// Lets the workers end, also after a panic.
struct Closing<'a, T, E>(&'a Shared<T, E>);

impl<T, E> Drop for Closing<'_, T, E> {
    fn drop(&mut self) {
        self.0.change(|work| work.is_closed = true);
    }
}

/// Has `read` fill `count` chunks in turn, and gives what `take` made of each. Each worker has a
/// state of its own. Gives nothing if no thread can be started.
pub fn each_chunk<S: Default, T: Send, E: Send + From<io::Error>>(
    (crew, wished): (Crew, usize),
    count: u64,
    read: &mut impl FnMut(u64, &mut Vec<u8>) -> Result<(), E>,
    take: impl Fn(&[u8], &mut S) -> Result<T, E> + Sync,
) -> Option<Result<Vec<T>, E>> {
    let work = Work {
        waiting: VecDeque::new(),
        spare: Vec::new(),
        done: Vec::new(),
        failure: None,
        is_closed: false,
    };
    let shared = Shared(Mutex::new(work), Condvar::new());
    let job = || {
        let mut state = S::default();
        while let Some((index, chunk)) = shared.next() {
            let result = catch_unwind(AssertUnwindSafe(|| take(&chunk, &mut state)));
            let result = result.unwrap_or_else(|_| Err(io::Error::other("a worker failed").into()));
            shared.change(|work| {
                work.spare.push(chunk);
                match result {
                    Ok(made) => work.done.push((index, made)),
                    Err(failure) => _ = work.failure.get_or_insert(failure),
                }
            });
        }
    };
    let mut feed = |workers: usize| {
        shared.change(|work| work.spare.resize(2 * workers, Vec::new()));
        for index in 0..count {
            let mut work = shared.when(|work| work.failure.is_some() || !work.spare.is_empty());
            let Some(mut chunk) = work.spare.pop().filter(|_| work.failure.is_none()) else {
                break;
            };
            drop(work);
            read(index, &mut chunk)?;
            shared.change(|work| work.waiting.push_back((index, chunk)));
        }
        Ok(())
    };
    let mut fed = None;
    crew(wished, &job, &mut |workers| {
        let _closing = Closing(&shared);
        fed = (workers > 0).then(|| feed(workers));
    });
    let mut work = shared.when(|_| true);
    work.done.sort_unstable_by_key(|(index, _)| *index);
    let outcome = work.failure.take().map_or(fed?, Err);
    Some(outcome.map(|()| work.done.drain(..).map(|(_, made)| made).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each chunk is its index. Reading fails at one index, and taking panics at another.
    fn run(workers: usize, unreadable: u64, fatal: u8) -> Option<Result<Vec<u8>, String>> {
        let mut read = |index, chunk: &mut Vec<u8>| {
            *chunk = vec![index as u8];
            match index == unreadable {
                true => Err(io::Error::other("unreadable")),
                false => Ok(()),
            }
        };
        let take = |chunk: &[u8], _: &mut ()| {
            assert_ne!(chunk[0], fatal);
            Ok(chunk[0])
        };
        let result = each_chunk((ordinary_crew, workers), 200, &mut read, take)?;
        Some(result.map_err(|cause| cause.to_string()))
    }

    #[test]
    fn results_come_in_order_and_any_failure_ends_all_workers() {
        assert_eq!(run(0, 255, 255), None);
        for workers in [1, 2, 8] {
            assert_eq!(run(workers, 255, 255), Some(Ok((0..200).collect())));
            for at in [0, 50, 199] {
                assert_eq!(run(workers, at.into(), 255), Some(Err("unreadable".into())));
                assert_eq!(run(workers, 255, at), Some(Err("a worker failed".into())));
            }
        }
    }
}
