//! The leaves of a launch: its kernel, and each of the kernel's arguments.

use super::{Walk, Within};
use crate::diff::landmarks::WIDE_ADDRESSES;
use crate::diff::step::{Atom, KERNEL, Layout, PARAMETERS, Use, hash};
use crate::signature::{Class, Parameter, Signature};
use cuda_api::KernelArguments;
use trace_model::{Allocation, MemoryKind, Model};

/// Nothing is mapped in the first page.
const FIRST_ADDRESS: u64 = 4096;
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

    pub fn parameters(&mut self, signature: Option<&Signature>, launch: &KernelArguments) {
        let bytes = launch.bytes;
        let first = PARAMETERS.max(self.place.0 + 1);
        let parameters = signature.map_or(&[][..], |signature| &signature.parameters);
        if parameters.is_empty() && !bytes.is_empty() {
            self.begin(first, NESTED, || "kernel arguments".to_owned());
            return self.structure(bytes, 0, (launch.kernel, u32::MAX));
        }
        for (index, parameter) in parameters.iter().enumerate() {
            self.begin(first + index as u32, NESTED, || {
                parameter_name(index, parameter)
            });
            let bytes = bytes.get(parameter.place.range()).unwrap_or_default();
            match parameter.scalar(bytes) {
                Some(bits) => self.scalar(parameter.class, bits, bytes.len()),
                None if bytes.is_empty() => {}
                None => {
                    let base = parameter.place.offset as usize;
                    self.structure(bytes, base, (launch.kernel, index as u32))
                }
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
        let may_be_address = size == 8 && class != Class::Float;
        if class == Class::Pointer || (may_be_address && self.model.is_some_and(is_known)) {
            return self.address(bits);
        }
        // An integer may be a `CUdeviceptr`. Only the allocations can tell that it is not.
        let is_number = matches!(class, Class::Signed | Class::Unsigned) && self.model.is_some();
        let atom = match may_be_address && !is_number && WIDE_ADDRESSES.contains(&bits) {
            true => Atom::Wide(bits),
            false => Atom::Exact(bits),
        };
        self.push(atom, || match (class, 64 - 8 * size) {
            (Class::Float, 0) => format!("{:?}", f64::from_bits(bits)),
            (Class::Float, _) => format!("{:?}", f32::from_bits(bits as u32)),
            (Class::Signed, unused) => ((bits << unused) as i64 >> unused).to_string(),
            (Class::Unknown, _) if bits > 9 => format!("{bits} ({bits:#x})"),
            _ => bits.to_string(),
        });
    }

    /// One leaf for a struct's bytes, and a leaf for each pointer among them.
    fn structure(&mut self, bytes: &[u8], base: usize, (kernel, parameter): (u32, u32)) {
        let (whole, name) = (self.leaves.len(), self.path.clone());
        self.push(Atom::Any, String::new);
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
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
            if let Some(found) = found {
                self.bytes[start + at..][..8].fill(0);
                self.place.1 = 1 + at as u32;
                if self.labels.is_some() {
                    self.path = format!("{name}, byte {at}");
                }
                self.allocation(found, Use::Embeds);
            }
        }
        // A pointer must not hash like a null pointer.
        let pointers = self.leaves[whole + 1..].iter();
        let sum = pointers.fold(hash(&self.bytes[start..]), |sum, leaf| {
            hash((sum, leaf.place.1))
        });
        self.bytes[start..].copy_from_slice(bytes);
        let layout = Layout {
            kernel,
            parameter,
            start: start as u32,
            length: bytes.len() as u32,
            skew: (base % 8) as u8,
        };
        // A log does not give a struct's bytes.
        if !self.terms.flat {
            self.leaves[whole].atom = Atom::Struct(sum, layout);
        }
        if let Some(labels) = &mut self.labels {
            labels[whole].bytes = bytes.to_vec();
        }
    }
}

fn parameter_name(index: usize, parameter: &Parameter) -> String {
    let words: Vec<_> = parameter.words().collect();
    match words.is_empty() {
        true => format!("kernel argument {}", index + 1),
        false => format!("kernel argument {} ({})", index + 1, words.join(" ")),
    }
}
