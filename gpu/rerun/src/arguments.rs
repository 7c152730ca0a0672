//! Builds a call's arguments from its record, and learns handles from what the driver wrote.
//!
//! All of them lie in one block of memory, which starts with the argument words.

use crate::handles::Handles;
use crate::places::Places;
use cuda_api::schema::{KernelUse, Pointer, Shape};
use cuda_api::{Argument, Call, KernelArguments, Role, Value};
use cuda_types::{CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT};
use std::ops::Range;
use trace_format::catalog::Catalog;

/// More arguments than any function has.
const WORDS: usize = 20;
/// A longer array is damage: the recorder saves none.
const LARGEST_BYTES: u64 = 64 << 20;
/// Room for an output whose size no argument gives, such as a union or a name.
const LEAST_BYTES: usize = 256;
/// The names of parameters and fields that hold a function of the program.
const CALLBACKS: [&str; 5] = ["fn", "fn_", "callback", "callbackFunc", "destroy"];

type Result<T = ()> = std::result::Result<T, String>;

/// Stands in for the program's host functions.
extern "C" fn do_nothing() {}

/// What recorded values stand for.
#[derive(Clone, Copy)]
pub struct Meanings<'a> {
    pub handles: &'a Handles,
    pub places: &'a Places,
    /// Stand-ins for the pageable memory of this call alone.
    pub temporary: &'a Places,
    pub catalog: &'a Catalog,
}

#[derive(Default)]
pub struct Arguments {
    memory: Vec<u128>,
    /// The words that hold an offset in the memory, and become an address when it stops growing.
    pointers: Vec<usize>,
    /// The recorded handle of the kernel that the call names, or 0.
    pub kernel: u64,
    /// The type and value of the handle that kept them from being built.
    pub unknown: Option<(&'static str, u64)>,
}

struct Builder<'a> {
    out: &'a mut Arguments,
    meanings: Meanings<'a>,
    kernels: std::vec::IntoIter<KernelArguments<'a>>,
    /// Whether the call loads code, whose options may hold the program's addresses.
    loads: bool,
    /// The largest number among the JIT options, of which one is the size of each log.
    log_bytes: u64,
}

/// Where a value lies, and what holds it.
#[derive(Clone, Copy)]
struct Slot {
    at: usize,
    /// The start of the struct or of the argument words.
    scope: usize,
    name: &'static str,
    /// It is a field, which the driver may not look at.
    is_field: bool,
}

/// How far behind the start of a value one of its parts lies.
fn within(whole: &Value, part: &Value) -> usize {
    (part.spot.offset - whole.spot.offset) as usize
}

/// The argument that gives a call its code, which the caller fills in.
pub fn code_argument(call: &Call) -> Option<Argument> {
    call.function.roles.iter().find_map(|role| match *role {
        Role::LoadImage(code, _)
        | Role::LoadFile(code, _)
        | Role::LinkImage(_, code, _)
        | Role::LinkFile(_, code) => Some(code),
        _ => None,
    })
}

impl Arguments {
    fn bytes(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.memory)
    }

    /// Adds zeroed room that starts with some bytes, and gives its offset.
    fn push(&mut self, start: &[u8], room: usize) -> usize {
        let at = size_of_val(&self.memory[..]);
        self.memory.resize((at + room.max(start.len())) / 16 + 1, 0);
        self.bytes()[at..][..start.len()].copy_from_slice(start);
        at
    }

    fn put(&mut self, at: usize, word: u64) {
        self.bytes()[at..][..8].copy_from_slice(&word.to_le_bytes());
    }

    fn get(&mut self, at: usize) -> u64 {
        trace_format::varint::little_endian(&self.bytes()[at..][..8])
    }

    fn point(&mut self, at: usize, target: usize) {
        self.put(at, target as u64);
        self.pointers.push(at);
    }

    /// Builds those of a call. The error says why that cannot be done.
    pub fn build(&mut self, call: &Call, meanings: Meanings) -> Result {
        self.memory.clear();
        self.pointers.clear();
        (self.kernel, self.unknown) = (0, None);
        self.push(&[], 8 * WORDS);
        let code = code_argument(call);
        let mut builder = Builder {
            out: self,
            meanings,
            kernels: Vec::from_iter(call.kernels()).into_iter(),
            loads: code.is_some() || call.function.name.starts_with("cuLink"),
            log_bytes: 0,
        };
        for index in 0..call.function.parameters.len() {
            builder.out.put(8 * index, call.word(Argument(index)));
        }
        for (index, (name, value)) in call.arguments().enumerate() {
            let (at, scope, is_field) = (8 * index, 0, false);
            match name {
                _ if code == Some(Argument(index)) => {}
                // They describe the program's own copy of the image, and its host functions.
                "libraryOptions" | "libraryOptionValues" | "numLibraryOptions" => {
                    builder.out.put(at, 0)
                }
                _ => builder.fill(
                    value,
                    Slot {
                        at,
                        scope,
                        name,
                        is_field,
                    },
                )?,
            }
        }
        for role in call.function.roles {
            // Pointers into a global move with it, so its size is wanted even if the program did without.
            if let Role::FindGlobal(_, size, ..) = *role
                && call.word(size) == 0
            {
                let room = self.push(&[], 8);
                self.point(8 * size.0, room);
            }
        }
        let start = self.memory.as_mut_ptr() as u64;
        for index in 0..self.pointers.len() {
            let at = self.pointers[index];
            let address = start + self.get(at);
            self.put(at, address);
        }
        Ok(())
    }

    pub fn word(&mut self, argument: Argument) -> u64 {
        self.get(8 * argument.0)
    }

    pub fn set_word(&mut self, argument: Argument, word: u64) {
        self.put(8 * argument.0, word);
    }

    /// The offset that an argument points to, if it points into this memory.
    fn target(&mut self, argument: Argument) -> Option<usize> {
        let offset = self
            .word(argument)
            .wrapping_sub(self.memory.as_ptr() as u64) as usize;
        (offset <= self.bytes().len() - 8).then_some(offset)
    }

    /// The word that the driver wrote through an argument.
    pub fn output(&mut self, argument: Argument) -> u64 {
        self.target(argument).map_or(0, |at| self.get(at))
    }

    /// Writes that word in the driver's place.
    pub fn set_output(&mut self, argument: Argument, word: u64) {
        if let Some(at) = self.target(argument) {
            self.put(at, word);
        }
    }

    /// Calls a function with them.
    ///
    /// # Safety
    /// It must have the parameters of the call that they were built from.
    pub unsafe fn invoke(&mut self, call: &Call, function: usize) -> u32 {
        type W = u64;
        #[rustfmt::skip]
        type Any = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, f32, f32) -> u32;
        let (mut w, mut floats, mut counts) = ([0; WORDS], [0.0; 2], [0; 2]);
        for (index, parameter) in call.function.parameters.iter().enumerate() {
            let (word, is_float) = (
                self.get(8 * index),
                matches!(parameter.shape, Shape::Float(_)),
            );
            match is_float {
                true => floats[counts[1]] = f32::from_bits(word as u32),
                false => w[counts[0]] = word,
            }
            counts[usize::from(is_float)] += 1;
        }
        // SAFETY: on both processors integers and floats take their registers apart from each
        // other, each further integer takes 8 bytes of stack, and the caller removes those.
        #[rustfmt::skip]
        let status = unsafe {
            std::mem::transmute::<usize, Any>(function)(
                w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13],
                w[14], w[15], w[16], w[17], w[18], w[19], floats[0], floats[1],
            )
        };
        status
    }

    /// Gives `take` the type of each handle that a call gave out, its recorded value and its value now.
    /// With `is_made`, the driver has just returned success. Otherwise each stands for itself.
    pub fn learn(
        &mut self,
        call: &Call,
        is_made: bool,
        take: &mut impl FnMut(&'static str, u64, u64),
    ) {
        for (index, (_, value)) in call.arguments().enumerate() {
            if call.function.outputs >> index & 1 == 1 {
                let word = self.memory.as_ptr() as u64 + 8 * index as u64;
                // SAFETY: the word is ours, and the driver has written what it leads to.
                unsafe { learn(value, is_made.then_some(word), false, take) };
            }
        }
    }
}

/// # Safety
/// `own` must be the address of the replay's copy of the value.
unsafe fn learn(
    value: Value,
    own: Option<u64>,
    is_field: bool,
    take: &mut impl FnMut(&'static str, u64, u64),
) {
    // SAFETY: the caller vouches for the address, and it is read only for a value of 8 bytes.
    let word = || own.map(|at| unsafe { (at as *const u64).read_unaligned() });
    let own_part = |part: &Value| own.map(|at| at + within(&value, part) as u64);
    // SAFETY: a part lies as far into the copy as into the record, and a pointer leads to the
    // copy of what it led to.
    unsafe {
        match value.shape {
            _ if value.is_list() => value
                .items()
                .for_each(|item| learn(item, own_part(&item), false, take)),
            Shape::Struct(_) | Shape::Choice(_) => value
                .fields()
                .for_each(|(_, field)| learn(field, own_part(&field), true, take)),
            Shape::Pointer(pointer) if pointer.after && word() != Some(0) => {
                value
                    .resolved()
                    .into_iter()
                    .for_each(|target| learn(target, word(), false, take));
            }
            // A struct only repeats handles that other calls gave out, or holds none that is in use.
            Shape::Handle(kind) if !is_field => {
                let recorded = value.number().unwrap_or(0);
                // An output that the driver left alone was recorded with whatever lay there.
                if let (1.., own @ 1..) = (recorded, word().unwrap_or(recorded)) {
                    take(kind, recorded, own);
                }
            }
            _ => {}
        }
    }
}

impl Builder<'_> {
    /// Makes the copy of a value mean what the value meant.
    fn fill(&mut self, value: Value, slot: Slot) -> Result {
        if value.is_list() {
            return self.fill_list(value, slot);
        }
        let Meanings {
            handles,
            places,
            temporary,
            ..
        } = self.meanings;
        let word = || value.number().ok_or("its record is damaged");
        let own = match value.shape {
            Shape::Struct(_) | Shape::Choice(_) => {
                return value.fields().try_for_each(|(name, field)| {
                    let (at, scope) = (slot.at + within(&value, &field), slot.at);
                    self.fill(
                        field,
                        Slot {
                            at,
                            scope,
                            name,
                            is_field: true,
                        },
                    )
                });
            }
            Shape::Pointer(pointer) if word()? != 0 => return self.follow(value, pointer, slot),
            Shape::Kernel(usage) => return self.kernel(word()?, usage, slot),
            Shape::Handle(kind) => match handles.get(kind, word()?) {
                Some(own) => own,
                None if slot.is_field && *kind != "CUstream" => 0,
                None => {
                    self.out.unknown = Some((kind, word()?));
                    return Err(format!(
                        "no recorded call gave out its {}, or one has destroyed it",
                        slot.name
                    ));
                }
            },
            Shape::Address if word()? == 0 || matches!(slot.name, "kernelParams" | "extra") => {
                return Ok(());
            }
            Shape::Address if self.loads => {
                return Err("a compiler option holds an address in the program".into());
            }
            Shape::Address if CALLBACKS.contains(&slot.name) => do_nothing as *const () as u64,
            Shape::Address | Shape::Device(8) => {
                let address = word()?;
                temporary
                    .find(address)
                    .or_else(|| places.find(address))
                    .unwrap_or(address)
            }
            _ => return Ok(()),
        };
        self.out.put(slot.at, own);
        Ok(())
    }

    fn fill_list(&mut self, list: Value, slot: Slot) -> Result {
        if let Shape::Choice(_) = list.shape {
            let members = list.items().flat_map(|item| item.fields());
            let numbers = members.filter(|(_, one)| matches!(one.shape, Shape::Unsigned(_)));
            self.log_bytes = numbers
                .filter_map(|(_, one)| one.number())
                .max()
                .unwrap_or(0);
        }
        list.items().try_for_each(|item| {
            let at = slot.at + within(&list, &item);
            self.fill(item, Slot { at, ..slot })
        })
    }

    fn follow(&mut self, value: Value, pointer: &Pointer, slot: Slot) -> Result {
        let lacking = || format!("its {} was not recorded whole", slot.name);
        let items = value
            .capacity()
            .unwrap_or(self.log_bytes.min(LARGEST_BYTES));
        let bytes =
            (items.checked_mul(pointer.item.size() as u64)).filter(|&bytes| bytes <= LARGEST_BYTES);
        let bytes = bytes.ok_or_else(lacking)? as usize;
        let input = value.input().filter(|_| pointer.before);
        let given = input.as_ref().map_or(&[][..], Value::bytes);
        let may_be_short = matches!(pointer.item, Shape::Text | Shape::Choice(_))
            && input.is_some_and(|one| !one.is_list());
        if pointer.before && given.len() < bytes && !may_be_short {
            return Err(lacking());
        }
        if pointer.by_value {
            let word = Some(given)
                .filter(|given| given.len() <= 8)
                .ok_or_else(lacking)?;
            self.out
                .put(slot.at, trace_format::varint::little_endian(word));
            return Ok(());
        }
        let at = self.out.push(
            given,
            bytes.max(if pointer.after { LEAST_BYTES } else { 0 }),
        );
        self.out.point(slot.at, at);
        input.map_or(Ok(()), |input| {
            self.fill(
                input,
                Slot {
                    at,
                    is_field: false,
                    ..slot
                },
            )
        })
    }

    /// Fills in a kernel's handle, and the arguments that go with it.
    fn kernel(&mut self, handle: u64, usage: &KernelUse, slot: Slot) -> Result {
        let own = self.meanings.handles.get("CUfunction", handle);
        (self.out.kernel, self.out.unknown) =
            (handle, own.is_none().then_some(("CUfunction", handle)));
        self.out
            .put(slot.at, own.ok_or("no recorded call gave out its kernel")?);
        let Some(params) = usage.params.map(|offset| slot.scope + offset) else {
            return Ok(());
        };
        let extra = usage.extra.map(|offset| slot.scope + offset);
        let is_packed =
            extra.is_some_and(|extra| self.out.get(extra) != 0) && self.out.get(params) == 0;
        let launch = self
            .kernels
            .next()
            .ok_or("its kernel's arguments were not recorded")?;
        let at = self.out.push(launch.bytes, 0);
        self.meanings
            .places
            .apply(&mut self.out.bytes()[at..][..launch.bytes.len()]);
        if let Some(extra) = extra.filter(|_| is_packed) {
            let size = self.out.push(&(launch.bytes.len() as u64).to_le_bytes(), 0);
            let list = self.out.push(&[], 5 * 8);
            self.out
                .put(list, CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT.into());
            self.out.point(list + 8, at);
            self.out
                .put(list + 16, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT.into());
            self.out.point(list + 24, size);
            self.out.point(extra, list);
            return Ok(());
        }
        extra.into_iter().for_each(|extra| self.out.put(extra, 0));
        if self.out.get(params) == 0 {
            return Ok(());
        }
        let kernel = self.meanings.catalog.kernels.get(&launch.kernel);
        let is_whole = |range: Range<usize>| range.end <= launch.bytes.len();
        let layout = kernel
            .and_then(|kernel| kernel.params.as_ref())
            .filter(|all| all.iter().all(|one| is_whole(one.range())));
        let layout = layout.ok_or("its kernel's arguments were not recorded")?;
        let list = self.out.push(&[], 8 * layout.len());
        for (index, param) in layout.iter().enumerate() {
            self.out.point(list + 8 * index, at + param.range().start);
        }
        self.out.point(params, list);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_fits_the_one_signature() {
        for function in &cuda_api::FUNCTIONS {
            let floats = function
                .parameters
                .iter()
                .filter(|one| matches!(one.shape, Shape::Float(_)));
            assert!(
                function.parameters.len() <= WORDS && floats.count() <= 2,
                "{}",
                function.name
            );
        }
    }
}
