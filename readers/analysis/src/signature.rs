//! Finds the types and names of a kernel's parameters, in its mangled name and in its PTX.

use crate::limits::{FATBIN_BYTES, PTX_BYTES};
use cuda_api::parameter_types::parameter_types;
use cuda_image::MemberKind;
use foldhash::HashMap;
use ptx_parser::KernelSignature;
use trace_format::catalog::{Kernel, Module, Param};
use trace_format::read::Process;

/// How a parameter's bytes read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Known to be a pointer.
    Pointer,
    /// A signed integer.
    Signed,
    /// An unsigned integer.
    Unsigned,
    /// A `float` or a `double`.
    Float,
    /// A struct, or another type of the program's own.
    Aggregate,
    /// Only its size is sure: PTX declares signed numbers and pointers as unsigned.
    Unknown,
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Where it lies.
    pub place: Param,
    /// Its name, unless that only gives its position. Not escaped.
    pub name: Option<String>,
    /// Its type in C++, or else in PTX. Not escaped.
    pub type_name: Option<String>,
    /// How it reads.
    pub class: Class,
}

impl Parameter {
    /// Its type, unless that is long, and its name. Not escaped.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        // A longer type is left to the kernel's name, which has it too.
        let short = self.type_name.iter().filter(|name| name.len() <= 40);
        short.chain(&self.name).map(String::as_str)
    }

    /// The bits of its value, unless that is a struct.
    #[inline]
    pub fn scalar(&self, bytes: &[u8]) -> Option<u64> {
        let is_scalar = self.class != Class::Aggregate && matches!(bytes.len(), 1 | 2 | 4 | 8);
        is_scalar.then(|| trace_format::varint::little_endian(bytes))
    }
}

/// A kernel as its author wrote it.
#[derive(Debug)]
pub struct Signature {
    /// Its name, as [`cuda_api::names::shown`] gives it.
    pub name: String,
    /// Its parameters. Empty if their layout is unknown.
    pub parameters: Vec<Parameter>,
}

impl Signature {
    /// Each parameter whose bytes a launch recorded, with those.
    pub fn arguments<'a>(
        &'a self,
        bytes: &'a [u8],
    ) -> impl Iterator<Item = (&'a Parameter, &'a [u8])> {
        let parameters = self.parameters.iter();
        parameters.map_while(|parameter| Some((parameter, bytes.get(parameter.place.range())?)))
    }
}

/// The signatures of one process's kernels. Each module's PTX is parsed once.
#[derive(Default)]
pub struct Signatures {
    /// By the name of the image, which modules can share, and then by the kernel's symbol.
    by_image: HashMap<String, HashMap<String, KernelSignature>>,
}

impl Signatures {
    /// The signature of one of the process's kernels.
    pub fn get(&mut self, process: &Process, kernel: &Kernel) -> Signature {
        let name = cuda_api::demangle(&kernel.name);
        let bare = |place: &Param| Parameter {
            place: *place,
            name: None,
            type_name: None,
            class: Class::Unknown,
        };
        let mut parameters: Vec<_> = kernel.params.iter().flatten().map(bare).collect();
        let is_typed = name != kernel.name && take_types(&name, &mut parameters).is_some();
        // What nvcc puts in a fatbin adds nothing to a mangled name.
        let module = kernel
            .module
            .and_then(|number| process.catalog.modules.get(&number));
        let may_add = |module: &&Module| !is_typed || module.kind == "ptx";
        if let Some(module) = module.filter(may_add).filter(|_| !parameters.is_empty()) {
            let image = self
                .by_image
                .entry(module.image.clone().unwrap_or_default());
            let all = image.or_insert_with(|| declared_in(process, module).unwrap_or_default());
            if let Some(declared) = all.get(&kernel.name) {
                take_declarations(declared, &mut parameters);
            }
        }
        let name = kernel.short_name.clone().unwrap_or(name);
        Signature { name, parameters }
    }
}

/// The kernels in a module's PTX.
fn declared_in(process: &Process, module: &Module) -> Option<HashMap<String, KernelSignature>> {
    let mut declared = HashMap::default();
    for text in ptx_of(process, module)? {
        for signature in ptx_parser::kernel_signatures(&text) {
            declared.entry(signature.name.clone()).or_insert(signature);
        }
    }
    Some(declared)
}

/// The PTX texts of a module, if it is intact and small enough to read at once.
pub(crate) fn ptx_of(process: &Process, module: &Module) -> Option<Vec<Vec<u8>>> {
    let limit = match module.kind.as_str() {
        "ptx" => PTX_BYTES,
        "cubin" => return None,
        _ => FATBIN_BYTES,
    };
    let path = process.image_path(module)?;
    path.metadata()
        .ok()
        .filter(|about| about.is_file() && about.len() <= limit as u64)?;
    let image = std::fs::read(path).ok()?;
    module.has_contents(&image[..]).ok()?.then_some(())?;
    let (mut texts, mut left) = (Vec::new(), PTX_BYTES);
    for member in cuda_image::members(&image)
        .members
        .iter()
        .filter(|member| member.kind == MemberKind::Ptx)
    {
        let Ok(text) = member.contents() else {
            continue;
        };
        let Some(rest) = left.checked_sub(text.len()) else {
            break;
        };
        left = rest;
        texts.push(text.to_vec());
    }
    Some(texts)
}

fn take_declarations(declared: &KernelSignature, parameters: &mut [Parameter]) {
    let sizes = parameters.iter().map(|parameter| parameter.place.size);
    if !sizes.eq(declared.params.iter().map(|param| param.size)) {
        return;
    }
    for (position, (parameter, param)) in parameters.iter_mut().zip(&declared.params).enumerate() {
        parameter.name =
            Some(param.name.clone()).filter(|name| !name.ends_with(&format!("param_{position}")));
        if parameter.type_name.is_none() {
            parameter.type_name = Some(param.type_name.clone());
            parameter.class = match param.type_name.as_str() {
                _ if param.pointer && param.size == 8 => Class::Pointer,
                "f32" | "f64" => Class::Float,
                "s8" | "s16" | "s32" | "s64" => Class::Signed,
                name if name.contains(['[', '.']) => Class::Aggregate,
                _ => Class::Unknown,
            };
        }
    }
}

/// Changes nothing unless the types agree with the layout in number and in size.
fn take_types(demangled: &str, parameters: &mut [Parameter]) -> Option<()> {
    let types = parameter_types(demangled).filter(|types| types.len() == parameters.len())?;
    let fits = |(name, parameter): (&&str, &Parameter)| {
        classify(name)
            .1
            .is_none_or(|size| size == parameter.place.size)
    };
    types.iter().zip(&*parameters).all(fits).then(|| {
        for (name, parameter) in types.into_iter().zip(parameters) {
            (parameter.type_name, parameter.class) = (Some(name.to_owned()), classify(name).0);
        }
    })
}

/// The size of each parameter in a kernel's symbol, where the language fixes it.
pub fn declared_sizes(symbol: &str) -> Option<Vec<Option<u32>>> {
    let name = cuda_api::demangle(symbol);
    let types = parameter_types(&name)?;
    Some(types.iter().map(|name| classify(name).1).collect())
}

/// The type of a parameter in a kernel's symbol.
pub(crate) fn declared_type(symbol: &str, index: usize) -> Option<String> {
    let name = cuda_api::demangle(symbol);
    Some((*parameter_types(&name)?.get(index)?).to_owned())
}

/// How a C++ type reads, and its size if the language fixes that.
fn classify(name: &str) -> (Class, Option<u32>) {
    let mut name = name;
    while let Some(rest) = [" const", " volatile", " restrict"]
        .iter()
        .find_map(|word| name.strip_suffix(word))
    {
        name = rest;
    }
    let (class, size) = match name {
        // A pointer to a member is an offset.
        _ if name.ends_with('*') && !name.ends_with("::*") => (Class::Pointer, 8),
        "char" | "signed char" => (Class::Signed, 1),
        "short" => (Class::Signed, 2),
        "int" => (Class::Signed, 4),
        "long" | "long long" => (Class::Signed, 8),
        "bool" | "unsigned char" => (Class::Unsigned, 1),
        "unsigned short" => (Class::Unsigned, 2),
        "unsigned int" => (Class::Unsigned, 4),
        "unsigned long" | "unsigned long long" => (Class::Unsigned, 8),
        "float" => (Class::Float, 4),
        "double" => (Class::Float, 8),
        _ => return (Class::Aggregate, None),
    };
    (class, Some(size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_a_type_do_not_split_it() {
        let name = "void (anonymous namespace)::k<op::operator()::{lambda(int, int)#1}>(int, array<char*, (unsigned long)2>, void (*)(int, int), float const*)";
        let types = parameter_types(name).unwrap();
        assert_eq!(
            types,
            [
                "int",
                "array<char*, (unsigned long)2>",
                "void (*)(int, int)",
                "float const*"
            ]
        );
        let classes: Vec<_> = types.iter().map(|name| classify(name).0).collect();
        assert_eq!(
            classes,
            [
                Class::Signed,
                Class::Aggregate,
                Class::Aggregate,
                Class::Pointer
            ]
        );
        assert_eq!(parameter_types("k()").unwrap(), [""; 0]);
        assert_eq!(parameter_types("k(a<b)"), None);
    }

    #[test]
    fn types_that_contradict_the_layout_are_not_taken() {
        let place = Param { offset: 0, size: 4 };
        let mut parameters = [Parameter {
            place,
            name: None,
            type_name: None,
            class: Class::Unknown,
        }];
        assert_eq!(take_types("k(float*)", &mut parameters), None);
        assert_eq!(take_types("k(int, int)", &mut parameters), None);
        assert_eq!(take_types("k(float)", &mut parameters), Some(()));
    }
}
