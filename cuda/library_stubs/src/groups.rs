//! Gives each communicator an id that all its members share, and counts their collectives.

use crate::Arguments;
use cuda_api::library::{Membership, Role};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};

const ID_BYTES: usize = 128;

#[derive(Clone, Copy)]
struct Member {
    /// With the number of its collectives so far.
    place: Membership,
    splits: u64,
}

/// The operations that a thread has had put off.
#[derive(Default)]
struct Deferred {
    depth: u32,
    /// Where each split will write its handle.
    splits: Vec<(u64, Membership)>,
}

/// By handle.
static MEMBERS: Mutex<BTreeMap<u64, Member>> = Mutex::new(BTreeMap::new());
/// How often each id, size and rank has been joined. With `NCCL_COMM_ID`, all ids are the same.
static JOINS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
/// By thread.
static DEFERRED: Mutex<BTreeMap<libc::pthread_t, Deferred>> = Mutex::new(BTreeMap::new());

/// A library with communicators does not work in a forked child anyway.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn members() -> MutexGuard<'static, BTreeMap<u64, Member>> {
    lock(&MEMBERS)
}

fn thread() -> libc::pthread_t {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { libc::pthread_self() }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn newcomer(group: u64, rank: u64, size: u64) -> Membership {
    Membership {
        group,
        rank: rank as u32,
        size: size as u32,
        sequence: 0,
    }
}

/// The call's place in its communicator.
///
/// # Safety
/// The call must be about to be made.
pub unsafe fn before(arguments: Arguments) -> Option<Membership> {
    let word = |argument| arguments.word(argument);
    let member = |argument| members().get(&word(argument)).copied();
    arguments
        .function
        .roles
        .iter()
        .find_map(|role| match *role {
            Role::Join(_, size, id, rank) => {
                // SAFETY: the library is about to read the id.
                let id = unsafe { arguments.item::<[u8; ID_BYTES]>(id, 0) }?;
                let mut joins = lock(&JOINS);
                let count = joins.entry(hash((id, word(size), word(rank)))).or_default();
                *count += 1;
                Some(newcomer(
                    hash((id, word(size), *count)),
                    word(rank),
                    word(size),
                ))
            }
            Role::Split(whole, part, _) => {
                let Member { place, splits } = member(whole)?;
                let group = hash((place.group, splits, word(part)));
                (word(part) as i32 >= 0).then(|| newcomer(group, place.rank.into(), 0))
            }
            Role::Collective(handle) => member(handle).map(|Member { place, .. }| Membership {
                sequence: place.sequence + 1,
                ..place
            }),
            Role::InGroup(handle) | Role::Leave(handle) => member(handle).map(|one| Membership {
                sequence: 0,
                ..one.place
            }),
            _ => None,
        })
}

/// # Safety
/// The library must have written a handle at that address, or null.
unsafe fn add(address: u64, place: Option<Membership>) {
    // SAFETY: the caller's obligation.
    let handle = (address != 0).then(|| unsafe { (address as *const u64).read_unaligned() });
    if let Some(handle @ 1..) = handle {
        match place {
            Some(place) => members().insert(handle, Member { place, splits: 0 }),
            None => members().remove(&handle),
        };
    }
}

/// Ends one level of putting off, and gives the splits that have then been tried.
fn due_splits() -> Vec<(u64, Membership)> {
    let mut all = lock(&DEFERRED);
    let own = all.entry(thread()).or_default();
    own.depth = own.depth.saturating_sub(1);
    let ended = (own.depth == 0).then(|| all.remove(&thread())).flatten();
    ended.unwrap_or_default().splits
}

/// Takes a call that has just failed.
pub fn after_failure(arguments: Arguments) {
    if arguments.function.does(Role::Rendezvous) {
        due_splits();
    }
}

/// Takes what [`before`] gave.
///
/// # Safety
/// The call must have just succeeded.
pub unsafe fn after(arguments: Arguments, place: Option<Membership>) {
    let word = |argument| arguments.word(argument);
    // SAFETY: each address is an output of this call, or of one that this call has carried out.
    let add = |address, place| unsafe { add(address, place) };
    let update = |handle, change: fn(&mut Member)| members().get_mut(&word(handle)).map(change);
    for role in arguments.function.roles {
        match *role {
            Role::Join(handle, ..) => add(word(handle), place),
            Role::JoinAll(handles, size) => {
                let group = hash((std::process::id(), std::time::SystemTime::now()));
                for rank in 0..word(size) {
                    add(
                        word(handles) + 8 * rank,
                        Some(newcomer(group, rank, word(size))),
                    );
                }
            }
            Role::Split(whole, _, handle) => {
                update(whole, |member| member.splits += 1);
                add(word(handle), place);
                if let Some(deferred) = lock(&DEFERRED).get_mut(&thread()) {
                    deferred
                        .splits
                        .extend(place.map(|place| (word(handle), place)));
                }
            }
            Role::Defer => lock(&DEFERRED).entry(thread()).or_default().depth += 1,
            Role::Rendezvous => {
                for (address, place) in due_splits() {
                    add(address, Some(place));
                }
            }
            Role::Collective(handle) => drop(update(handle, |member| member.place.sequence += 1)),
            Role::Leave(handle) => drop(members().remove(&word(handle))),
            _ => {}
        }
    }
}
