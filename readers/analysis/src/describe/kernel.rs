//! A kernel's name, geometry and arguments as text.

use super::address::{locate, write_in_brackets, write_place};
use super::palette::{Palette, coloured};
use crate::signature::{Class, Parameter, Signature};
use cuda_api::text::{decimal, hex, hex_bytes, plain, quoted};
use cuda_api::{Geometry, LEGACY_STREAM, PER_THREAD_STREAM};
use std::io::Write;
use trace_format::catalog::Kernel;
use trace_model::{Model, words};

/// A struct up to this size is shown byte by byte.
const SMALL_STRUCT_BYTES: usize = 16;
/// The pointers that are shown of one struct.
const STRUCT_POINTERS: usize = 8;

/// The parts of a kernel's lines that are the same at each launch, escaped.
pub struct KernelText {
    pub signature: Signature,
    pub name: Vec<u8>,
    pub quoted_symbol: Vec<u8>,
    pub quoted_name: Vec<u8>,
    pub module: Option<u32>,
    pub registers: Option<u32>,
    /// Each parameter's type and name.
    labels: Vec<Vec<u8>>,
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

fn label(parameter: &Parameter) -> Vec<u8> {
    written(|out| {
        for word in parameter.words() {
            plain(out, word.as_bytes());
            out.push(b' ');
        }
        if parameter.name.is_some() {
            out.extend_from_slice(b"= ");
        }
    })
}

impl KernelText {
    pub fn new(kernel: &Kernel, signature: Signature) -> Self {
        Self {
            name: written(|out| plain(out, signature.name.as_bytes())),
            quoted_symbol: written(|out| quoted(out, kernel.name.as_bytes())),
            quoted_name: written(|out| quoted(out, signature.name.as_bytes())),
            module: kernel.module,
            registers: kernel.registers,
            labels: signature.parameters.iter().map(label).collect(),
            signature,
        }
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
        for ((parameter, bytes), label) in self.signature.arguments(bytes).zip(&self.labels) {
            let separator: &[u8] = if out.len() == start {
                b"    arguments: "
            } else {
                b", "
            };
            out.extend_from_slice(separator);
            out.extend_from_slice(label);
            match parameter.scalar(bytes) {
                Some(bits) => scalar(parameter.class, bits, bytes.len(), model, out),
                None => aggregate(parameter, bytes, model, out),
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
