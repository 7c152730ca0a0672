//! The model that code is written from. It mirrors the types of `cuda_api::schema`.

use crate::header::Member;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct When {
    pub before: bool,
    pub after: bool,
    pub on_failure: bool,
}

/// A byte offset, which for a struct only the compiler knows.
#[derive(Clone, Debug)]
pub enum Offset {
    Bytes(usize),
    Field { record: String, field: String },
}

#[derive(Clone, Debug)]
pub struct Sibling {
    pub offset: Offset,
    pub size: u8,
    pub indirect: bool,
}

#[derive(Clone, Debug)]
pub enum Count {
    One,
    Fixed(u64),
    By {
        sibling: Sibling,
        minus: u64,
        divisor: u64,
    },
    JitLog {
        options: Sibling,
    },
}

#[derive(Clone, Debug)]
pub enum Shape {
    Unsigned(u8),
    Signed(u8),
    Float(u8),
    Address,
    Device(u8),
    Handle(String),
    Named(u8, String),
    Flags(u8, String),
    Uuid,
    Text,
    /// As many bytes as this type has, or else as the pointer's count says.
    Bytes(Option<String>),
    Nothing,
    Array(Box<Shape>, usize),
    Struct(String),
    Choice {
        union: Option<String>,
        tag: Sibling,
        cases: Vec<(i64, Field)>,
        otherwise: Option<Box<Field>>,
    },
    Pointer {
        when: When,
        by_value: bool,
        count: Count,
        item: Box<Shape>,
    },
    Kernel(Vec<Sibling>),
}

impl Shape {
    /// The size of a shape that is one number.
    pub fn scalar_size(&self) -> Option<u8> {
        match *self {
            Self::Unsigned(size) | Self::Signed(size) | Self::Float(size) | Self::Device(size) => {
                Some(size)
            }
            Self::Named(size, _) | Self::Flags(size, _) => Some(size),
            Self::Address | Self::Handle(_) => Some(8),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub offset: Offset,
    pub shape: Shape,
}

#[derive(Debug)]
pub enum Operand {
    Argument(usize),
    /// A constant that is in scope where the tables expand.
    Constant(String),
    /// The value of a constant of the header.
    Number(i64),
}

#[derive(Debug)]
pub struct Function {
    pub symbol: String,
    pub declared: Vec<Member>,
    pub parameters: Vec<Field>,
    pub roles: Vec<(String, Vec<Operand>)>,
    /// A variant of `cuda_api::library::Returns`.
    pub returns: &'static str,
    /// The parameters that are read only where the pointer mode allows it.
    pub scalars: Vec<usize>,
}

impl Function {
    /// `6bd5fb6c[1]` for a slot of a private table, which has no exported name.
    pub fn private_name(&self) -> Option<String> {
        let (table, slot) = self.symbol.strip_prefix("private_")?.split_once('_')?;
        Some(format!("{table}[{slot}]"))
    }

    pub fn is_query(&self) -> bool {
        self.roles.iter().any(|(role, _)| role == "Query")
    }
}

#[derive(Debug, Default)]
pub struct Api {
    /// In the order of their ids.
    pub functions: Vec<Function>,
    pub structs: BTreeMap<String, Vec<Field>>,
    pub names: BTreeMap<String, Vec<(String, i64)>>,
    /// The key in `names` of the statuses.
    pub statuses: String,
    /// The status of a call that has begun well, and goes on in the background.
    pub pending: Option<i64>,
}

impl Api {
    /// Whether a value holds anything that the encoder must go on from.
    pub fn leads_on(&self, shape: &Shape) -> bool {
        match shape {
            Shape::Pointer { .. } | Shape::Kernel(_) => true,
            Shape::Array(item, _) => self.leads_on(item),
            Shape::Struct(name) => self.structs[name]
                .iter()
                .any(|field| self.leads_on(&field.shape)),
            Shape::Choice {
                cases, otherwise, ..
            } => {
                let mut fields = cases
                    .iter()
                    .map(|(_, field)| field)
                    .chain(otherwise.as_deref());
                fields.any(|field| self.leads_on(&field.shape))
            }
            _ => false,
        }
    }
}
