//! Finds which bytes of its parameters a kernel's code loads.

use crate::machine;
use crate::signature::ptx_of;
use cuda_image::{MemberKind, ParameterLoads};
use foldhash::HashMap;
use ptx_parser::ast::{BinaryOperator, Function, FunctionKind, Instruction, Operand};
use ptx_parser::visit::{Visit, walk_instruction};
use std::ops::Range;
use trace_format::catalog::Kernel;
use trace_format::read::Process;

/// What the code shows of one parameter.
pub struct Usage {
    loads: ParameterLoads,
    /// Where the parameter begins among those loads.
    start: usize,
    /// Whether they come from PTX. Machine code also loads padding along with its neighbours.
    pub is_exact: bool,
}

impl Usage {
    fn overlap(&self, loads: &[Range<usize>], bytes: &Range<usize>) -> bool {
        let (start, end) = (self.start + bytes.start, self.start + bytes.end);
        (loads.iter()).any(|load| load.start < end && start < load.end)
    }

    /// Whether an instruction names any of these bytes.
    pub fn names(&self, bytes: Range<usize>) -> bool {
        self.overlap(&self.loads.named, &bytes)
    }

    /// Whether floating-point arithmetic is seen to use any of them.
    pub fn computes_with(&self, bytes: Range<usize>) -> bool {
        self.overlap(&self.loads.floats, &bytes)
    }

    /// Whether an instruction loads a member of at most 4 bytes among these. Machine code loads a
    /// narrow member with its padding, so there they must take in its first byte.
    pub fn loads_scalar(&self, bytes: Range<usize>) -> bool {
        let (start, end) = (self.start + bytes.start, self.start + bytes.end);
        let is_hit = |load: &Range<usize>| match self.is_exact {
            true => load.start < end && start < load.end,
            false => (start..end).contains(&load.start),
        };
        (self.loads.named.iter()).any(|load| load.len() <= 4 && is_hit(load))
    }

    /// Whether the kernel cannot read any of them.
    pub fn ignores(&self, bytes: Range<usize>) -> bool {
        let others = self.loads.others.as_ref();
        others.is_some_and(|others| !self.overlap(others, &bytes)) && !self.names(bytes)
    }
}

/// The loads from one parameter, unless the code takes its address.
type Loads = Option<Vec<Range<usize>>>;

/// The loads of one process's kernels. Each image is read once, when it is first asked about.
#[derive(Default)]
pub struct Reads {
    in_ptx: HashMap<String, HashMap<String, Vec<Loads>>>,
    in_cubins: HashMap<u32, HashMap<u32, ParameterLoads>>,
}

impl Reads {
    /// Code that ignores a parameter altogether does not show which of its bytes are padding, and
    /// gives nothing.
    pub fn of(&mut self, process: &Process, kernel: &Kernel, parameter: usize) -> Option<Usage> {
        let place = kernel.params.as_ref()?.get(parameter)?;
        let module = kernel.module?;
        let kernels = (self.in_cubins.entry(module))
            .or_insert_with(|| in_cubins(process, module).unwrap_or_default());
        let usage = match kernels.get(&kernel.id) {
            Some(loads) => Usage {
                loads: loads.clone(),
                start: place.offset as usize,
                is_exact: false,
            },
            None => self.of_ptx(process, kernel, parameter)?,
        };
        usage.names(0..place.size as usize).then_some(usage)
    }

    fn of_ptx(&mut self, process: &Process, kernel: &Kernel, parameter: usize) -> Option<Usage> {
        let module = process.catalog.modules.get(&kernel.module?)?;
        let kernels = self.in_ptx.entry(module.image.clone()?);
        let kernels = kernels.or_insert_with(|| {
            let texts = ptx_of(process, module).unwrap_or_default();
            texts.iter().flat_map(|text| in_text(text)).collect()
        });
        let loads = ParameterLoads {
            named: kernels.get(&kernel.name)?.get(parameter)?.clone()?,
            floats: Vec::new(),
            others: Some(Vec::new()),
        };
        Some(Usage {
            loads,
            start: 0,
            is_exact: true,
        })
    }
}

/// The loads of a module's launched kernels, by id, in the machine code that the device ran.
fn in_cubins(process: &Process, module: u32) -> Option<HashMap<u32, ParameterLoads>> {
    let device = machine::capability(&process.meta.devices)?;
    let image = machine::image(process, module)?;
    let entry = process.catalog.modules.get(&module)?;
    entry.has_contents(&image[..]).ok()?.then_some(())?;
    let kernels = process.catalog.kernels.values();
    let mut wanted: Vec<_> = kernels.filter(|one| one.module == Some(module)).collect();
    let mut found = HashMap::default();
    for member in machine::preferred(&image, Some(device)) {
        if wanted.is_empty() || member.kind != MemberKind::Elf || !machine::runs_on(&member, device)
        {
            break;
        }
        let cubin = member.contents().ok()?;
        wanted.retain(|kernel| {
            let loads = ParameterLoads::of(&cubin, &kernel.name);
            loads.map(|loads| found.insert(kernel.id, loads)).is_none()
        });
    }
    Some(found)
}

fn in_text(text: &[u8]) -> Vec<(String, Vec<Loads>)> {
    let source = ptx_parser::decode(text);
    let (module, errors) = ptx_parser::parse(&source);
    // What did not parse may be a load.
    let kernels = module
        .functions()
        .filter(|function| errors.is_empty() && function.kind == FunctionKind::Kernel);
    kernels
        .filter_map(|kernel| Some((kernel.name.to_string(), in_kernel(kernel)?)))
        .collect()
}

fn in_kernel<'t>(kernel: &'t Function<'t>) -> Option<Vec<Loads>> {
    let parameters = kernel.parameters.iter().flatten();
    let names = parameters.map(|parameter| Some(&*parameter.variables.first()?.name));
    let names: Vec<&str> = names.collect::<Option<_>>()?;
    let mut search = Search(names.iter().map(|name| (*name, Some(Vec::new()))).collect());
    search.statements(kernel.body.as_ref()?);
    let loads = names.iter().map(|name| search.0.remove(name).flatten());
    Some(loads.collect())
}

struct Search<'t>(HashMap<&'t str, Loads>);

/// The name, and the bytes of each element, in `ld.param.v2.u32 …, [name+8]`.
fn load<'t>(instruction: &'t Instruction) -> Option<(&'t str, Vec<Range<usize>>)> {
    let ("ld", [_, Operand::Address(address)]) = (instruction.opcode(), &instruction.operands[..])
    else {
        return None;
    };
    let (name, offset) = match &address[..] {
        [Operand::Binary(BinaryOperator::Add, pair)] => (&pair[0], pair[1].integer()?),
        [name] => (name, 0),
        _ => return None,
    };
    let number = |letters: &[char]| {
        let mut modifiers = instruction.modifiers();
        modifiers.find_map(|word| word.strip_prefix(letters)?.parse::<u8>().ok())
    };
    let bytes = usize::from(number(&['b', 'u', 's', 'f'])? / 8);
    let (start, count) = (usize::try_from(offset).ok()?, number(&['v']).unwrap_or(1));
    match name {
        Operand::Name(name) => {
            let element = |index| start + bytes * index..start + bytes * (index + 1);
            Some((name, (0..count.into()).map(element).collect()))
        }
        _ => None,
    }
}

impl<'t> Visit<'t> for Search<'t> {
    fn instruction(&mut self, instruction: &'t Instruction<'t>) {
        match load(instruction) {
            Some((name, bytes)) => {
                if let Some(Some(loads)) = self.0.get_mut(name) {
                    loads.extend(bytes);
                }
            }
            None => walk_instruction(self, instruction),
        }
    }

    fn operand(&mut self, operand: &'t Operand<'t>) {
        if let Operand::Name(name) = operand
            && let Some(loads) = self.0.get_mut(&**name)
        {
            *loads = None;
        }
        (operand.children().iter()).for_each(|inner| self.operand(inner));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loads_are_listed_unless_the_address_is_taken() {
        let text = b".version 8.0\n.target sm_80\n
            .entry k(.param .b8 p[32], .param .b8 q[8], .param .b8 r[8]) {
                ld.param.u8 %c, [p]; ld.param.v2.f32 {%a, %b}, [p+16];
                ld.param.u32 %i, [q+4]; mov.u64 %x, q;
            }";
        let loads = vec![Some(vec![0..1, 16..20, 20..24]), None, Some(Vec::new())];
        assert_eq!(in_text(text), [("k".to_owned(), loads)]);
    }
}
