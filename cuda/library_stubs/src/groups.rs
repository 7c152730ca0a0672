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

/// By handle. A library with communicators does not work in a forked child anyway.
fn members() -> MutexGuard<'static, BTreeMap<u64, Member>> {
    static MEMBERS: Mutex<BTreeMap<u64, Member>> = Mutex::new(BTreeMap::new());
    MEMBERS.lock().unwrap_or_else(PoisonError::into_inner)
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
                Some(newcomer(hash(id), word(rank), word(size)))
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

/// Takes what [`before`] gave.
///
/// # Safety
/// The call must have just succeeded.
pub unsafe fn after(arguments: Arguments, place: Option<Membership>) {
    let word = |argument| arguments.word(argument);
    let add = |handles, index, place: Option<Membership>| {
        // SAFETY: the library has written a handle there, or null.
        if let Some(handle @ 1..) = unsafe { arguments.item::<u64>(handles, index) } {
            match place {
                Some(place) => members().insert(handle, Member { place, splits: 0 }),
                None => members().remove(&handle),
            };
        }
    };
    let update = |handle, change: fn(&mut Member)| members().get_mut(&word(handle)).map(change);
    for role in arguments.function.roles {
        match *role {
            Role::Join(handle, ..) => add(handle, 0, place),
            Role::JoinAll(handles, size) => {
                let group = hash((std::process::id(), std::time::SystemTime::now()));
                for rank in 0..word(size) {
                    add(
                        handles,
                        rank as usize,
                        Some(newcomer(group, rank, word(size))),
                    );
                }
            }
            Role::Split(whole, _, handle) => {
                update(whole, |member| member.splits += 1);
                add(handle, 0, place);
            }
            Role::Collective(handle) => drop(update(handle, |member| member.place.sequence += 1)),
            Role::Leave(handle) => drop(members().remove(&word(handle))),
            _ => {}
        }
    }
}
