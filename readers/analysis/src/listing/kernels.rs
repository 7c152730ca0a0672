//! Kernels, their arguments and addresses as text.

use super::Palette;
use super::text::coloured;
use crate::launch::Geometry;
use crate::signature::{Class, Parameter, Signature, Signatures};
use cuda_api::text::{decimal, hex, hex_bytes, plain, quoted};
use cuda_api::{LEGACY_STREAM, PER_THREAD_STREAM};
use foldhash::HashMap;
use std::io::Write;
use std::rc::Rc;
use trace_format::read::Process;
use trace_format::varint::little_endian;
use trace_model::{Allocation, MemoryKind, Model, words};

/// A longer type is left to the kernel's name, which has it too.
const TYPE_BYTES: usize = 40;
/// A struct up to this size is shown byte by byte.
const SMALL_STRUCT_BYTES: usize = 16;
/// The pointers that are shown of one struct.
const STRUCT_POINTERS: usize = 8;

/// The parts of a kernel's lines that are the same at each launch, escaped.
pub(super) struct Known {
    pub signature: Rc<Signature>,
    pub name: Vec<u8>,
    pub quoted_symbol: Vec<u8>,
    pub quoted_name: Vec<u8>,
    pub module: Option<u32>,
    pub registers: Option<u32>,
    /// Each parameter's type and name.
    labels: Vec<Vec<u8>>,
}

/// Describes the calls of one process. It keeps what it has worked out about each kernel.
#[derive(Default)]
pub struct Describer {
    pub(super) stacks: crate::stacks::Resolver,
    pub(super) gpu_times: crate::gpu_times::GpuTimes,
    signatures: Signatures,
    kernels: HashMap<u32, Known>,
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

impl Describer {
    /// The signature of a kernel, if the catalog has the kernel.
    pub fn signature(&mut self, process: &Process, id: u32) -> Option<Rc<Signature>> {
        Some(self.known(process, id)?.signature.clone())
    }

    #[inline]
    pub(super) fn known(&mut self, process: &Process, id: u32) -> Option<&Known> {
        use std::collections::hash_map::Entry;
        let place = match self.kernels.entry(id) {
            Entry::Occupied(known) => return Some(known.into_mut()),
            Entry::Vacant(place) => place,
        };
        let kernel = process.catalog.kernels.get(&id)?;
        let signature = self.signatures.get(process, kernel);
        Some(place.insert(Known {
            name: written(|out| plain(out, signature.name.as_bytes())),
            quoted_symbol: written(|out| quoted(out, kernel.name.as_bytes())),
            quoted_name: written(|out| quoted(out, signature.name.as_bytes())),
            module: kernel.module,
            registers: kernel.registers,
            labels: signature.parameters.iter().map(label).collect(),
            signature,
        }))
    }
}

fn label(parameter: &Parameter) -> Vec<u8> {
    let type_name = parameter
        .type_name
        .as_ref()
        .filter(|name| name.len() <= TYPE_BYTES);
    written(|out| {
        for word in type_name.into_iter().chain(&parameter.name) {
            plain(out, word.as_bytes());
            out.push(b' ');
        }
        if parameter.name.is_some() {
            out.extend_from_slice(b"= ");
        }
    })
}

impl Known {
    /// Each parameter whose bytes were recorded, with those.
    pub fn arguments<'a>(
        &'a self,
        bytes: &'a [u8],
    ) -> impl Iterator<Item = (&'a Parameter, &'a [u8])> {
        let parameters = self.signature.parameters.iter();
        parameters.map_while(|parameter| Some((parameter, bytes.get(parameter.place.range())?)))
    }

    /// Starts the kernel's line, and leaves it open.
    pub fn write_name(&self, palette: &Palette, out: &mut Vec<u8>) {
        out.extend_from_slice(b"    kernel ");
        coloured(out, &palette.name, |out| out.extend_from_slice(&self.name));
        if let Some(module) = self.module {
            out.extend_from_slice(b" in module ");
            decimal(out, module);
        }
    }

    /// Goes on with how it is launched.
    pub fn write_geometry(&self, geometry: &Geometry, out: &mut Vec<u8>) {
        for (name, triple) in [
            (", grid ", geometry.grid),
            (", block ", geometry.block),
            (", cluster ", geometry.cluster),
        ] {
            let Some(triple) = triple else { continue };
            out.extend_from_slice(name.as_bytes());
            let axes = triple.iter().rposition(|size| *size != 1).unwrap_or(0);
            for (axis, size) in triple[..=axes].iter().enumerate() {
                out.extend((axis > 0).then_some(b'x'));
                decimal(out, *size);
            }
        }
        if let Some(bytes @ 1..) = geometry.shared_bytes {
            out.extend_from_slice(b", shared ");
            decimal(out, bytes);
            out.extend_from_slice(b" B");
        }
        match geometry.stream {
            Some(LEGACY_STREAM) => out.extend_from_slice(b", default stream"),
            Some(PER_THREAD_STREAM) => out.extend_from_slice(b", per-thread stream"),
            Some(stream) => {
                out.extend_from_slice(b", stream ");
                hex(out, stream);
            }
            None => {}
        }
        if let Some(registers) = self.registers {
            out.extend_from_slice(b", ");
            decimal(out, registers);
            out.extend_from_slice(b" registers");
        }
    }

    /// Appends the line of arguments, if there are any.
    pub fn write_arguments(&self, bytes: &[u8], model: Option<&Model>, out: &mut Vec<u8>) {
        let start = out.len();
        for ((parameter, bytes), label) in self.arguments(bytes).zip(&self.labels) {
            let separator: &[u8] = if out.len() == start {
                b"    arguments: "
            } else {
                b", "
            };
            out.extend_from_slice(separator);
            out.extend_from_slice(label);
            match (parameter.class, bytes.len()) {
                (Class::Aggregate, _) => aggregate(parameter, bytes, model, out),
                (class, size @ (1 | 2 | 4 | 8)) => {
                    scalar(class, little_endian(bytes), size, model, out)
                }
                _ => aggregate(parameter, bytes, model, out),
            }
        }
        out.extend((out.len() > start).then_some(b'\n'));
    }
}

fn scalar(class: Class, bits: u64, size: usize, model: Option<&Model>, out: &mut Vec<u8>) {
    let unused = 64 - 8 * size;
    let signed = (bits << unused) as i64 >> unused;
    let found = model
        .filter(|_| size == 8 && class != Class::Float)
        .and_then(|model| locate(model, bits, true));
    match class {
        Class::Float if size == 4 => drop(write!(out, "{:?}", f32::from_bits(bits as u32))),
        Class::Float => drop(write!(out, "{:?}", f64::from_bits(bits))),
        _ if found.is_some() => hex(out, bits),
        Class::Signed => decimal(out, signed),
        Class::Unsigned => decimal(out, bits),
        Class::Unknown if size <= 2 => decimal(out, bits),
        // Larger ones are more often floats, masks or addresses than counts.
        Class::Unknown if (-1 << 16..1 << 28).contains(&signed) => decimal(out, signed),
        _ => hex(out, bits),
    }
    if let Some(found) = found {
        write_in_brackets(found, out);
    }
}

fn aggregate(parameter: &Parameter, bytes: &[u8], model: Option<&Model>, out: &mut Vec<u8>) {
    out.push(b'{');
    if bytes.len() <= SMALL_STRUCT_BYTES {
        hex_bytes(out, bytes);
    } else {
        decimal(out, bytes.len());
        out.extend_from_slice(b" bytes");
    }
    let words = words(bytes, parameter.place.offset as usize);
    let mut pointers = words.filter_map(|(at, word)| Some((at, locate(model?, word, false)?)));
    for (at, found) in pointers.by_ref().take(STRUCT_POINTERS) {
        out.extend_from_slice(b", at ");
        decimal(out, at);
        out.extend_from_slice(b": ");
        write_place(found, out);
    }
    if let more @ 1.. = pointers.count() {
        let _ = write!(out, ", and {more} more");
    }
    out.push(b'}');
}

/// The allocation to show for an address. With `ended`, also one that is gone.
#[inline]
pub(super) fn locate(model: &Model, address: u64, ended: bool) -> Option<(&Allocation, u64)> {
    // A graph allocates its memory again at each launch. Host memory goes back to the program.
    let is_shown = |(allocation, _): &(&Allocation, u64)| {
        allocation.kind == MemoryKind::Graph || (ended && !allocation.is_host())
    };
    model
        .find(address)
        .or_else(|| model.find_ended(address).filter(is_shown))
}

pub(super) fn is_freed(allocation: &Allocation) -> bool {
    allocation.ended.is_some() && allocation.kind != MemoryKind::Graph
}

/// Such as `#2+64`, `#9+0 table` or `#2+64 freed`.
fn write_place((allocation, offset): (&Allocation, u64), out: &mut Vec<u8>) {
    out.push(b'#');
    decimal(out, allocation.id);
    out.push(b'+');
    decimal(out, offset);
    if let Some(name) = &allocation.name {
        out.push(b' ');
        plain(out, cuda_api::demangle(name).as_bytes());
    }
    if is_freed(allocation) {
        out.extend_from_slice(b" freed");
    }
}

pub(super) fn write_in_brackets(found: (&Allocation, u64), out: &mut Vec<u8>) {
    out.extend_from_slice(b" (");
    write_place(found, out);
    out.push(b')');
}
