//! The parameter layout of each kernel.

use foldhash::{HashMap, HashSet};

use crate::ast::{Declaration, Function, FunctionKind, Operand, Statement, StatementKind};
use crate::parser::Reader;

/// A kernel's name and parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSignature {
    /// The name as declared, still mangled.
    pub name: String,
    /// The parameters, in order.
    pub params: Vec<Parameter>,
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// The name as declared.
    pub name: String,
    /// The type without its dot: `u64`, `f32`, `b8[24]`.
    pub type_name: String,
    /// The offset in the parameter buffer, in bytes.
    pub offset: u32,
    /// The size in bytes.
    pub size: u32,
    /// Whether the PTX proves it a pointer: by `.ptr`, or by passing it to `cvta.to.global`.
    pub pointer: bool,
}

/// The signature of each kernel that a text defines. One whose header does not parse is left out.
pub fn kernel_signatures(text: &[u8]) -> Vec<KernelSignature> {
    let source = crate::decode(text);
    Reader::new(&source)
        .skimming_tables()
        .filter_map(|statement| match statement.kind {
            StatementKind::Function(function) => signature(&function),
            _ => None,
        })
        .collect()
}

impl Declaration<'_> {
    /// The size in bytes of the first variable. A dimension that is left open counts as 0.
    pub fn size(&self) -> u64 {
        let dimensions = self
            .variables
            .iter()
            .take(1)
            .flat_map(|variable| &variable.dimensions);
        dimensions.fold(self.element_size(), |size, dimension| {
            size.saturating_mul(dimension.unwrap_or(0))
        })
    }

    /// The size in bytes of one array element.
    pub fn element_size(&self) -> u64 {
        u64::from(self.ty.bits().div_ceil(8)) * u64::from(self.vector.unwrap_or(1))
    }
}

fn signature(function: &Function<'_>) -> Option<KernelSignature> {
    if function.kind != FunctionKind::Kernel || function.invalid_header.is_some() {
        return None;
    }
    let mut flow = PointerFlow::default();
    flow.follow(function.body.as_ref()?);
    let mut end = 0u64;
    let mut params = Vec::new();
    for declaration in function.parameters.iter().flatten() {
        let variable = declaration.variables.first()?;
        let align = declaration
            .align
            .unwrap_or(1)
            .max(declaration.element_size());
        let offset = end.checked_next_multiple_of(align)?;
        end = offset.checked_add(declaration.size())?;
        let mut type_name = declaration
            .vector
            .map_or_else(String::new, |width| format!("v{width}."));
        type_name.push_str(&declaration.ty.name()[1..]);
        type_name.extend(
            variable
                .dimensions
                .iter()
                .map(|size| format!("[{}]", size.unwrap_or(0))),
        );
        params.push(Parameter {
            name: variable.name.to_string(),
            type_name,
            offset: offset.try_into().ok()?,
            size: declaration.size().try_into().ok()?,
            pointer: declaration.pointee.ptr
                || (variable.dimensions.is_empty() && flow.pointers.contains(&*variable.name)),
        });
    }
    Some(KernelSignature {
        name: function.name.to_string(),
        params,
    })
}

/// Follows values from `ld.param` to `cvta.to.global`.
#[derive(Default)]
struct PointerFlow<'t> {
    /// The parameter that each register holds unchanged.
    held: HashMap<&'t str, &'t str>,
    pointers: HashSet<&'t str>,
}

impl<'t> PointerFlow<'t> {
    fn follow(&mut self, statements: &'t [Statement<'_>]) {
        for statement in statements {
            match &statement.kind {
                StatementKind::Block(inner) => self.follow(inner),
                StatementKind::Instruction(instruction) => {
                    self.step(&instruction.form, &instruction.operands)
                }
                _ => {}
            }
        }
    }

    fn step(&mut self, form: &str, operands: &'t [Operand<'_>]) {
        match operands {
            [Operand::Name(register), Operand::Address(address)]
                if form.starts_with("ld.param") =>
            {
                if let Some(parameter) = whole_parameter(address) {
                    self.held.insert(register, parameter);
                    return;
                }
            }
            [_, Operand::Name(register)] if form.starts_with("cvta.to.global") => {
                self.pointers.extend(self.held.get(&**register));
            }
            _ => {}
        }
        if let Some(Operand::Name(written)) = operands.first() {
            self.held.remove(&**written);
        }
    }
}

/// The name in `[name]` or `[name+0]`.
fn whole_parameter<'t>(address: &'t [Operand<'_>]) -> Option<&'t str> {
    match address.first()? {
        Operand::Name(name) => Some(name),
        Operand::Binary(_, pair) if pair[1].integer() == Some(0) => pair[0].first_text(),
        _ => None,
    }
}
