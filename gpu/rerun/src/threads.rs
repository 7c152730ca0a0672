//! Gives each recorded thread a thread of its own, with its contexts, captures and default stream.
//!
//! Only one of them works at a time. The first is the thread that reads the trace.

use foldhash::HashMap;
use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};

struct Job(*mut (dyn FnMut() + 'static));

// SAFETY: its maker does nothing until the job has ended, so one thread at a time uses what it holds.
unsafe impl Send for Job {}

#[derive(Default)]
pub struct Threads {
    first: Option<u32>,
    others: HashMap<u32, (Sender<Job>, Receiver<()>)>,
}

fn start() -> io::Result<(Sender<Job>, Receiver<()>)> {
    let ((to_thread, jobs), (to_reader, endings)) = (channel::<Job>(), channel());
    let serve = move || {
        for job in jobs {
            // SAFETY: `on` keeps the closure alive until it is told of the end.
            unsafe { (*job.0)() };
            _ = to_reader.send(());
        }
    };
    std::thread::Builder::new()
        .stack_size(replay::STACK_BYTES)
        .spawn(serve)?;
    Ok((to_thread, endings))
}

impl Threads {
    /// Does some work on the thread that stands for a recorded one, and waits for it.
    pub fn on(&mut self, thread: u32, work: &mut dyn FnMut()) -> io::Result<()> {
        if *self.first.get_or_insert(thread) == thread {
            work();
            return Ok(());
        }
        let (jobs, endings) = match self.others.entry(thread) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(place) => place.insert(start()?),
        };
        // SAFETY: only the lifetime changes, and this function returns when the job has ended or
        // its thread is gone.
        let job = unsafe {
            std::mem::transmute::<*mut (dyn FnMut() + '_), *mut (dyn FnMut() + 'static)>(work)
        };
        _ = jobs.send(Job(job));
        endings.recv().map_err(io::Error::other)
    }

    /// Lets a thread end.
    pub fn end(&mut self, thread: u32) {
        self.others.remove(&thread);
    }
}
