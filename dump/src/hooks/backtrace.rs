//! `--backtrace`: puts each distinct native stack in the catalog, and its id beside the call.

use crate::hooks::shared::Shared;
use crate::os::loader::{self, Loaded};
use crate::os::{self, lock, unwind::Walker};
use crate::record::hook::{Glance, Glances, Hook, Interest, Visit};
use crate::record::thread::Thread;
use crate::store::Store;
use cuda_api::{Function, Role};
use cuda_types::CUresult;
use foldhash::{HashMap, quality::FixedState};
use regex::Regex;
use std::hash::BuildHasher;
use std::sync::Mutex;
use trace_format::catalog::{Entry, Object, Stack};
use trace_format::limits::{FRAMES, STACKS};
use trace_format::{record, varint};

/// Room for the recorder's own frames, which are walked and then left out.
const OWN_FRAMES: usize = 32;

struct Backtrace {
    functions: &'static Regex,
    walker: Walker,
    known: Mutex<Known>,
}

/// Kept by a call whose stack was recorded before it.
struct Recorded;

#[derive(Default)]
struct Known {
    /// By return addresses.
    stacks: HashMap<Vec<usize>, u32>,
    /// When those were seen.
    changes: [u64; 2],
    /// By a hash of the frames, which outlast such changes.
    ids: HashMap<u64, u32>,
    objects: HashMap<(String, Option<String>), u32>,
}

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    Some(Backtrace {
        functions: shared.options.backtrace.as_ref()?,
        walker: Walker::default(),
        known: Mutex::default(),
    })
}

impl Hook for Backtrace {
    fn interest(&self, function: &Function) -> Option<Interest> {
        match self.functions.is_match(function.name) {
            true => Some(Interest::Calls),
            false => self
                .functions
                .is_match("failed")
                .then_some(Interest::Failures),
        }
    }

    fn glances_at_launches(&self) -> Glances {
        Glances::Watches
    }

    #[unsafe(link_section = "cutape_glances")]
    fn passing(&self, thread: &mut Thread, launch: &Glance) {
        // It takes a lock of the loader's.
        let _exclusive = os::threads::Exclusive::begin();
        self.record(thread, launch.kernel);
    }

    /// Before the call, so that one that hangs or crashes has its stack too.
    fn before(&self, visit: &mut Visit) {
        visit.keep(Recorded);
        if visit.open.recorded {
            self.record(visit.thread, visit.open.kernel);
        }
    }

    fn returned(&self, visit: &mut Visit, status: u32) {
        let polls =
            visit.call.function.does(Role::Query) && status == CUresult::CUDA_ERROR_NOT_READY.0;
        if visit.take::<Recorded>().is_none() && !polls && status != 0 && visit.open.recorded {
            self.record(visit.thread, visit.open.kernel);
        }
    }
}

impl Backtrace {
    /// Records who made the call. `kernel` is the handle that it names, or 0.
    #[inline(always)]
    fn record(&self, thread: &mut Thread, kernel: u64) {
        // The loader is asked only while our locks are free: its callers may be waiting for those.
        let changes = loader::changes();
        let name = |addresses| self.id(thread.store, changes, addresses);
        if let Some(id) = (self.walker).id((changes, kernel), FRAMES + OWN_FRAMES, &name) {
            let mut body = [0; varint::MAX_BYTES];
            let length = varint::write(&mut body, id.into());
            thread.writer.write(record::STACK, 0, &body[..length]);
        }
    }

    fn id(&self, store: &Store, changes: [u64; 2], addresses: Vec<usize>) -> Option<u32> {
        let mut known = lock(&self.known);
        if changes != known.changes {
            known.stacks.clear();
            known.changes = changes;
        }
        if let Some(&id) = known.stacks.get(&addresses) {
            return Some(id);
        }
        let full = known.ids.len() >= STACKS;
        drop(known);
        os::on_own_stack(|| self.new_id(store, addresses, full))
    }

    #[cold]
    fn new_id(&self, store: &Store, addresses: Vec<usize>, full: bool) -> Option<u32> {
        if full {
            store.warn(format!(
                "--backtrace met over {STACKS} different stacks; further ones are not recorded"
            ));
            return None;
        }
        let loaded = loader::holding(&addresses);

        let mut known = lock(&self.known);
        let ours = loader::changes as *const () as usize;
        let holder = |address| loaded.iter().find(|object| object.range.contains(&address));
        let is_ours = |address| holder(address).is_some_and(|one| one.range.contains(&ours));
        let callers = addresses.iter().skip_while(|&&address| is_ours(address));
        let frames = callers.take(FRAMES).map(|&address| match holder(address) {
            Some(object) => (
                known.object_id(store, object),
                address.wrapping_sub(object.bias) as u64,
            ),
            None => (0, address as u64),
        });
        let frames: Vec<_> = frames.collect();
        let (hash, id) = (
            FixedState::default().hash_one(&frames),
            known.ids.len() as u32 + 1,
        );
        let id = *known.ids.entry(hash).or_insert_with(|| {
            store.catalog(&Entry::Stack(Stack { id, frames }));
            id
        });
        known.stacks.insert(addresses, id);
        Some(id)
    }
}

impl Known {
    fn object_id(&mut self, store: &Store, object: &Loaded) -> u32 {
        let id = self.objects.len() as u32 + 1;
        let key = (object.name.clone(), object.build_id.clone());
        *self.objects.entry(key).or_insert_with(|| {
            store.catalog(&Entry::Object(Object {
                id,
                path: object.path(),
                build_id: object.build_id.clone(),
            }));
            id
        })
    }
}
