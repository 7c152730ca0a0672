//! Checks the declarations of variables, and their initialisers.

use super::Checker;
use super::scope::{self, Role, Symbol};
use crate::ast::{BinaryOperator, Declaration, Linkage, Operand, Space, Type, Variable};
use crate::constant::Constant;
use crate::diagnostic::{Severity, counted, quoted};
use crate::isa::value::{Class, ValueType};

pub(super) fn describe(
    declaration: &Declaration<'_>,
    variable: &Variable<'_>,
    role: Role,
) -> scope::Variable {
    let element = declaration.element_size();
    scope::Variable {
        space: declaration.space,
        ty: declaration.ty,
        vector: declaration.vector,
        linkage: declaration.linkage,
        role,
        is_array: !variable.dimensions.is_empty(),
        size: variable.dimensions.iter().fold(element, |size, length| {
            size.saturating_mul(length.unwrap_or(0))
        }),
        align: declaration.align.unwrap_or(element),
    }
}

/// What is wrong with a variable or parameter, wherever it is declared.
pub(super) fn type_fault(
    declaration: &Declaration<'_>,
    variable: &Variable<'_>,
) -> Option<&'static str> {
    let Declaration {
        space,
        ty,
        vector,
        align,
        pointee,
        ..
    } = *declaration;
    Some(
        if ty == Type::Pred && (space != Space::Reg || vector.is_some()) {
            "is a predicate, so it must be a scalar in `.reg`"
        } else if vector.is_some_and(|lanes| u32::from(lanes) * ty.bits() > 128) {
            "is a vector of more than 128 bits"
        } else if [align, pointee.align]
            .into_iter()
            .flatten()
            .any(|align| !align.is_power_of_two())
        {
            "has an alignment that is not a power of two"
        } else if space == Space::Reg && !variable.dimensions.is_empty() {
            "is an array, which cannot live in `.reg`"
        } else if ty.is_opaque() && !matches!(space, Space::Global | Space::Param) {
            "is a texture, sampler or surface, so it must be in `.global` or a kernel parameter"
        } else {
            return None;
        },
    )
}

impl<'a> Checker<'a> {
    pub(super) fn declaration(&mut self, declaration: &Declaration<'a>) {
        self.type_is_available(declaration);
        for variable in &declaration.variables {
            let name = &variable.name;
            let fault = type_fault(declaration, variable)
                .or_else(|| self.placement_fault(declaration, variable));
            let described = describe(declaration, variable, Role::Plain);
            self.shared.declare(name, &described);
            let symbol = Symbol::Variable(described);
            let is_extern = |linkage| linkage == Some(Linkage::Extern);
            if let Some(fault) = fault {
                self.error(name, format!("{} {fault}", quoted(name)));
                self.scopes.declare(name, variable.count, Symbol::Unknown);
                continue;
            }
            match self.scopes.find(name) {
                Some(Symbol::Variable(earlier))
                    if self.scopes.is_module()
                        && (is_extern(earlier.linkage) || is_extern(declaration.linkage)) =>
                {
                    self.scopes.declare(name, variable.count, symbol);
                }
                _ => self.declare(name, variable.count, symbol),
            }
            if let Some(initialiser) = &variable.initialiser {
                let mut lengths = variable.dimensions.clone();
                lengths.extend(declaration.vector.map(|lanes| Some(lanes.into())));
                if let Err((operand, message)) =
                    self.initialiser(initialiser, &lengths, declaration.ty)
                {
                    self.report(Severity::Error, self.span_of_operand(operand), message);
                }
            }
        }
    }

    pub(super) fn type_is_available(&mut self, declaration: &Declaration<'a>) {
        match declaration.ty {
            Type::B128 => self.require(".b128", "8.3 70"),
            Type::F16x2 => self.require(".f16x2", "53"),
            Type::SamplerRef if !self.independent_textures => {
                self.error_here("`.samplerref` needs `texmode_independent` in `.target`")
            }
            _ => {}
        }
        match (declaration.space, declaration.linkage) {
            (Space::Tex, _) => self.require(".tex", "<1.5"),
            (_, Some(Linkage::Common)) => self.require(".common", "5.0"),
            (_, Some(Linkage::Weak)) => self.require(".weak", "3.1"),
            _ => {}
        }
    }

    fn placement_fault(
        &self,
        declaration: &Declaration<'a>,
        variable: &Variable<'a>,
    ) -> Option<&'static str> {
        let Declaration { space, linkage, .. } = *declaration;
        let (in_module, is_extern) = (self.scopes.is_module(), linkage == Some(Linkage::Extern));
        let initialised = variable.initialiser.is_some();
        let has_calling_convention = self.platform.lacks("<3.0").is_some();
        Some(
            if in_module
                && (space == Space::Param
                    || (matches!(space, Space::Reg | Space::Local) && has_calling_convention))
            {
                "must be declared inside a function"
            } else if !in_module && (linkage.is_some() || declaration.ty.is_opaque()) {
                "must be declared outside any function"
            } else if linkage == Some(Linkage::Common) && space != Space::Global {
                "is `.common`, so it must be in `.global`"
            } else if initialised && (is_extern || !matches!(space, Space::Global | Space::Const)) {
                "cannot have an initialiser; only `.global` and `.const` definitions can"
            } else if !is_extern
                && !initialised
                && variable
                    .dimensions
                    .iter()
                    .any(|length| length.unwrap_or(0) == 0)
            {
                "needs a size, or `.extern`"
            } else if variable.name == *"_" {
                "is not a name"
            } else {
                return None;
            },
        )
    }

    /// Checks an initialiser against the lengths of the levels of braces that it should have.
    fn initialiser<'o>(
        &self,
        value: &'o Operand<'a>,
        lengths: &[Option<u64>],
        ty: Type,
    ) -> Result<(), (&'o Operand<'a>, String)> {
        match (value, lengths.split_first()) {
            _ if ty.is_opaque() => Ok(()),
            (Operand::Vector(items), Some((length, inner))) => {
                if let Some(length) = length.filter(|&length| length > 0)
                    && let Some(extra) = items.get(length as usize)
                {
                    return Err((
                        extra,
                        format!(
                            "expected at most {}, found {}",
                            counted(length as usize, "value"),
                            items.len()
                        ),
                    ));
                }
                items
                    .iter()
                    .try_for_each(|item| self.initialiser(item, inner, ty))
            }
            (Operand::Vector(_), None) => {
                Err((value, "expected one value, found a list in braces".into()))
            }
            (_, Some(_)) => Err((value, "expected a list of values in braces".into())),
            (_, None) => self
                .initial_value(value, ValueType::of_register(ty))
                .map_err(|message| (value, message)),
        }
    }

    fn initial_value(&self, value: &Operand<'a>, ty: ValueType) -> Result<(), String> {
        match value {
            // A mask picks one byte of an address.
            Operand::Apply(pair) if matches!(pair[0], Operand::Number(_)) => {
                self.initial_value(&pair[1], ValueType { bits: 64, ..ty })
            }
            Operand::Apply(pair) => self.initial_value(&pair[1], ty),
            Operand::Binary(BinaryOperator::Add, pair)
                if value.constant().is_err() && pair[1].integer().is_some() =>
            {
                self.initial_value(&pair[0], ty)
            }
            Operand::Name(name) => match self.scopes.find(name) {
                None => Err(self.undeclared(name)),
                Some(Symbol::Variable(variable))
                    if !matches!(variable.space, Space::Global | Space::Const) =>
                {
                    Err(format!(
                        "{} is in `{}`, so its address cannot be an initial value",
                        quoted(name),
                        variable.space.name()
                    ))
                }
                Some(_) if ty.bits < 32 || ty.class == Class::Float => Err(format!(
                    "the address of {} needs a 32-bit or 64-bit integer",
                    quoted(name)
                )),
                Some(_) => Ok(()),
            },
            _ => match (value.constant()?, ty.class) {
                (_, Class::Float | Class::HalfPair)
                    if ty.bits == 16 || ty.class == Class::HalfPair =>
                {
                    Err(
                        "half-precision variables cannot have an initialiser; use `.b16` or `.b32`"
                            .into(),
                    )
                }
                (Constant::Integer { .. }, Class::Float) => {
                    Err("expected a floating-point value such as 1.0, found an integer".into())
                }
                (Constant::Double(_) | Constant::Single(_), Class::Integer) => {
                    Err("expected an integer, found a floating-point value".into())
                }
                _ => Ok(()),
            },
        }
    }
}
