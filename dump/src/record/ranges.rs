//! Keeps a program's open NVTX ranges, and writes their notes.
//!
//! A range does not start the recorder, so those that are open then are written late. Each block
//! repeats its thread's open ranges, because earlier blocks may be dropped.

use crate::os::{NoWaitOnce, lock, threads};
use crate::record::range::{Range, Title};
use crate::record::thread::Thread;
use std::collections::BTreeMap;
use std::sync::Mutex;
use trace_format::catalog::Entry;
use trace_format::nvtx::{self, NAMES, Named, OPEN_RANGES};

/// The most ranges that the process's table holds.
const SHARED_RANGES: usize = 4096;

/// Notes about its ranges are written while it is locked, so that none is repeated after its end.
#[derive(Default)]
struct Shared {
    /// By id, each with its thread: those that any thread may end, and those pushed before the start.
    open: BTreeMap<u64, (u32, Range)>,
    names: BTreeMap<Named, String>,
    /// The names that have yet to reach the catalog.
    unwritten: Vec<Named>,
    namings: usize,
}

static SHARED: NoWaitOnce<Mutex<Shared>> = NoWaitOnce::new();

fn shared() -> &'static Mutex<Shared> {
    SHARED.get_or_make(Mutex::default)
}

/// In a forked child, abandons the parent's ranges: a thread that is gone may hold their lock.
pub extern "C" fn abandon() {
    SHARED.forget();
}

/// The calling thread's state, or nothing if the recorder has yet to start.
pub type Caller<'a> = Option<&'a mut Thread>;

fn tid(caller: &Caller) -> u32 {
    (caller.as_ref()).map_or_else(threads::id, |thread| thread.writer.tid)
}

/// Gives its id, or 0 if there is no room for it.
fn begin_shared(caller: Caller, range: Range) -> u64 {
    let (tid, id, mut shared) = (tid(&caller), range.id, lock(shared()));
    if shared.open.len() >= SHARED_RANGES {
        return 0;
    }
    if let Some(thread) = caller {
        range.write(&mut thread.writer);
    }
    shared.open.insert(id, (tid, range));
    id
}

pub fn start(caller: Caller, title: Title) -> u64 {
    begin_shared(caller, Range::new(title, false))
}

pub fn end(caller: Caller, id: u64) {
    let mut shared = lock(shared());
    if let Some((_, thread)) = shared.open.remove(&id).zip(caller) {
        thread.writer.note(nvtx::END, &[id], true);
    }
}

pub fn push(caller: Caller, title: Title) {
    let range = Range::new(title, true);
    match caller {
        None => _ = begin_shared(None, range),
        Some(thread) if thread.ranges.open.len() == OPEN_RANGES => thread.ranges.left_out += 1,
        Some(thread) => {
            range.write(&mut thread.writer);
            thread.ranges.open.push(range);
        }
    }
}

pub fn pop(mut caller: Caller, domain: &[u8]) {
    if let Some(Thread { ranges, writer, .. }) = caller.as_deref_mut() {
        if ranges.left_out > 0 {
            return ranges.left_out -= 1;
        }
        if let Some(index) = ranges.open.iter().rposition(|one| one.is_pushed_in(domain)) {
            writer.note(nvtx::END, &[ranges.open.remove(index).id], true);
            return;
        }
    }
    let tid = tid(&caller);
    let is_own = |(owner, range): &&(u32, Range)| *owner == tid && range.is_pushed_in(domain);
    let early = (lock(shared()).open.values().rfind(is_own)).map(|(_, range)| range.id);
    if let Some(id) = early {
        end(caller, id);
    }
}

pub fn mark(caller: Caller, title: Title) {
    if let Some(thread) = caller {
        title.write(&mut thread.writer, nvtx::MARK, 0, 0);
    }
}

pub fn name(caller: Caller, named: Named, name: &[u8]) {
    let (name, mut shared) = (String::from_utf8_lossy(name), lock(shared()));
    if shared.namings < NAMES && shared.names.get(&named).is_none_or(|old| *old != name) {
        shared.namings += 1;
        shared.names.insert(named, name.into_owned());
        shared.unwritten.push(named);
    }
    if let Some(thread) = caller {
        shared.write_names(thread);
    }
}

impl Shared {
    fn write_names(&mut self, thread: &Thread) {
        for named in self.unwritten.drain(..) {
            let name = self.names[&named].clone();
            thread.store.catalog(&Entry::Name { named, name });
        }
    }
}

/// Says which ranges the thread is in: before its first record, and in each further block.
#[cold]
pub fn restate(thread: &mut Thread) {
    if thread.store.calls().is_none() {
        return;
    }
    let tid = thread.writer.tid;
    if let Some(mut shared) = SHARED.get().map(lock) {
        shared.write_names(thread);
        let own = shared.open.values().filter(|(owner, _)| *owner == tid);
        (own.take(OPEN_RANGES)).for_each(|(_, range)| range.write(&mut thread.writer));
    }
    (thread.ranges.open.iter()).for_each(|range| range.write(&mut thread.writer));
}
