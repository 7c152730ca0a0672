//! Short names for kernels, such as `vectorized_elementwise_kernel<log>` for 400 characters of templates.

use crate::demangle;
pub use crate::library_kernels::is_of_a_library;
use std::collections::{BTreeMap, HashMap};
use trace_format::catalog::Kernel;
use trace_format::read::Process;

/// A demangled name up to this length is shown whole.
const WHOLE_BYTES: usize = 60;

/// Element types, and how a short name spells each. Earlier rows win, since integers are often indices.
const TYPES: &[&[(&str, &str)]] = &[
    &[
        ("float", "float"),
        ("double", "double"),
        ("float2", "float2"),
        ("double2", "double2"),
        ("Half", "half"),
        ("__half", "half"),
        ("BFloat16", "bf16"),
        ("__nv_bfloat16", "bf16"),
    ],
    &[("long", "long"), ("short", "short"), ("bool", "bool")],
];

/// Template arguments that say nothing of what a kernel computes.
const FILLER: &[&str] = &[
    "array",
    "char",
    "complex",
    "const",
    "false",
    "func_wrapper_t",
    "gpu_index_kernel",
    "int",
    "OpaqueType",
    "operator",
    "ReduceOp",
    "signed",
    "true",
    "unsigned",
    "void",
];
/// Likewise those that contain one of these: PyTorch's adapters between a loop and its operation.
const ADAPTERS: &[&str] = &[
    "gpu_kernel_impl",
    "naryFunctor",
    "OpFunctor",
    "OpList",
    "OpScalar",
    "Metadata",
    "OffsetCalculator",
];

/// What is cut from the start and the end of an operation's name.
const PREFIXES: &[&str] = &["CUDAFunctorOnSelf_", "CUDAFunctor_", "launch_"];
const SUFFIXES: &[&str] = &[
    "_impl", "Impl", "_cuda", "_kernel", "Kernel", "_cuda", "CUDA", "Functor", "_functor", "Ops",
];

/// The name to show people: the one that [`shorten`] chose, or else the demangled one. Not escaped.
pub fn shown(kernel: &Kernel) -> String {
    (kernel.short_name.clone()).unwrap_or_else(|| demangle(&kernel.name))
}

/// Gives each kernel the shortest of its names that no other kernel of these processes shares.
pub fn shorten<'a>(processes: impl IntoIterator<Item = &'a mut Process>) {
    let mut by_symbol = BTreeMap::<String, Vec<&mut Kernel>>::new();
    for process in processes {
        for kernel in process.catalog.kernels.values_mut() {
            let same = by_symbol.entry(kernel.name.clone());
            same.or_default().push(kernel);
        }
    }
    let names = distinct(by_symbol.keys().map(String::as_str));
    for (kernels, name) in by_symbol.into_values().zip(names) {
        for kernel in kernels {
            kernel.short_name = Some(name.clone());
        }
    }
}

/// Every name under which a kernel can be shown, shortest first, and its symbol. Regexes try them all.
pub fn all(symbol: &str) -> Vec<String> {
    let full = demangle(symbol);
    let mut names = short_forms(symbol, &full).unwrap_or_default();
    names.extend([full, symbol.to_owned()]);
    names.dedup();
    names
}

/// For each of these different symbols, its shortest name that no other shares.
pub fn distinct<'a>(symbols: impl Iterator<Item = &'a str>) -> Vec<String> {
    let choices: Vec<_> = symbols.map(all).collect();
    let mut uses = HashMap::<&str, usize>::new();
    for name in choices.iter().flatten() {
        *uses.entry(name).or_default() += 1;
    }
    let choose = |names: &Vec<String>| {
        let own = names.iter().find(|name| uses[name.as_str()] == 1);
        own.or(names.last()).cloned().unwrap_or_default()
    };
    choices.iter().map(choose).collect()
}

/// The function with its operation; then with its element type too; then with a hash of its symbol.
fn short_forms(symbol: &str, full: &str) -> Option<Vec<String>> {
    if full.len() <= WHOLE_BYTES || full == symbol {
        return None;
    }
    let words = words(full);
    let is_own_name = |word: &Word| word.depth == 0 && matches!(word.next, "<" | "(");
    // A return type such as `enable_if<…>` comes earlier.
    let start = words.iter().rposition(is_own_name)?;
    let function = words[start].text;
    let inner = words[start + 1..].iter();
    let arguments: Vec<_> = inner.take_while(|word| word.outermost == b'<').collect();
    let operation = arguments.iter().find_map(|word| word.operation());
    let element = TYPES.iter().find_map(|row| {
        let spelling = |word: &&Word| row.iter().find(|(name, _)| *name == word.text);
        arguments.iter().find_map(spelling).map(|found| found.1)
    });
    let name = |parts: &[Option<&str>]| {
        let parts: Vec<_> = parts.iter().flatten().copied().collect();
        match parts.is_empty() {
            true => function.to_owned(),
            false => format!("{function}<{}>", parts.join(", ")),
        }
    };
    let typed = name(&[operation, element]);
    // FNV-1a, which must not change: users put these names in scripts.
    let hash = symbol.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    let hashed = format!("{typed}~{:04x}", hash >> 16);
    Some(vec![name(&[operation]), typed, hashed])
}

/// An identifier of a demangled name.
struct Word<'a> {
    text: &'a str,
    /// The character after it.
    next: &'a str,
    /// How many brackets of any kind are open.
    depth: usize,
    /// The first of those, or 0.
    outermost: u8,
    /// Whether it lies in a list of parameters, a cast or a lambda's name.
    is_incidental: bool,
}

fn words(name: &str) -> Vec<Word<'_>> {
    let (mut words, mut open, mut incidental) = (Vec::new(), Vec::new(), 0);
    let is_letter = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '$');
    for piece in name.split_inclusive(|letter| !is_letter(letter)) {
        let text = piece.trim_end_matches(|letter| !is_letter(letter));
        let next = &piece[text.len()..];
        if text.starts_with(|first: char| !first.is_ascii_digit()) {
            words.push(Word {
                text,
                next,
                depth: open.len(),
                outermost: open.first().copied().unwrap_or(0),
                is_incidental: incidental > 0,
            });
        }
        match *next.as_bytes() {
            [bracket @ (b'<' | b'(' | b'{' | b'[')] => {
                open.push(bracket);
                incidental += usize::from(bracket != b'<');
            }
            [b'>' | b')' | b'}' | b']'] => {
                incidental -= usize::from(open.pop().is_some_and(|bracket| bracket != b'<'));
            }
            _ => {}
        }
    }
    words
}

impl<'a> Word<'a> {
    /// What a kernel computes, if this template argument says so.
    fn operation(&self) -> Option<&'a str> {
        let is_type = TYPES.concat().iter().any(|(name, _)| *name == self.text);
        let is_filler = FILLER.contains(&self.text)
            || ADAPTERS.iter().any(|adapter| self.text.contains(adapter));
        if self.is_incidental || self.next == ":" || is_type || is_filler {
            return None;
        }
        let start = PREFIXES.iter().find_map(|one| self.text.strip_prefix(one));
        let name = SUFFIXES
            .iter()
            .fold(start.unwrap_or(self.text), |name, one| {
                name.strip_suffix(one).unwrap_or(name)
            });
        Some(if name.is_empty() { self.text } else { name })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Symbols of PyTorch 2.11.
    const TANH: &str = "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_16tanh_kernel_cudaERNS_18TensorIteratorBaseEENKUlvE0_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EEEEviT0_T1_";
    const ADD_FLOAT: &str = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_";
    const ADD_BF16: &str = "_ZN2at6native29vectorized_elementwise_kernelILi8ENS0_15CUDAFunctor_addIN3c108BFloat16EEESt5arrayIPcLm3EEEEviT0_T1_";
    const SUM: &str = "_ZN2at6native13reduce_kernelILi128ELi4ENS0_8ReduceOpIfNS0_14func_wrapper_tIfZNS0_11sum_functorIfffEclERNS_14TensorIteratorEEUlffE_EEjfLi4ELi4EEEEEvT1_";
    const SQRT: &str = "_ZN2at6native50_GLOBAL__N__b6ca21f8_17_ForeachUnaryOp_cu_77fe623d25multi_tensor_apply_kernelINS1_18TensorListMetadataILi2EEENS1_14UnaryOpFunctorIfLi2ELi1ELi1EEEJNS0_4SqrtIfEEEEEvT_T0_DpT1_";

    fn names(symbols: &[&str]) -> Vec<String> {
        distinct(symbols.iter().copied())
    }

    #[test]
    fn a_name_keeps_the_operation_and_drops_the_rest() {
        assert_eq!(
            names(&[TANH, ADD_FLOAT, SUM, SQRT]),
            [
                "vectorized_elementwise_kernel<tanh>",
                "vectorized_elementwise_kernel<add>",
                "reduce_kernel<sum>",
                "multi_tensor_apply_kernel<Sqrt>"
            ]
        );
    }

    #[test]
    fn short_and_unmangled_names_stay_whole() {
        let triton = "triton_poi_fused_".repeat(9);
        assert_eq!(
            names(&["_Z4axpyPfPKffi", &triton]),
            ["axpy(float*, float const*, float, int)", &triton]
        );
    }

    #[test]
    fn kernels_that_would_share_a_name_get_their_type_and_then_a_hash() {
        let narrower = ADD_FLOAT.replace("ILi4E", "ILi2E");
        let names = names(&[ADD_BF16, ADD_FLOAT, &narrower]);
        assert_eq!(names[0], "vectorized_elementwise_kernel<add, bf16>");
        for name in &names[1..] {
            assert!(name.starts_with("vectorized_elementwise_kernel<add, float>~"));
        }
        assert_ne!(names[1], names[2]);
        assert!(all(ADD_FLOAT).contains(&names[1]));
    }

    #[test]
    fn damaged_symbols_still_get_distinct_names() {
        let mut random = fastrand::Rng::with_seed(1);
        let damaged = (0..300).map(|_| {
            let mut bytes = [TANH, SUM, SQRT][random.usize(..3)].as_bytes().to_vec();
            let at = random.usize(..bytes.len());
            bytes[at] = random.alphanumeric() as u8;
            String::from_utf8(bytes).unwrap()
        });
        let symbols: std::collections::BTreeSet<_> = damaged.collect();
        let names = distinct(symbols.iter().map(String::as_str));
        let names: std::collections::BTreeSet<_> = names.into_iter().collect();
        assert_eq!(names.len(), symbols.len());
    }
}
