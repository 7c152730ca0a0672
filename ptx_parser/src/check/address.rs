//! Checks an operand that points into memory.

use super::Checker;
use super::fault::{Expected, Fault, Verdict, ensure};
use super::name::Named;
use super::operand::{constant, is_constant};
use super::scope::{Role, Symbol, Variable};
use crate::ast::{BinaryOperator, Operand, Space, Type};
use crate::constant::Constant;
use crate::diagnostic::quoted;
use crate::isa::pattern::Window;
use crate::isa::value::{Class, ValueType};

/// The name of `name + constant`. To ptxas, all that follows the `+` is the constant.
pub(super) fn offset_base<'o, 'a>(
    operand: &'o Operand<'a>,
) -> Result<&'o Operand<'a>, Fault<'o, 'a>> {
    const HINT: &str = "expected a name plus a constant; write a negative offset as `+-4`";
    match operand {
        Operand::Binary(operator, pair) if is_constant(&pair[1]) => match &pair[0] {
            Operand::Name(_)
                if *operator == BinaryOperator::Add
                    && matches!(constant(&pair[1])?, Constant::Integer { .. }) =>
            {
                Ok(&pair[0])
            }
            Operand::Binary(..) => offset_base(&pair[0]),
            _ => Err(Fault::Plain(Some(operand), HINT.into())),
        },
        Operand::Binary(..) => Err(Fault::Plain(Some(operand), HINT.into())),
        _ => Ok(operand),
    }
}

pub(super) fn lies_in(variable: &Variable, window: Window) -> bool {
    match window {
        Window::Any | Window::Tensor | Window::Untyped => true,
        Window::Generic => matches!(variable.space, Space::Global | Space::Shared | Space::Local),
        // A function's parameters live on the stack.
        Window::In(Space::Local) if variable.role != Role::Plain => true,
        Window::In(space) => variable.space == space,
    }
}

impl<'a> Checker<'a> {
    pub(super) fn address<'o>(&self, operand: &'o Operand<'a>, window: Window) -> Verdict<'o, 'a> {
        match operand {
            Operand::Address(parts) if parts.len() == 1 && is_constant(&parts[0]) => {
                let fits =
                    window == Window::In(Space::Local) || self.platform.lacks("<2.0").is_none();
                ensure(
                    fits && parts[0].integer().is_some(),
                    &parts[0],
                    Expected::Words(
                        "a register or variable; only `.local` takes a constant address",
                    ),
                )
            }
            Operand::Address(parts) if parts.len() == 1 => self.pointer(&parts[0], window),
            Operand::Unified(inner) => self.address(inner, window),
            Operand::Index(pair) => self.element(pair, window),
            _ => ensure(
                false,
                operand,
                Expected::Words("an address such as `[a+4]`"),
            ),
        }
    }

    pub(super) fn element<'o>(
        &self,
        [array, index]: &'o [Operand<'a>; 2],
        window: Window,
    ) -> Verdict<'o, 'a> {
        let is_register = matches!(
            self.named(array.first_text().unwrap_or_default())?,
            Named::Register(..)
        );
        ensure(!is_register, array, Expected::Words("an array"))?;
        self.pointer(array, window)
            .and_then(|()| self.all_declared(index))
    }

    /// A register or variable, with any offset.
    pub(super) fn pointer<'o>(&self, operand: &'o Operand<'a>, window: Window) -> Verdict<'o, 'a> {
        const POINTER: Expected = Expected::Words("an integer register or a variable");
        if is_constant(operand) {
            return ensure(operand.integer().is_some(), operand, POINTER);
        }
        let base = offset_base(operand)?;
        let Operand::Name(name) = base else {
            return ensure(false, base, POINTER);
        };
        match (self.named(name)?, window) {
            (Named::Register(ty, 1), Window::Tensor) if ty.bits() != 32 => {
                ensure(false, base, Expected::Words("a 32-bit register"))
            }
            (Named::Register(Type::F16x2, 1), Window::Tensor)
            | (Named::Register(_, 1), Window::Untyped) => Ok(()),
            (Named::Register(ty, 1), _) => ensure(
                matches!(
                    ValueType::of_register(ty).class,
                    Class::Bits | Class::Integer
                ),
                base,
                POINTER,
            ),
            (Named::Memory(variable), Window::In(space)) => {
                ensure(lies_in(variable, window), base, Expected::VariableIn(space))
            }
            (Named::Memory(variable), _) if !lies_in(variable, window) => Err(Fault::Name(
                name,
                format!(
                    "{} is in `{space}`, so the instruction needs `{space}`",
                    quoted(name),
                    space = variable.space.name()
                ),
            )),
            (Named::Memory(_) | Named::Other(Symbol::Unknown), _) => Ok(()),
            (Named::Special(special, 1), _) => ensure(!special.vector, base, POINTER),
            _ => ensure(false, base, POINTER),
        }
    }
}
