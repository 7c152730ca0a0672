//! Remembers each texture and surface object, and what lies behind it.

use crate::os::lock;
use crate::record::hook::Visit;
use crate::track::driver::current_context;
use cuda_api::{Argument, Function, Value, id};
use std::collections::BTreeMap;
use std::sync::Mutex;
use trace_format::capsule::{Resource, Sampling};
use trace_model::Model;

/// The context, whether it is a surface, and the handle. The two kinds are numbered apart.
type Key = (u64, bool, u64);

#[derive(Default)]
pub struct Objects {
    live: Mutex<BTreeMap<Key, Made>>,
    /// The mipmap that each array is a level of.
    levels: Mutex<BTreeMap<u64, u64>>,
}

/// An object, as the call that made it described it.
#[derive(Clone)]
pub struct Made {
    pub handle: u64,
    pub backing: Backing,
    pub sampling: Option<Sampling>,
    /// The address or handle under which the model knows the backing.
    anchor: u64,
    /// The allocation that it was made on, if that is known.
    allocation: Option<u64>,
}

#[derive(Clone)]
pub enum Backing {
    Array(u64),
    Mipmap(u64),
    Memory(u64, Resource),
}

impl Made {
    fn allocation_in(&self, model: &Model) -> Option<u64> {
        match self.backing {
            Backing::Memory(..) => model.find(self.anchor).map(|found| found.0.id),
            _ => model.array(self.anchor).map(|array| array.id),
        }
    }

    /// Whether its backing is still there, if that is known. The driver may crash on a stale array.
    pub fn is_backed(&self, model: &Model) -> Option<bool> {
        self.allocation
            .map(|id| self.allocation_in(model) == Some(id))
    }
}

fn words<const N: usize>(description: Value) -> Option<[u32; N]> {
    let words = description.bytes().as_chunks().0.first_chunk::<N>()?;
    Some(words.map(u32::from_le_bytes))
}

fn backing(description: Value) -> Option<Backing> {
    let (kind, member) = description.field("res")?.fields().next()?;
    let number = |name| member.field(name)?.number();
    let (address, format, channels) = match kind {
        "array" => return number("hArray").map(Backing::Array),
        "mipmap" => return number("hMipmappedArray").map(Backing::Mipmap),
        _ => (
            number("devPtr")?,
            number("format")? as u32,
            number("numChannels")? as u32,
        ),
    };
    let resource = match kind {
        "linear" => Resource::Linear {
            address,
            format,
            channels,
            bytes: number("sizeInBytes")?,
        },
        _ => Resource::Pitched {
            address,
            format,
            channels,
            width: number("width")?,
            height: number("height")?,
            pitch: number("pitchInBytes")?,
        },
    };
    Some(Backing::Memory(address, resource))
}

impl Objects {
    pub fn follows(function: &Function) -> bool {
        matches!(
            function.id,
            id::cuTexObjectCreate
                | id::cuTexObjectDestroy
                | id::cuSurfObjectCreate
                | id::cuSurfObjectDestroy
                | id::cuMipmappedArrayGetLevel
        )
    }

    /// The objects of the current context.
    pub fn current(&self) -> Vec<Made> {
        let (context, live) = (current_context(), lock(&self.live));
        let own = live.range((context, false, 0)..=(context, true, u64::MAX));
        own.map(|(_, made)| made.clone()).collect()
    }

    /// After a handle is destroyed, another thread's new object may already have it.
    pub fn before(&self, visit: &mut Visit) {
        let function = visit.call.function.id;
        if matches!(function, id::cuTexObjectDestroy | id::cuSurfObjectDestroy) {
            let is_surface = function == id::cuSurfObjectDestroy;
            let key = (current_context(), is_surface, visit.call.word(Argument(0)));
            visit.keep(lock(&self.live).remove_entry(&key));
        }
    }

    pub fn after(&self, visit: &mut Visit) -> Option<()> {
        let destroyed = visit.take::<Option<(Key, Made)>>().flatten();
        if let Some((key, made)) = destroyed.filter(|_| !visit.call.succeeded()) {
            lock(&self.live).entry(key).or_insert(made);
        }
        let (call, live) = (visit.call, &visit.thread.tracker.allocations);
        call.succeeded().then_some(())?;
        let handle = call.value(Argument(0))?.number()?;
        let sampling = match call.function.id {
            id::cuTexObjectCreate => Some(Sampling {
                texture: words(call.named("pTexDesc")?)?,
                view: call.named("pResViewDesc").and_then(words),
            }),
            id::cuSurfObjectCreate => None,
            id::cuMipmappedArrayGetLevel => {
                lock(&self.levels).insert(handle, call.word(Argument(1)));
                return Some(());
            }
            _ => return None,
        };
        let backing = backing(call.named("pResDesc")?)?;
        let anchor = match backing {
            Backing::Array(array) if live.read(|model| model.array(array).is_none()) => {
                *lock(&self.levels).get(&array).unwrap_or(&array)
            }
            Backing::Array(anchor) | Backing::Mipmap(anchor) | Backing::Memory(anchor, _) => anchor,
        };
        let key = (current_context(), sampling.is_none(), handle);
        let mut made = Made {
            handle,
            backing,
            sampling,
            anchor,
            allocation: None,
        };
        made.allocation = live.read(|model| made.allocation_in(model));
        lock(&self.live).insert(key, made);
        Some(())
    }
}
