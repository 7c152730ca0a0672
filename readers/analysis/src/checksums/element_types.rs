//! Decides as which type to read a tensor, from its kernel and from the counts of each type.

use crate::limits::PTX_BYTES;
use crate::signature;
use cuda_api::element_types::{exactly, mentioned};
use cuda_api::parameter_types::{parameter_types, pointee};
use foldhash::HashMap;
use std::ops::Range;
use trace_format::catalog::Kernel;
use trace_format::checksums::Float::{self, *};
use trace_format::checksums::{Change, Floats};
use trace_format::read::Process;

/// Where several types fit the bits, the earlier is the likelier.
const LIKELIEST: [Float; 5] = [F32, F64, Bf16, F16, Fp8];
/// Kernels of these libraries name every type that they compute with.
const TYPED_NAMES: [&str; 4] = [
    "void at::native::",
    "void cub::",
    "void at_cuda_detail::",
    "void thrust::",
];
/// PyTorch's loss scaler looks for NaNs with this kernel, and then skips the step.
const SCALER_CHECK: &str = "non_finite_check_and_unscale";
/// With deterministic algorithms on, PyTorch fills each `torch.empty` with NaNs through this.
const FILL: &str = "at::native::FillFunctor";

/// What a kernel says of the memory behind one of its pointers.
#[derive(Clone, Copy)]
pub enum Declared {
    Exactly(Float),
    Integers,
    /// The types that its name or its PTX mentions, if any.
    Among(Floats),
}

/// How some counts are read.
#[derive(Clone, Copy)]
pub struct Reading {
    pub float: Float,
    pub is_guess: bool,
    /// Parts of ordinary f32 numbers could look the same.
    pub is_weak: bool,
}

#[derive(Default)]
pub struct KernelTypes {
    parameters: Vec<(Range<usize>, Declared)>,
    others: Option<Declared>,
    pub is_scaler_check: bool,
    pub is_fill: bool,
}

/// The types of one process's kernels, by id.
#[derive(Default)]
pub struct Types(HashMap<u32, KernelTypes>);

/// The types in a kernel's PTX. Triton's cubins hold that as debugging information.
fn in_ptx(process: &Process, kernel: &Kernel) -> Option<Floats> {
    let module = process.catalog.modules.get(&kernel.module?)?;
    let texts = signature::ptx_of(process, module).or_else(|| {
        let path = process
            .image_path(module)
            .filter(|_| module.kind == "cubin")?;
        (path.metadata().ok())
            .filter(|about| about.is_file() && about.len() <= PTX_BYTES as u64)?;
        Some(vec![std::fs::read(path).ok()?])
    })?;
    texts.iter().find_map(|text| {
        let text = String::from_utf8_lossy(text);
        let (_, rest) = text.split_once(&format!(".entry {}(", kernel.name))?;
        let lines = rest
            .split(['\n', '\0'])
            .take_while(|line| !line.starts_with('}'));
        let instructions =
            lines.filter_map(|line| line.split_whitespace().find(|word| !word.starts_with('@')));
        let mut instructions = Vec::from_iter(instructions.filter(|word| !word.starts_with('/')));
        instructions.sort_unstable();
        instructions.dedup();
        Some(mentioned(&instructions.join(" ")))
    })
}

impl KernelTypes {
    fn of(process: &Process, kernel: &Kernel) -> Self {
        let (name, places) = (
            cuda_api::demangle(&kernel.name),
            kernel.params.as_deref().unwrap_or_default(),
        );
        let types = parameter_types(&name).filter(|types| types.len() == places.len());
        let parameters = types
            .iter()
            .flatten()
            .zip(places)
            .filter_map(|(type_name, place)| {
                let declared = match pointee(type_name)?.0 {
                    "bool" | "int" | "unsigned int" | "long" | "unsigned long" | "long long"
                    | "unsigned long long" => Declared::Integers,
                    target => Declared::Exactly(exactly(target).filter(|_| !target.contains('<'))?),
                };
                Some((place.range(), declared))
            });
        let names_its_types = TYPED_NAMES.iter().any(|start| name.starts_with(start))
            || (name.starts_with("cupy_") && name.contains("int"));
        Self {
            parameters: parameters.collect(),
            others: Some(match mentioned(&name) {
                named if !named.is_empty() => Declared::Among(named),
                _ if names_its_types => Declared::Integers,
                none => Declared::Among(in_ptx(process, kernel).unwrap_or(none)),
            }),
            is_scaler_check: name.contains(SCALER_CHECK),
            is_fill: name.contains(FILL),
        }
    }

    /// For the pointer in this word of the parameters.
    pub fn declared(&self, word: u32) -> Declared {
        let own = self
            .parameters
            .iter()
            .find(|(range, _)| range.contains(&(8 * word as usize)));
        (own.map(|one| one.1).or(self.others)).unwrap_or(Declared::Among(Floats::default()))
    }
}

impl Types {
    /// A copy has the id 0, and says nothing.
    pub fn of(&mut self, process: &Process, id: u32) -> &KernelTypes {
        let make = || {
            process
                .catalog
                .kernels
                .get(&id)
                .map(|kernel| KernelTypes::of(process, kernel))
        };
        self.0
            .entry(id)
            .or_insert_with(|| make().unwrap_or_default())
    }
}

impl Declared {
    /// The type of a tensor that has so many new NaNs of each, unless they are only bits that look
    /// like NaNs. `hint` is the type of the kernel's inputs.
    pub fn of_nans(self, change: &Change, nans: [u32; 5], hint: Option<Float>) -> Option<Reading> {
        let count = |float: Float| nans[float as usize];
        let named = match self {
            Self::Exactly(float) => {
                let (is_guess, is_weak) = (false, false);
                return (count(float) > 0).then_some(Reading {
                    float,
                    is_guess,
                    is_weak,
                });
            }
            Self::Integers => return None,
            Self::Among(named) => named,
        };
        let is_only = |float| named == Floats::from_iter([float]);
        // An input that came from the host has no known type.
        let from = hint.unwrap_or(F32);
        let is_cast_to_fp8 = from != Fp8 && named == Floats::from_iter([from, Fp8]);
        let reading = |float: Float| {
            let is_half = matches!(float, F16 | Bf16);
            // A NaN in an upper half is an f32 NaN too, unless it is the 0x7e00 of f16.
            let is_low = change.counts[float as usize].first.is_multiple_of(4) && count(F32) == 0;
            let is_weak = match float {
                Fp8 => !is_only(Fp8) && hint.is_none(),
                _ => is_half && is_low && (named.is_empty() || named.has(F32)),
            };
            let fits = match float {
                _ if count(float) == 0 || change.odd.has(float) => false,
                // One byte in 128 of a wider type has the bits of an fp8 NaN.
                Fp8 => is_only(Fp8) || is_cast_to_fp8,
                _ if is_only(float) => true,
                _ if is_half => !(change.has_ones || is_low && change.odd.has(F16)),
                _ => true,
            };
            let is_allowed = named.has(float) || named.is_empty() || !(is_half && is_low);
            let is_guess = !is_only(float);
            (fits && is_allowed).then_some(Reading {
                float,
                is_guess,
                is_weak,
            })
        };
        let readings = LIKELIEST.into_iter().filter_map(reading);
        readings.min_by_key(|one| {
            (
                !named.has(one.float),
                one.float != F32 && Some(one.float) != hint,
            )
        })
    }

    /// The type of a tensor with so many NaNs of each, which come from an input of any type.
    pub fn of_inherited(self, change: &Change, nans: [u32; 5], input: Float) -> Option<Float> {
        let own = self
            .of_nans(change, nans, Some(input))
            .map(|reading| reading.float);
        let is_other = match self {
            Self::Exactly(float) => float != input,
            Self::Integers => false,
            Self::Among(named) => !named.is_empty() && !named.has(input) && own.is_some(),
        };
        // A kernel that only moves data may declare any type.
        let same =
            (nans[input as usize] > 0 && !is_other && !change.odd.has(input)).then_some(input);
        match own {
            Some(F32) if input != F32 => own,
            // A cast gives its NaN any payload.
            _ => (same.or(own)).or(self.likely().filter(|float| nans[*float as usize] > 0)),
        }
    }

    /// The type of a tensor's infinities, if it has any.
    pub fn of_infinities(self, change: &Change) -> Option<Float> {
        let fits = |float: &Float| {
            let counts = &change.counts[*float as usize];
            (counts.written.infinities > 0 || counts.kept.infinities > 0)
                && match self {
                    Self::Exactly(own) => own == *float,
                    Self::Among(named) if !named.is_empty() => {
                        named.has(*float) && !change.odd.has(*float)
                    }
                    _ => !change.odd.has(*float),
                }
        };
        LIKELIEST.into_iter().find(fits)
    }

    /// The type that a tensor without NaNs probably has.
    pub fn likely(self) -> Option<Float> {
        match self {
            Self::Exactly(float) => Some(float),
            Self::Integers => None,
            // Kernels for 16-bit types compute in f32.
            Self::Among(named) => [Bf16, F16, F32, F64, Fp8]
                .into_iter()
                .find(|float| named.has(*float)),
        }
    }
}
