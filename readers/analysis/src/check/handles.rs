//! Finds handles that are used after their end.

use super::Kind;
use super::finding::Problem;
use crate::limits::HANDLES;
use cuda_api::schema::Shape;
use cuda_api::{Argument, Call, Role, Value};
use cuda_types::CUresult;
use foldhash::{HashMap, HashSet};
use trace_model::{Event, Site, State, is_routine};

/// A handle's type and value.
type Handle = (&'static str, u64);

/// Only public calls give these out, so one that ended is stale even if the driver accepts it.
const ALWAYS_SEEN: [&str; 3] = ["CUstream", "CUevent", "CUgraphExec"];
/// These end with the context that was current when they were made.
const IN_CONTEXT: [&str; 3] = ["CUstream", "CUevent", "CUmodule"];

#[derive(Default)]
pub(super) struct Handles {
    ended: HashMap<Handle, Site>,
    /// The owner of each live handle that has one.
    owners: HashMap<Handle, u64>,
    owned: HashMap<u64, HashSet<Handle>>,
    /// Handles whose calls may still be under way, with the time at which those return.
    fresh: Vec<(Handle, u64)>,
}

fn handle_of(value: &Value) -> Option<Handle> {
    let name = match value.shape {
        _ if value.is_list() => return None,
        // A launch takes either.
        Shape::Kernel(_) | Shape::Handle("CUkernel") => "CUfunction",
        Shape::Handle(name) => name,
        _ => return None,
    };
    Some((name, value.number().filter(|handle| *handle != 0)?))
}

fn each_handle(value: Value, visit: &mut impl FnMut(Handle)) {
    let Some(value) = value.resolved() else {
        return;
    };
    if let Some(handle) = handle_of(&value) {
        return visit(handle);
    }
    for inner in value.items().chain(value.fields().map(|(_, field)| field)) {
        each_handle(inner, visit);
    }
}

impl Handles {
    pub fn add(&mut self, event: &Event, call: &Call, state: &State) -> Option<Problem> {
        let problem = if self.ended.is_empty() {
            None
        } else {
            self.stale(event, call)
        };
        if call.succeeded() && !call.function.does(Role::Query) {
            self.fresh.retain(|(_, ready)| *ready > event.raw.at_ns);
            self.take_outputs(event, call, state);
            self.take_ends(event, call, state);
        }
        problem
    }

    fn stale(&self, event: &Event, call: &Call) -> Option<Problem> {
        let is_refused = call.status.is_none_or(|status| {
            event.failed()
                && (!is_routine(call.function, status)
                    || status.is(CUresult::CUDA_ERROR_INVALID_CONTEXT))
        });
        // Handles in structs are left alone, since unused fields hold anything.
        let given = call.arguments().filter_map(|(_, value)| handle_of(&value));
        let stream = call
            .function
            .does(Role::Launch)
            .then(|| ("CUstream", call.stream()));
        given.chain(stream).find_map(|handle @ (name, value)| {
            let end = *self.ended.get(&handle)?;
            // A repeated query has no time, so it may really come after the handle's next life began.
            let is_sure = ALWAYS_SEEN.contains(&name) && event.raw.timed && is_direct(end);
            (is_refused || is_sure).then(|| Problem {
                history: vec![("ended", end)],
                ..Problem::new(
                    Kind::StaleHandle,
                    format!(
                        "the {name} {value:#x} is used after {}",
                        end.function_name()
                    ),
                    (0, value),
                )
            })
        })
    }

    fn take_outputs(&mut self, event: &Event, call: &Call, state: &State) {
        if call.function.outputs == 0 {
            return;
        }
        let owner = call.function.roles.iter().find_map(|role| match *role {
            Role::FindKernel(_, _, owner, _)
            | Role::ListKernels(.., owner)
            | Role::ModuleOfLibrary(_, owner)
            | Role::FunctionOfKernel(_, owner) => Some(call.word(owner)),
            _ => None,
        });
        let outputs = call
            .arguments()
            .enumerate()
            .filter(|(index, _)| call.function.outputs >> index & 1 == 1);
        for (_, (_, value)) in outputs {
            each_handle(value, &mut |handle| {
                self.ended.remove(&handle);
                if self.fresh.len() < 1024 {
                    self.fresh.push((handle, event.end_ns()));
                }
                let context = || IN_CONTEXT.contains(&handle.0).then(|| state.context(event));
                if let Some(owner) = owner.or_else(context).filter(|owner| *owner != 0) {
                    self.disown(handle);
                    if self.owners.len() < HANDLES {
                        self.owners.insert(handle, owner);
                        self.owned.entry(owner).or_default().insert(handle);
                    }
                }
            });
        }
    }

    fn disown(&mut self, handle: Handle) {
        if let Some(owner) = self.owners.remove(&handle)
            && let Some(owned) = self.owned.get_mut(&owner)
            && owned.remove(&handle)
            && owned.is_empty()
        {
            self.owned.remove(&owner);
        }
    }

    fn take_ends(&mut self, event: &Event, call: &Call, state: &State) {
        let owned_by = |this: &mut Self, owner| this.owned.remove(&owner).into_iter().flatten();
        for role in call.function.roles {
            let mut ending: Vec<_> = match *role {
                Role::EndHandle(Argument(index)) => call
                    .arguments()
                    .nth(index)
                    .and_then(|(_, value)| handle_of(&value))
                    .into_iter()
                    .collect(),
                Role::ResetPrimary(device) => {
                    let context = state
                        .model()
                        .and_then(|model| model.primary_context(call.word(device) as u32));
                    owned_by(self, context.unwrap_or(0)).collect()
                }
                _ => continue,
            };
            while let Some(handle) = ending.pop() {
                // Another thread's call that began earlier can be given the value that ends here.
                if self.fresh.iter().any(|(fresh, _)| *fresh == handle) {
                    continue;
                }
                if self.ended.len() >= HANDLES {
                    self.ended.clear();
                }
                self.disown(handle);
                self.ended.insert(handle, event.site(call));
                // Handles that are plain numbers own nothing, and could equal any other.
                if matches!(
                    handle.0,
                    "CUcontext" | "CUlibrary" | "CUmodule" | "CUfunction"
                ) {
                    ending.extend(owned_by(self, handle.1));
                }
            }
        }
    }
}

/// Whether a handle was ended by a call of its own, and not along with a context.
fn is_direct(end: Site) -> bool {
    !cuda_api::FUNCTIONS[usize::from(end.function)].does(Role::EndContext)
}
