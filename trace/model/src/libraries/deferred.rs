//! Gives the call that ends a group of NCCL's calls their operation, since it makes their launches.

use super::LibraryCall;
use cuda_api::library::Role;
use cuda_api::text::counted;
use foldhash::HashMap;
use std::sync::Arc;

#[derive(Default)]
struct Group {
    depth: u32,
    first: Option<String>,
    /// The calls that are like the first, with that one, and the others.
    alike: u64,
    others: u64,
}

/// By thread.
#[derive(Default)]
pub struct Deferred(HashMap<u32, Group>);

impl Deferred {
    /// Takes a call. If that starts what was put off, gives a line for it.
    pub fn add(&mut self, thread: u32, call: &LibraryCall) -> Option<Arc<str>> {
        let function = call.function;
        if function.does(Role::Defer) && !call.has_failed {
            let group = self.0.entry(thread).or_default();
            group.depth = group.depth.saturating_add(1);
        }
        let group = self.0.get_mut(&thread)?;
        if function.does_work() && function.waits_for_others() && !call.has_failed {
            let title = call.title();
            match *group.first.get_or_insert_with(|| title.clone()) == title {
                true => group.alike += 1,
                false => group.others += 1,
            }
        }
        group.depth -= u32::from(function.does(Role::Rendezvous));
        (group.depth == 0).then_some(())?;
        let group = self.0.remove(&thread)?;
        let mut line = group.first?;
        if group.alike > 1 {
            line += &format!(", {} times", group.alike);
        }
        if group.others > 0 {
            line += &format!("; {}", counted(group.others, "more operation"));
        }
        Some(line.into())
    }
}
