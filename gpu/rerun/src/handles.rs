//! Knows which of the replay's handles stands for each recorded one.

use cuda_api::{Call, Role, schema::Shape};
use foldhash::{HashMap, HashSet};

/// Below this a handle is a count within its type. Above, it is an address, which some calls take
/// as one of several types.
const ADDRESSES: u64 = 1 << 16;
/// The null stream, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const LAST_DEFAULT_STREAM: u64 = 2;

#[derive(Default)]
struct Entry {
    kind: &'static str,
    now: Option<u64>,
    /// What it stood for until a call returned, at this time, that gave it out again.
    earlier: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Handles {
    entries: HashMap<(&'static str, u64), Entry>,
    /// The kernels that end with each module or library.
    kernels: HashMap<u64, HashSet<u64>>,
    /// When the call that is being made began and returned.
    pub times: [u64; 2],
}

fn key(kind: &'static str, recorded: u64) -> (&'static str, u64) {
    (if recorded < ADDRESSES { kind } else { "" }, recorded)
}

impl Handles {
    pub fn get(&self, kind: &'static str, recorded: u64) -> Option<u64> {
        if recorded == 0 || (kind == "CUstream" && recorded <= LAST_DEFAULT_STREAM) {
            return Some(recorded);
        }
        let entry = self.entries.get(&key(kind, recorded))?;
        // Calls are made in the order in which they began, so another thread's may end the old one yet.
        let earlier = entry.earlier.filter(|(_, until)| self.times[0] < *until);
        earlier.map(|one| one.0).or(entry.now)
    }

    pub fn set(&mut self, kind: &'static str, recorded: u64, own: u64) {
        let entry = self.entries.entry(key(kind, recorded)).or_default();
        entry.kind = kind;
        if let Some(old) = entry.now.replace(own).filter(|old| *old != own) {
            entry.earlier = Some((old, self.times[1]));
        }
    }

    pub fn is_library(&self, recorded: u64) -> bool {
        (self.entries.get(&key("CUlibrary", recorded)))
            .is_some_and(|entry| entry.kind == "CUlibrary")
    }

    /// Has a kernel's handle end with its module or library.
    pub fn tie(&mut self, kernel: u64, owner: u64) {
        self.kernels.entry(owner).or_default().insert(kernel);
    }

    /// Forgets those that a successful call has destroyed.
    pub fn end_those_of(&mut self, call: &Call) {
        for role in call.function.roles {
            if let Role::FindKernel(_, kernel, owner, _) = *role {
                let kernel = call.value(kernel).and_then(|value| value.number());
                self.tie(kernel.unwrap_or(0), call.word(owner));
            } else if let Role::Unload(owner) = *role {
                let kernels = self.kernels.remove(&call.word(owner)).unwrap_or_default();
                kernels
                    .into_iter()
                    .for_each(|kernel| self.end("CUfunction", kernel));
            }
            // Physical memory counts its references, and so may outlive its release.
            if let Role::EndHandle(argument) = *role
                && let Shape::Handle(kind) = call.function.parameters[argument.0].shape
                && kind != "CUmemGenericAllocationHandle"
            {
                self.end(kind, call.word(argument));
            }
        }
    }

    fn end(&mut self, kind: &'static str, recorded: u64) {
        let key = key(kind, recorded);
        let earlier = self
            .entries
            .get_mut(&key)
            .and_then(|entry| entry.earlier.take());
        if earlier.is_none_or(|(_, until)| until <= self.times[0]) {
            self.entries.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_that_is_given_out_again_during_its_destruction_outlives_that() {
        let (mut handles, event) = (Handles::default(), 0x7000_0000);
        handles.set("CUevent", event, 1);
        handles.times = [10, 20];
        handles.set("CUevent", event, 2);
        handles.times = [12, 14];
        assert_eq!(handles.get("CUevent", event), Some(1));
        handles.end("CUevent", event);
        handles.times = [21, 22];
        assert_eq!(handles.get("CUevent", event), Some(2));
        handles.end("CUevent", event);
        assert_eq!(handles.get("CUevent", event), None);
    }
}
