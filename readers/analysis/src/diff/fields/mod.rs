//! Breaks one call into leaves: numbers as they are, handles and addresses by their origin.

mod kernel;

use crate::diff::handles::Handles;
use crate::diff::rules::{Rules, Terms, is_identity};
use crate::diff::step::{Atom, CONTEXT, Leaf, MODULE, Object, Pool, Snapshot, Step, Use, hash};
use crate::labels;
use cuda_api::schema::{Count, Shape};
use cuda_api::{Argument, Call, CudaDisplay, Role, Value};
use trace_model::{Allocation, Event, Model};

/// Smaller handles are constants, such as the default streams, or indices.
const FIRST_HANDLE: u64 = 4096;

/// A leaf for people. Not escaped.
#[derive(Clone, Debug, Default)]
pub struct Label {
    pub name: String,
    pub text: String,
    /// A struct's bytes.
    pub bytes: Vec<u8>,
    /// The name and text of each number, for a leaf that stands for several.
    pub parts: Vec<(&'static str, String)>,
}

/// What the values below an argument share.
#[derive(Clone, Copy, Default)]
struct Within {
    is_output: bool,
    is_volatile: bool,
    is_nested: bool,
}

pub struct Walk<'a> {
    pub model: Option<&'a Model>,
    /// The allocation that this call makes.
    pub made: Option<&'a Allocation>,
    /// Whether only the call's answer counts, and not which tensor it was asked about.
    pub is_query: bool,
    pub snapshot: Option<Box<Snapshot>>,
    event: &'a Event<'a>,
    call: &'a Call<'a>,
    terms: Terms,
    handles: &'a mut Handles,
    labels: Option<&'a mut Vec<Label>>,
    /// Only kept up while labels are wanted.
    path: String,
    place: (u32, u32),
    within: Within,
    leaves: Vec<Leaf>,
    bytes: Vec<u8>,
    /// Of the inputs, of everything but the places of tensors in pools, and of those.
    hashes: [u64; 3],
    /// The leaves of handles that the call gives out, whose origin is known once all inputs are.
    given: Vec<(usize, u64)>,
}

impl<'a> Walk<'a> {
    #[inline]
    pub fn new(
        event: &'a Event,
        call: &'a Call,
        terms: Terms,
        handles: &'a mut Handles,
        labels: Option<&'a mut Vec<Label>>,
        room: Step,
    ) -> Self {
        Self {
            model: None,
            made: None,
            is_query: false,
            snapshot: None,
            event,
            call,
            terms,
            handles,
            labels,
            path: String::new(),
            place: (0, 0),
            within: Within::default(),
            leaves: room.leaves,
            bytes: room.bytes,
            hashes: [0; 3],
            given: Vec::new(),
        }
    }

    #[inline]
    fn begin(&mut self, group: u32, within: Within, name: impl FnOnce() -> String) {
        (self.place, self.within) = ((group, 0), within);
        if self.labels.is_some() {
            self.path = name();
        }
    }

    #[inline(always)]
    fn push(&mut self, atom: Atom, text: impl FnOnce() -> String) {
        let atom = match atom {
            Atom::Exact(bits) if self.within.is_volatile => Atom::Loose(bits),
            atom => atom,
        };
        let telling = match atom {
            _ if self.within.is_nested && self.terms.flat => None,
            Atom::Exact(bits) => Some(bits),
            Atom::Address => Some(u64::MAX),
            Atom::Object(object, offset, Use::Ends) => Some(object.origin ^ offset),
            Atom::Object(object, offset, Use::Takes) => {
                if object.pool != Pool::Nowhere {
                    self.hashes[2] = hash((self.hashes[2], object.origin ^ offset));
                }
                let (origin, offset) = object.unplaced(offset);
                Some(origin ^ offset)
            }
            _ => None,
        };
        if let Some(bits) = telling {
            self.hashes[1] = hash((self.hashes[1], bits));
            if !self.within.is_output && self.place.0 < CONTEXT {
                self.hashes[0] = hash((self.hashes[0], bits));
            }
        }
        self.leaves.push(Leaf {
            place: self.place,
            atom,
        });
        self.place.1 += 1;
        if self.labels.is_some() {
            self.label(text);
        }
    }

    #[cold]
    fn label(&mut self, text: impl FnOnce() -> String) {
        if let Some(labels) = &mut self.labels {
            labels.push(Label {
                name: self.path.clone(),
                text: text(),
                ..Label::default()
            });
        }
    }

    pub fn arguments(&mut self) {
        let call = self.call;
        let names_identity = |name| {
            call.named(name)
                .is_some_and(|value| is_identity(&value.text()))
        };
        let rules = Rules::of(call.function);
        // A log may lack any one of them.
        let numbers = if self.terms.flat {
            &[][..]
        } else {
            &rules.numbers
        };
        let mut arguments = call.arguments();
        let mut next = 0;
        for &index in &rules.walked[usize::from(numbers.is_empty())] {
            let Some((name, value)) =
                arguments.nth(index - std::mem::replace(&mut next, index + 1))
            else {
                break;
            };
            if numbers.first().is_some_and(|first| first.0 == index) {
                self.numbers(numbers);
                continue;
            }
            let is_volatile = rules.volatile >> index & 1 == 1
                || (name == "pi" && names_identity("attrib"))
                || (name == "data" && names_identity("attribute"));
            self.begin(
                index as u32,
                Within {
                    is_volatile,
                    ..Within::default()
                },
                || name.to_owned(),
            );
            let mut unread = self
                .event
                .raw
                .remarks
                .iter()
                .filter_map(|remark| remark.strip_prefix(trace_format::UNREAD_ARGUMENT));
            // A private function's spare registers hold anything.
            if name.starts_with('_') || unread.any(|rest| rest.split(':').next() == Some(name)) {
                self.push(Atom::Unknown, String::new);
            } else {
                self.value(name, value);
            }
        }
    }

    /// One leaf for all these arguments, which halves the leaves of a launch.
    fn numbers(&mut self, numbers: &[(usize, u32)]) {
        let call = self.call;
        let sum = numbers.iter().fold(0, |sum, &(index, unused_bits)| {
            hash((sum, call.word(Argument(index)) << unused_bits))
        });
        self.begin(numbers[0].0 as u32, Within::default(), String::new);
        self.push(Atom::Exact(sum), String::new);
        if let Some(label) = self.labels.as_mut().and_then(|labels| labels.last_mut()) {
            let parts = (numbers.iter()).filter_map(|(index, _)| call.arguments().nth(*index));
            label.parts = parts.map(|(name, value)| (name, value.text())).collect();
        }
    }

    fn below(&mut self, name: &str, index: Option<usize>, value: Value) {
        let (length, within) = (self.path.len(), self.within);
        if self.labels.is_some() {
            self.path += &index.map_or_else(|| format!(".{name}"), |index| format!("[{index}]"));
        }
        self.within.is_nested = true;
        if let (Some(index), "data") = (index, name) {
            let attribute = self
                .call
                .named("attributes")
                .and_then(|all| all.items().nth(index));
            self.within.is_volatile |= attribute.is_some_and(|value| is_identity(&value.text()));
        }
        self.value(name, value);
        self.path.truncate(length);
        self.within = within;
    }

    fn value(&mut self, name: &str, value: Value) {
        if value.is_list() {
            return value
                .items()
                .enumerate()
                .for_each(|(index, item)| self.below(name, Some(index), item));
        }
        let atom = match (value.shape, value.number()) {
            (Shape::Nothing, _) => return,
            (Shape::Struct(_) | Shape::Choice(_), _) => {
                return value.fields().for_each(|(inner, field)| match inner {
                    "" => self.value(name, field),
                    _ => self.below(inner, None, field),
                });
            }
            (Shape::Pointer(pointer), address) => match value.resolved() {
                Some(target) => {
                    let was = self.within;
                    self.within.is_output |= !pointer.before;
                    self.value(name, target);
                    return self.within = was;
                }
                // ZLUDA's logs do not tell a null array from an empty one.
                None if address == Some(0)
                    && self.terms.flat
                    && !self.within.is_output
                    && matches!(pointer.count, Count::By { .. }) =>
                {
                    return;
                }
                None if address == Some(0) => Atom::Exact(0),
                None => Atom::Unknown,
            },
            // A compiler's log holds times, and so do the options that give its length.
            (Shape::Text | Shape::Float(_) | Shape::Unsigned(_), _)
                if name.ends_with("Values") && self.is_jit_output(value) =>
            {
                Atom::Any
            }
            (Shape::Text | Shape::Uuid, _) => Atom::Exact(hash(value.bytes())),
            // Tensor maps and handles for other processes have addresses inside.
            (Shape::Bytes(_), _) => Atom::Any,
            (_, None) => Atom::Unknown,
            // The kernel and its parameters are compared as groups of their own.
            (Shape::Kernel(_), _) => Atom::Any,
            (Shape::Address, _) if matches!(name, "kernelParams" | "extra") => Atom::Any,
            (Shape::Address | Shape::Device(_), Some(address)) => return self.address(address),
            (Shape::Handle(kind), Some(handle)) => return self.handle(kind, handle),
            (_, Some(bits)) => Atom::Exact(bits),
        };
        self.push(atom, || value.text());
    }

    fn is_jit_output(&self, value: Value) -> bool {
        let options = self
            .call
            .named("options")
            .or_else(|| self.call.named("jitOptions"));
        let option =
            options.and_then(|options| options.items().nth(value.spot.offset as usize / 8));
        !matches!(value.shape, Shape::Unsigned(_))
            || option.is_some_and(|name| name.text().ends_with("_SIZE_BYTES"))
    }

    fn handle(&mut self, kind: &'static str, value: u64) {
        if value < FIRST_HANDLE {
            return self.push(Atom::Exact(value), || format!("{value:#x}"));
        }
        if self.within.is_output {
            self.given.push((self.leaves.len(), value));
            return self.push(Atom::Any, || format!("{value:#x}"));
        }
        let maker = self.event.raw.tid;
        let known = self.handles.live.get(&value).copied();
        let handle = known.unwrap_or_else(|| self.handles.add(value, hash(kind), maker, None));
        // Pools hand events out by chance, so an event stands for its last recording.
        if self
            .call
            .function
            .does(Role::RecordEvent(Argument(self.place.0 as usize)))
            && self.call.succeeded()
        {
            let source = Some((self.call.function.name, self.event.raw.number));
            let recorded = self.handles.add(value, handle.object.origin, maker, source);
            self.push(Atom::Object(handle.object, 0, Use::Replaces), || {
                format!("{value:#x}")
            });
            return self.push(Atom::Object(recorded.object, 0, Use::Makes), || {
                format!("{value:#x}")
            });
        }
        let ends = |role: &Role| matches!(role, Role::EndHandle(ended) if ended.0 == self.place.0 as usize);
        let usage = if self.call.function.roles.iter().any(ends) {
            Use::Ends
        } else {
            Use::Takes
        };
        self.push(Atom::Object(handle.object, 0, usage), || {
            match handle.source {
                Some((function, number)) => format!("{value:#x}, from {function}, call {number}"),
                None => format!("{value:#x}"),
            }
        });
    }

    fn address(&mut self, address: u64) {
        let frees = self.call.freed().is_some();
        let made = self.made.filter(|made| made.address == address);
        let found = made.map(|made| (made, 0)).or_else(|| {
            let model = self.model?;
            // Host memory goes back to the program, which may use it for anything.
            let counts = |(allocation, _): &(&Allocation, u64)| frees || !allocation.is_host();
            model
                .find(address)
                .or_else(|| model.find_ended(address).filter(counts))
        });
        let usage = match (made, frees) {
            (Some(_), _) => Use::Makes,
            (None, true) => Use::Ends,
            (None, false) => Use::Takes,
        };
        match found {
            Some(found) => self.allocation(found, usage),
            None if address == 0 => self.push(Atom::Exact(0), || "0x0".to_owned()),
            None if self.model.is_none() => self.push(Atom::Any, String::new),
            None => self.push(Atom::Address, || format!("{address:#x}, in no allocation")),
        }
    }

    fn allocation(&mut self, (allocation, offset): (&Allocation, u64), usage: Use) {
        let (mut object, mut at) = (Object::of(allocation), offset);
        if self.is_query {
            (object.origin, at) = object.unplaced(offset);
        }
        // A log has no threads, so its order does not show which tensor is which.
        if self.is_query || self.terms.flat {
            object.pool = Pool::Nowhere;
        }
        let address = allocation.address.wrapping_add(offset);
        let model =
            (self.model).filter(|_| allocation.is_divided() && object.pool != Pool::Nowhere);
        let block = model.and_then(|model| model.sure_block(address));
        object.block = block.and_then(|(block, offset)| {
            let id = block.id.try_into().ok()?;
            Some(crate::diff::step::InBlock { id, offset })
        });
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.addresses.push((self.leaves.len(), address));
        }
        self.push(Atom::Object(object, at, usage), || match block {
            Some((block, offset)) => format!("byte {offset} of {}", labels::block(block)),
            None => format!("byte {offset} of {}", labels::allocation(allocation)),
        });
    }

    pub fn context(&mut self, context: u64) {
        self.begin(CONTEXT, Within::default(), || "current context".to_owned());
        // The model forgets a context that a trace does not show whole.
        match self.model {
            Some(_) if context != 0 => self.handle("CUcontext", context),
            _ => self.push(Atom::Any, String::new),
        }
    }

    pub fn module(&mut self) {
        let modules = &self.event.process.catalog.modules;
        let Some(module) = self.call.module().and_then(|number| modules.get(&number)) else {
            return;
        };
        self.begin(MODULE, Within::default(), || "image".to_owned());
        // An image's file is named by the hash of its contents.
        let image = module.image.as_deref().filter(|_| self.terms.images);
        let atom = match self.terms.flat {
            true => Atom::Any,
            false => Atom::Exact(hash((&module.kind, module.bytes, image))),
        };
        self.push(atom, || {
            let file = image.map(|name| format!(", {name}")).unwrap_or_default();
            format!(
                "module {}: {}, {} bytes{file}",
                module.number, module.kind, module.bytes
            )
        });
    }

    /// A step with only what the arguments give, and the three hashes.
    #[inline]
    pub fn finish(mut self) -> (Step, [u64; 3]) {
        if !self.given.is_empty() {
            self.name_given();
        }
        let step = Step {
            leaves: self.leaves,
            bytes: self.bytes,
            snapshot: self.snapshot,
            ..Step::default()
        };
        (step, self.hashes)
    }

    fn name_given(&mut self) {
        let (function, raw) = (self.call.function, &self.event.raw);
        // A module's kernels end with it unseen, and their values are then given out again.
        let finds_kernel = matches!(
            function.roles,
            [
                Role::FindKernel(..) | Role::FunctionOfKernel(..) | Role::ListKernels(..),
                ..
            ]
        );
        let creates = Rules::of(function).creates;
        for (index, value) in std::mem::take(&mut self.given) {
            let origin = hash((function.id, self.hashes[0], self.leaves[index].place));
            let known = self.handles.live.get(&value).map(|handle| handle.object);
            self.leaves[index].atom =
                match known.filter(|known| !creates && (!finds_kernel || known.origin == origin)) {
                    Some(object) => Atom::Object(object, 0, Use::Finds),
                    None => {
                        let source = Some((function.name, raw.number));
                        Atom::Object(
                            self.handles.add(value, origin, raw.tid, source).object,
                            0,
                            Use::Makes,
                        )
                    }
                };
        }
    }
}
