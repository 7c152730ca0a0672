//! The leaves of a launch: its kernel, and each of the kernel's arguments.

use super::{Walk, Within};
use crate::diff::step::{Atom, KERNEL, PARAMETERS, Use, hash};
use crate::signature::{Class, Parameter, Signature};
use std::ops::Range;
use trace_model::{Allocation, MemoryKind, Model};

/// Where Linux maps programs, libraries, stacks and the driver's ranges.
const LIKELY_ADDRESSES: Range<u64> = 0x5500_0000_0000..0x8000_0000_0000;
/// Nothing is mapped in the first page.
const FIRST_ADDRESS: u64 = 4096;
const LARGE_STRUCT_BYTES: usize = 512;
const NESTED: Within = Within {
    is_output: false,
    is_volatile: false,
    is_nested: true,
};

impl Walk<'_> {
    pub fn kernel(&mut self, index: usize, name: Option<u64>, id: u32) {
        self.begin(KERNEL, NESTED, || "kernel".to_owned());
        self.place.1 = index as u32;
        let kernels = &self.event.process.catalog.kernels;
        self.push(name.map_or(Atom::Any, Atom::Exact), || {
            let kernel = kernels.get(&id);
            kernel.map_or(String::new(), cuda_api::names::shown)
        });
    }

    pub fn parameters(&mut self, signature: Option<&Signature>, bytes: &[u8]) {
        let first = PARAMETERS.max(self.place.0 + 1);
        let parameters = signature.map_or(&[][..], |signature| &signature.parameters);
        if parameters.is_empty() && !bytes.is_empty() {
            self.begin(first, NESTED, || "kernel arguments".to_owned());
            return self.structure(bytes, 0);
        }
        for (index, parameter) in parameters.iter().enumerate() {
            self.begin(first + index as u32, NESTED, || {
                parameter_name(index, parameter)
            });
            let bytes = bytes.get(parameter.place.range()).unwrap_or_default();
            match parameter.scalar(bytes) {
                Some(bits) => self.scalar(parameter.class, bits, bytes.len()),
                None if bytes.is_empty() => {}
                None => self.structure(bytes, parameter.place.offset as usize),
            }
        }
    }

    fn scalar(&mut self, class: Class, bits: u64, size: usize) {
        let is_known = |model: &Model| {
            model
                .find(bits)
                .or_else(|| model.find_ended(bits))
                .is_some()
        };
        // An integer may be a `CUdeviceptr`. Only the allocations can tell that it is not.
        let is_number = matches!(class, Class::Signed | Class::Unsigned) && self.model.is_some();
        let looks_like_address = !is_number && LIKELY_ADDRESSES.contains(&bits);
        if class == Class::Pointer
            || (size == 8
                && class != Class::Float
                && (looks_like_address || self.model.is_some_and(is_known)))
        {
            return self.address(bits);
        }
        self.push(Atom::Exact(bits), || match (class, 64 - 8 * size) {
            (Class::Float, 0) => format!("{:?}", f64::from_bits(bits)),
            (Class::Float, _) => format!("{:?}", f32::from_bits(bits as u32)),
            (Class::Signed, unused) => ((bits << unused) as i64 >> unused).to_string(),
            (Class::Unknown, _) if bits > 9 => format!("{bits} ({bits:#x})"),
            _ => bits.to_string(),
        });
    }

    /// One loose leaf for a struct's bytes, and a leaf for each pointer among them.
    fn structure(&mut self, bytes: &[u8], base: usize) {
        let (whole, name) = (self.leaves.len(), self.path.clone());
        self.push(Atom::Any, String::new);
        let usage = if bytes.len() < LARGE_STRUCT_BYTES {
            Use::Embeds
        } else {
            Use::MayEmbed
        };
        let mut rest = bytes.to_vec();
        for (at, word) in trace_model::words(bytes, base) {
            if word < FIRST_ADDRESS {
                continue;
            }
            let in_graph =
                |(allocation, _): &(&Allocation, u64)| allocation.kind == MemoryKind::Graph;
            let found = self.model.and_then(|model| {
                model
                    .find(word)
                    .or_else(|| model.find_ended(word).filter(in_graph))
            });
            if found.is_some() || LIKELY_ADDRESSES.contains(&word) {
                rest[at..at + 8].fill(0);
            }
            if let Some(found) = found {
                self.place.1 = 1 + at as u32;
                if self.labels.is_some() {
                    self.path = format!("{name}, byte {at}");
                }
                self.allocation(found, usage);
            }
        }
        // A log shows a small struct as one word, and so loses its size.
        let used = without_last_zeros(&rest);
        // A struct of one byte is nearly always an empty class, whose byte is never set.
        let rank = if bytes.len() == 1 {
            u32::MAX
        } else {
            bytes.len() as u32
        };
        self.leaves[whole].atom = Atom::Loose(hash(used), rank);
        if let Some(labels) = &mut self.labels {
            labels[whole].bytes = rest;
        }
    }
}

fn without_last_zeros(mut bytes: &[u8]) -> &[u8] {
    while let Some(rest) = bytes.strip_suffix(&[0; 8]) {
        bytes = rest;
    }
    while let [rest @ .., 0] = bytes {
        bytes = rest;
    }
    bytes
}

fn parameter_name(index: usize, parameter: &Parameter) -> String {
    let words: Vec<_> = parameter.words().collect();
    match words.is_empty() {
        true => format!("kernel argument {}", index + 1),
        false => format!("kernel argument {} ({})", index + 1, words.join(" ")),
    }
}
