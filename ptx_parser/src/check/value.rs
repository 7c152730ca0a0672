//! Checks an operand that holds a value: a register, a constant or a vector of them.

use super::Checker;
use super::address::{lies_in, offset_base};
use super::fault::{Expected, Fault, Verdict, ensure};
use super::name::Named;
use super::operand::{constant, is_constant};
use super::scope::{Role, Symbol};
use crate::ast::{BinaryOperator, Operand, Space, Type, UnaryOperator};
use crate::constant::Constant;
use crate::diagnostic::quoted;
use crate::isa::pattern::{Length, Pairing, Value, Window};
use crate::isa::value::{Class, ValueType};

impl<'a> Checker<'a> {
    #[inline]
    pub(super) fn value<'o>(&self, mut operand: &'o Operand<'a>, value: &Value) -> Verdict<'o, 'a> {
        match (operand, value.pairing) {
            (_, Pairing::Never) => {}
            (Operand::Binary(BinaryOperator::Or, pair), _) => {
                self.scalar(
                    &pair[1],
                    &Value {
                        ty: ValueType::PREDICATE,
                        sink: true,
                        ..value.clone()
                    },
                )?;
                operand = &pair[0];
            }
            (_, pairing) => ensure(
                pairing == Pairing::Allowed,
                operand,
                Expected::Words("two results, such as `d|p`"),
            )?,
        }
        match (operand, value.length) {
            (_, Length::Scalar) => self.scalar(operand, value),
            (Operand::Vector(items), length) => {
                let wanted = match length {
                    Length::Exactly(wanted) => wanted,
                    Length::AtLeast(least) => {
                        (items.len() as u32).clamp(least, 4).next_power_of_two()
                    }
                    Length::Any => items.len().max(1) as u32,
                    _ => 1,
                };
                ensure(
                    items.len() == wanted as usize,
                    operand,
                    Expected::Vector(wanted),
                )?;
                self.elements(items, value)
            }
            (_, Length::One) => self.scalar(operand, value),
            (Operand::Name(name), length) => {
                let (ty, lanes) = match self.named(name)? {
                    Named::Register(ty, lanes @ 2..) => (ty, lanes),
                    Named::Special(special, lanes @ 2..) if !value.written => (special.ty, lanes),
                    Named::Other(Symbol::Unknown) => return Ok(()),
                    Named::Sink if value.sink && value.written => return Ok(()),
                    _ => return self.not_a_vector(operand, value),
                };
                if let Length::Exactly(wanted) = length {
                    ensure(lanes == wanted, operand, Expected::Vector(wanted))?;
                }
                ensure(
                    value
                        .ty
                        .takes(ValueType::of_register(ty), value.wider || value.special),
                    operand,
                    Expected::Register(value.ty, value.wider),
                )
            }
            _ => self.not_a_vector(operand, value),
        }
    }

    fn not_a_vector<'o>(&self, operand: &'o Operand<'a>, value: &Value) -> Verdict<'o, 'a> {
        match value.length {
            // `mov.v2` copies a scalar to each lane.
            Length::Exactly(wanted) if !value.special => {
                ensure(false, operand, Expected::Vector(wanted))
            }
            _ => self.scalar(operand, value),
        }
    }

    /// ptxas gives a vector one type, so a `.b` register in it excuses the types of the others.
    fn elements<'o>(&self, items: &'o [Operand<'a>], value: &Value) -> Verdict<'o, 'a> {
        let mut first: Option<ValueType> = None;
        let (mut untyped, mut mistyped, mut mixed) = (false, None, None);
        for item in items {
            let Operand::Name(name) = item else {
                ensure(
                    !value.written && !matches!(item, Operand::Vector(_) | Operand::Address(_)),
                    item,
                    Expected::Register(value.ty, false),
                )?;
                self.all_declared(item)?;
                mistyped = mistyped.or(self
                    .scalar(item, value)
                    .err()
                    .filter(|_| value.ty.class != Class::Bits));
                continue;
            };
            let mut held = ValueType::of_register(match self.named(name)? {
                Named::Register(ty, 1) => ty,
                Named::Special(special, 1) if special.ty.bits() == 32 => Type::B32,
                Named::Special(special, 1) => special.ty,
                Named::Memory(variable) if !variable.is_array => variable.ty,
                Named::Sink if value.sink || value.written => continue,
                Named::Other(Symbol::Unknown | Symbol::Function(_)) => continue,
                _ => return ensure(false, item, Expected::Register(value.ty, value.wider)),
            });
            if held == ValueType::PREDICATE && value.predicate {
                held = ValueType::of_register(Type::B32);
            } else if held == ValueType::PREDICATE && value.ty != held {
                // ptxas counts a predicate as 32 bits here.
                held = ValueType {
                    class: Class::Encoded,
                    bits: 32,
                };
                mistyped.get_or_insert(Fault::Mismatch(
                    item,
                    Expected::Register(value.ty, value.wider),
                ));
            }
            let first = *first.get_or_insert(held);
            let like_first = Expected::Register(
                ValueType {
                    class: Class::Bits,
                    ..first
                },
                false,
            );
            ensure(
                ValueType {
                    class: Class::Bits,
                    ..value.ty
                }
                .takes(held, value.wider),
                item,
                Expected::Register(value.ty, value.wider),
            )?;
            ensure(held.bits == first.bits, item, like_first)?;
            untyped |= held.class == Class::Bits;
            if !value.ty.takes(held, value.wider) {
                mistyped.get_or_insert(Fault::Mismatch(
                    item,
                    Expected::Register(value.ty, value.wider),
                ));
            } else if !first.takes_class(held.class) && !held.takes_class(first.class) {
                mixed.get_or_insert(Fault::Mismatch(item, Expected::Register(first, false)));
            }
        }
        mistyped.or(mixed).filter(|_| !untyped).map_or(Ok(()), Err)
    }

    #[inline]
    fn scalar<'o>(&self, operand: &'o Operand<'a>, value: &Value) -> Verdict<'o, 'a> {
        let Operand::Name(name) = operand else {
            return self.expression(operand, value);
        };
        let takes = |ty, wider| value.ty.takes(ValueType::of_register(ty), wider);
        let fits = match self.named(name)? {
            Named::Register(Type::Pred, 1) if value.predicate => true,
            Named::Register(ty, lanes) => lanes == 1 && takes(ty, value.wider),
            Named::Part(ty) => value.selector && takes(ty, false),
            Named::Special(..) if !value.special && !value.written => {
                return Err(Fault::Name(
                    name,
                    format!(
                        "{} is a special register; read it with `mov` first",
                        quoted(name)
                    ),
                ));
            }
            Named::Special(special, lanes) => {
                value.special && lanes == 1 && takes(special.ty, value.wider || special.narrowable)
            }
            Named::Memory(variable) => match value.variable {
                Some(Window::In(space)) => {
                    return ensure(
                        lies_in(variable, Window::In(space)),
                        operand,
                        Expected::VariableIn(space),
                    );
                }
                Some(_) => variable.space != Space::Param || variable.role != Role::Plain,
                None => false,
            },
            Named::Sink => value.sink,
            Named::Other(Symbol::Unknown) => true,
            Named::Other(Symbol::Function(_)) => !value.written,
            Named::Other(_) => value.variable.is_some() && self.platform.lacks("<6.0").is_none(),
        };
        ensure(fits, operand, Expected::Register(value.ty, value.wider))
    }

    /// A scalar operand that is more than a name.
    fn expression<'o>(&self, operand: &'o Operand<'a>, value: &Value) -> Verdict<'o, 'a> {
        let ty = value.ty;
        let fits = match operand {
            _ if value.written => false,
            _ if is_constant(operand) => match (constant(operand)?, &value.allowed) {
                (Constant::Integer { value, .. }, Some(allowed)) => {
                    return ensure(
                        allowed.contains(value),
                        operand,
                        Expected::Constant(allowed.clone()),
                    );
                }
                (Constant::Integer { .. }, None) if ty.class == Class::Float && ty.bits > 16 => {
                    return ensure(
                        false,
                        operand,
                        Expected::Words("a floating-point value such as 1.0"),
                    );
                }
                (Constant::Integer { .. }, None) => {
                    matches!(ty.class, Class::Bits | Class::Integer | Class::Predicate)
                }
                (_, _) if ty.class == Class::Float => ty.bits > 16,
                (Constant::Single(_), _) => ty.class == Class::Bits && ty.bits == 32,
                (Constant::Double(_), _) => ty.class == Class::Bits && ty.bits == 64,
            },
            Operand::Unary(UnaryOperator::Not, inner)
                if ty.class == Class::Predicate && matches!(**inner, Operand::Name(_)) =>
            {
                return self.scalar(inner, value);
            }
            Operand::Unary(UnaryOperator::Minus, inner) if value.negatable => {
                return self.scalar(inner, value);
            }
            Operand::Index(pair) if value.variable.is_some() => {
                return self.element(pair, value.variable.unwrap_or(Window::Any));
            }
            Operand::Binary(..) => {
                match self.named(offset_base(operand)?.first_text().unwrap_or_default())? {
                    // ptxas checks the kind of a register with an offset, but not its size.
                    Named::Register(held, 1) => ty.takes_class(ValueType::of_register(held).class),
                    Named::Special(..) => true,
                    Named::Memory(variable) => {
                        matches!(ty.class, Class::Bits | Class::Integer)
                            && lies_in(variable, value.variable.unwrap_or(Window::Any))
                    }
                    named => matches!(named, Named::Other(Symbol::Unknown | Symbol::Function(_))),
                }
            }
            _ => false,
        };
        ensure(fits, operand, Expected::Register(ty, value.wider))
    }
}
