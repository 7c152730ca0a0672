//! Finds which bytes of its parameters a kernel's PTX loads.

use crate::signature::ptx_of;
use foldhash::HashMap;
use ptx_parser::ast::{BinaryOperator, Function, FunctionKind, Instruction, Operand};
use ptx_parser::visit::{Visit, walk_instruction};
use std::ops::Range;
use trace_format::catalog::Kernel;
use trace_format::read::Process;

/// The loads from one parameter, unless the code takes its address.
type Loads = Option<Vec<Range<usize>>>;

/// The loads of one process's kernels. Each image is parsed once, when it is first asked about.
#[derive(Default)]
pub struct Reads {
    by_image: HashMap<String, HashMap<String, Vec<Loads>>>,
}

impl Reads {
    /// The bytes of a parameter that are loaded. Code that ignores it altogether does not show
    /// which of its bytes are padding, and gives nothing.
    pub fn of(&mut self, process: &Process, kernel: &Kernel, parameter: usize) -> Loads {
        let module = process.catalog.modules.get(&kernel.module?)?;
        let kernels = self.by_image.entry(module.image.clone()?);
        let kernels = kernels.or_insert_with(|| {
            let texts = ptx_of(process, module).unwrap_or_default();
            texts.iter().flat_map(|text| in_text(text)).collect()
        });
        let loads = kernels.get(&kernel.name)?.get(parameter)?;
        loads.clone().filter(|loads| !loads.is_empty())
    }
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

/// The name and the bytes in `ld.param.v2.u32 …, [name+8]`.
fn load<'t>(instruction: &'t Instruction) -> Option<(&'t str, Range<usize>)> {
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
        Operand::Name(name) => Some((name, start..start + bytes * usize::from(count))),
        _ => None,
    }
}

impl<'t> Visit<'t> for Search<'t> {
    fn instruction(&mut self, instruction: &'t Instruction<'t>) {
        match load(instruction) {
            Some((name, bytes)) => {
                if let Some(Some(loads)) = self.0.get_mut(name) {
                    loads.push(bytes);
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
        let loads = vec![Some(vec![0..1, 16..24]), None, Some(Vec::new())];
        assert_eq!(in_text(text), [("k".to_owned(), loads)]);
    }
}
