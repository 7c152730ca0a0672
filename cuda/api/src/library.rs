//! The types of the libraries' tables, which are in `cuda_libraries` so that the recorder can do without them.

use crate::schema::{self, Names};
use crate::{Argument, Status};
use std::borrow::Cow;
pub use trace_options::families::{FAMILIES, Family};

/// Each family has so many function ids. The driver has the first of them.
const IDS: u16 = 2048;

/// The id of a function, from its library's row in [`FAMILIES`] and its line among that one's ids.
pub const fn id(family: usize, index: u16) -> u16 {
    assert!(index < IDS);
    (family as u16 + 1) * IDS + index
}

/// Undoes [`id`]. Gives nothing for a driver's function.
#[inline]
pub fn place(id: u16) -> Option<(usize, usize)> {
    Some((usize::from(id / IDS).checked_sub(1)?, (id % IDS).into()))
}

/// A function of a library.
#[derive(Debug)]
pub struct Function {
    /// Its id, name and parameters. That has no roles.
    pub signature: schema::Function,
    /// Those of its library.
    pub statuses: &'static Statuses,
    /// What it returns.
    pub returns: Returns,
    /// A bit for each input that the pointer mode may place on the device.
    pub scalars: u32,
    /// A bit for each parameter of 32 bits or fewer. The rest of its word is undefined.
    pub narrow: u64,
    /// What it does.
    pub roles: &'static [Role],
}

/// What a library's functions return.
#[derive(Debug)]
pub struct Statuses {
    /// Their names. 0 is success.
    pub names: &'static Names,
    /// That of a call that has begun well, and goes on in the background.
    pub pending: Option<u32>,
}

/// What stands in a return's record in the place of a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    /// A status.
    Status,
    /// The low 32 bits of a number, such as a version.
    Number,
    /// 0, for a string or for nothing.
    Other,
}

impl Function {
    /// Its library's row in [`FAMILIES`].
    pub fn family_index(&self) -> usize {
        place(self.signature.id).map_or(0, |(family, _)| family)
    }

    /// Its library.
    pub fn family(&self) -> &'static Family {
        &FAMILIES[self.family_index()]
    }

    /// Whether it has a role.
    pub fn does(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Whether it computes or communicates.
    pub fn does_work(&self) -> bool {
        !self.does(Role::Passive)
    }

    /// Whether it may wait for other processes.
    pub fn waits_for_others(&self) -> bool {
        use Role::*;
        (self.roles.iter()).any(|role| {
            matches!(
                role,
                Rendezvous | Collective(_) | InGroup(_) | Join(..) | Split(..) | Leave(_)
            )
        })
    }

    /// Whether what it returned is an error.
    pub fn is_failure(&self, status: Status) -> bool {
        self.returns == Returns::Status && status.0 != 0 && Some(status.0) != self.statuses.pending
    }

    /// What it returned, as a name or a number.
    pub fn status_name(&self, status: Status) -> Cow<'static, str> {
        let name = match self.returns {
            Returns::Status => self.statuses.names.of(status.0.into()),
            Returns::Number => None,
            Returns::Other => Some("(returned)"),
        };
        name.map_or_else(|| status.0.to_string().into(), Cow::Borrowed)
    }

    /// The status with this name or number. The start that all of the library's share may be left out.
    pub fn status_named(&self, text: &str) -> Option<Status> {
        let is_it = |name: &str| {
            let start = name.strip_suffix(text);
            start.is_some_and(|start| {
                start.is_empty()
                    || start == self.family().prefix
                    || ["_STATUS_", "_ERROR_"]
                        .iter()
                        .any(|end| start.ends_with(end))
                    || start
                        .split_once('_')
                        .is_some_and(|(_, rest)| rest.is_empty())
            })
        };
        let named = self.statuses.names.0.iter().find(|(_, name)| is_it(name));
        let code = named.map(|(code, _)| *code as u32);
        code.or(text.parse().ok()).map(Status)
    }
}

/// One thing that a library's function does when it succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Only makes, sets, asks or ends something.
    Passive,
    /// Looks for an algorithm or a feature, so that programs that work see it fail.
    Probe,
    /// Makes an object, which its other arguments describe: where the handle goes.
    Create(Argument),
    /// Replaces what describes this object with its other arguments.
    Define(Argument),
    /// Adds its other arguments to what describes this object.
    Amend(Argument),
    /// Sets an attribute: the object, the attribute's name and its value.
    SetAttribute(Argument, Argument, Argument),
    /// Derives objects from another: that, and the list of them.
    Derive(Argument, Argument),
    /// Ends an object.
    Destroy(Argument),
    /// Its scalars lie where this object's pointer mode says. Without this role, that is its first argument.
    Scalars(Argument),
    /// Makes an object whose scalars are on the host: where the handle goes.
    HostScalars(Argument),
    /// Sets a pointer mode: the object and the mode, which is 0 for the host.
    PointerMode(Argument, Argument),
    /// Makes an object whose scalars are floats only if their type is 0: where the handle goes, and the type.
    ScalarType(Argument, Argument),
    /// Sets an attribute: the object, name and value, and the names that stand for those two settings.
    ScalarAttribute(Argument, Argument, Argument, i64, i64),
    /// Joins a group of processes: where the handle goes, the group's size, its 128-byte id, and the rank.
    Join(Argument, Argument, Argument, Argument),
    /// Makes a group within the process: the array of handles, and its length.
    JoinAll(Argument, Argument),
    /// Joins a part of a group: the group, a number that the part's members share, and where the handle goes.
    Split(Argument, Argument, Argument),
    /// An operation that each member of this group must make, in the same order.
    Collective(Argument),
    /// Any other operation in this group.
    InGroup(Argument),
    /// Leaves this group.
    Leave(Argument),
    /// Has the thread's next operations put off, until as many calls of a [`Self::Rendezvous`].
    Defer,
    /// Starts the operations that were put off, and may wait for other processes.
    Rendezvous,
    /// Gives the status of work in the background: where that goes.
    Report(Argument),
}

/// A call's place in a communicator. The recorder counts, so that it stays right when calls are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// The same in all members.
    pub group: u64,
    /// The rank in the group or, in a part of a group, in the one that was split first.
    pub rank: u32,
    /// The number of members. It is 0 in a part of a group.
    pub size: u32,
    /// Counts the member's collectives from 1. It is 0 in any other call.
    pub sequence: u64,
}

impl Membership {
    /// The bytes of its piece.
    pub fn encode(self) -> [[u8; 8]; 3] {
        let ranks = u64::from(self.size) << 32 | u64::from(self.rank);
        [self.group, ranks, self.sequence].map(u64::to_le_bytes)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let [group, ranks, sequence] = bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        Some(Self {
            group,
            rank: ranks as u32,
            size: (ranks >> 32) as u32,
            sequence,
        })
    }

    /// The group's name for people.
    pub fn name(self) -> String {
        format!("communicator {:08x}", self.group >> 32)
    }
}

/// A call that the libraries' stubs ask the recorder to make. Both come from one build.
pub struct Request<'a> {
    /// The function.
    pub function: &'static Function,
    /// The program's arguments.
    pub words: &'a [u64],
    /// Those of the function's inputs that may be read.
    pub inputs: u32,
    /// Whether the library itself made the call.
    pub is_internal: bool,
    /// See [`Membership`].
    pub membership: Option<Membership>,
    /// Makes the real call, and gives what it returned.
    pub invoke: &'a dyn Fn() -> u64,
}
