//! Gives parallel work its threads. Rayon's global pool would panic where none may be started.

use rayon::ThreadPoolBuilder;

/// Runs `work`, whose parallel iterators get a core for each of `jobs`, or else only this thread.
pub fn share<R: Send>(jobs: usize, work: impl FnOnce() -> R + Send) -> R {
    if rayon::current_thread_index().is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let with = |threads| ThreadPoolBuilder::new().num_threads(threads);
        match with(jobs.clamp(1, cores)).build() {
            Ok(pool) => return pool.install(work),
            // A thread cannot leave a pool that it has joined.
            Err(_) => std::mem::forget(with(1).use_current_thread().build()),
        }
    }
    work()
}
