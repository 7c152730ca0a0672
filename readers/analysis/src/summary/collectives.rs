//! Keeps the last collectives of each communicator that a process is in.

use cuda_api::library::{Membership, Role};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use trace_format::python::StackId;
use trace_model::{CallKey, Event, LibraryCall};

/// A host gets no further ahead of its GPU than the driver's queue of launches is long.
const KEPT: usize = 1024;
/// Further ones are not followed.
const COMMUNICATORS: usize = 4096;

/// One call that all members must make alike.
#[derive(Debug)]
pub struct Collective {
    pub sequence: u64,
    pub key: CallKey,
    pub at_ns: u64,
    pub python: StackId,
    pub function: &'static str,
    pub operation: Option<Arc<str>>,
}

impl Collective {
    /// What must be the same in all members.
    pub fn title(&self) -> String {
        let function = self
            .function
            .trim_end_matches("Config")
            .replace("Bcast", "Broadcast");
        format!(
            "{function}: {}",
            self.operation.as_deref().unwrap_or("of an unknown type")
        )
    }
}

/// One process's part in a communicator.
#[derive(Debug)]
pub struct Member {
    /// With the number of its last collective.
    pub place: Membership,
    /// In their order.
    pub last: VecDeque<Collective>,
}

/// By communicator and rank.
#[derive(Debug, Default)]
pub struct Collectives(pub BTreeMap<(u64, u32), Member>);

impl Collectives {
    pub fn add(&mut self, event: &Event, call: &LibraryCall) {
        let Some(place) = call.membership.filter(|_| !event.failed()) else {
            return;
        };
        let key = (place.group, place.rank);
        let joins = |role: &Role| matches!(role, Role::Join(..) | Role::Split(..));
        // Any other call does not tell how many collectives came before it.
        let tells = place.sequence > 0 || call.function.roles.iter().any(joins);
        if !tells || (self.0.len() >= COMMUNICATORS && !self.0.contains_key(&key)) {
            return;
        }
        let member = self.0.entry(key).or_insert(Member {
            place,
            last: VecDeque::new(),
        });
        if place.sequence <= member.place.sequence && !member.last.is_empty() || place.sequence == 0
        {
            return;
        }
        member.place = place;
        member
            .last
            .drain(..(member.last.len() + 1).saturating_sub(KEPT));
        // Most are like the one before, and then share its text.
        let before = member
            .last
            .back()
            .map(|one| &one.operation)
            .filter(|one| **one == call.operation);
        member.last.push_back(Collective {
            sequence: place.sequence,
            key: call.key,
            at_ns: event.raw.at_ns,
            python: event.raw.python,
            function: call.function.signature.name,
            operation: before.unwrap_or(&call.operation).clone(),
        });
    }
}
