//! Knows for which handles and descriptors a scalar such as `alpha` lies in the host's memory.
//!
//! The table takes no lock, so a fork cannot find one held. An object that is not in it counts as
//! one whose scalars must not be read.

use crate::Arguments;
use cuda_api::Argument;
use cuda_api::library::Role;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// In an entry, whose other bits are the object's address. Either keeps its scalars from being read.
const ON_DEVICE: u64 = 1 << 62;
const OTHER_TYPE: u64 = 1 << 63;
const FLAGS: u64 = ON_DEVICE | OTHER_TYPE;

const SETS: usize = 1024;
/// In a full set, a new object takes the last entry.
static TABLE: [[AtomicU64; 8]; SETS] = [const { [const { AtomicU64::new(0) }; 8] }; SETS];

fn set(object: u64) -> &'static [AtomicU64] {
    &TABLE[(object.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % SETS]
}

fn entries(object: u64) -> impl Iterator<Item = &'static AtomicU64> {
    (set(object).iter()).filter(move |entry| object != 0 && entry.load(Relaxed) & !FLAGS == object)
}

fn add(object: u64, flags: u64) {
    let set = set(object);
    let own = entries(object).next();
    let free = || set.iter().find(|entry| entry.load(Relaxed) == 0);
    (own.or_else(free).unwrap_or(&set[set.len() - 1])).store(object | flags, Relaxed);
}

fn change(object: u64, flag: u64, is_set: bool) {
    for entry in entries(object) {
        // Another thread's object may have taken the entry meanwhile.
        let new = |old: u64| {
            (old & !FLAGS == object).then_some(old & !flag | if is_set { flag } else { 0 })
        };
        let _ = entry.fetch_update(Relaxed, Relaxed, new);
    }
}

/// The bits of the call's scalars, unless they are known to be on the host.
pub fn unreadable(arguments: Arguments) -> u32 {
    let function = arguments.function;
    if function.scalars == 0 {
        return 0;
    }
    let named = function.roles.iter().find_map(|role| match role {
        Role::Scalars(object) => Some(*object),
        _ => None,
    });
    let object = arguments.word(named.unwrap_or(Argument(0)));
    match object != 0
        && set(object)
            .iter()
            .any(|entry| entry.load(Relaxed) == object)
    {
        true => 0,
        false => function.scalars,
    }
}

/// # Safety
/// The call must have just succeeded.
pub unsafe fn after(arguments: Arguments) {
    let word = |argument| arguments.word(argument);
    // SAFETY: the role says that the library has written a handle there.
    let made = |argument| unsafe { arguments.item::<u64>(argument, 0) }.unwrap_or(0);
    for role in arguments.function.roles {
        match *role {
            Role::HostScalars(object) => add(made(object), 0),
            Role::ScalarType(object, kind) => {
                add(made(object), if word(kind) == 0 { 0 } else { OTHER_TYPE })
            }
            Role::PointerMode(object, mode) => change(word(object), ON_DEVICE, word(mode) != 0),
            Role::ScalarAttribute(object, name, value, mode, kind) => {
                let flags = [(mode, ON_DEVICE), (kind, OTHER_TYPE)];
                if let Some((_, flag)) = flags.iter().find(|(known, _)| *known as u64 == word(name))
                {
                    // SAFETY: the library has read either attribute as 32 bits.
                    change(
                        word(object),
                        *flag,
                        unsafe { arguments.item::<u32>(value, 0) } != Some(0),
                    );
                }
            }
            Role::Define(object) | Role::Destroy(object) => {
                entries(word(object)).for_each(|entry| entry.store(0, Relaxed));
            }
            _ => {}
        }
    }
}
