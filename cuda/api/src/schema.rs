//! The types of the generated tables.
//!
//! A function's arguments are treated as a struct of 8-byte words, so the same rules serve for
//! parameters and fields.

use crate::Role;

/// A function of the Driver API, or the signature of a library's.
#[derive(Debug)]
pub struct Function {
    /// Its id in traces.
    pub id: u16,
    /// Its exported name, or `table[slot]` in a private table.
    pub name: &'static str,
    /// Its parameters.
    pub parameters: &'static [Field],
    /// A bit for each parameter that is followed before the call.
    pub inputs: u32,
    /// A bit for each parameter that is followed after success.
    pub outputs: u32,
    /// A bit for each parameter that is followed after failure too.
    pub failure_outputs: u32,
    /// What it does.
    pub roles: &'static [Role],
}

impl Function {
    /// Whether it has a role.
    #[inline]
    pub fn does(&self, role: Role) -> bool {
        // Inlined, this compares one byte for a role that has no operands.
        #[allow(clippy::manual_contains)]
        self.roles.iter().any(|own| *own == role)
    }
}

/// A parameter, a struct's field or a union's member.
#[derive(Debug)]
pub struct Field {
    /// Its name in the header. Empty for an unnamed union, or a case that is no member.
    pub name: &'static str,
    /// Where it lies.
    pub offset: usize,
    /// Whether it holds a pointer to follow or a kernel.
    pub leads_on: bool,
    /// How to read it.
    pub shape: Shape,
}

/// How to read a value. Sizes are in bytes.
#[derive(Debug)]
pub enum Shape {
    /// An unsigned integer.
    Unsigned(u8),
    /// A signed integer.
    Signed(u8),
    /// A `float` or a `double`.
    Float(u8),
    /// A host address that is not followed.
    Address,
    /// A `CUdeviceptr`.
    Device(u8),
    /// A handle of the named type.
    Handle(&'static str),
    /// An enum.
    Named(u8, &'static Names),
    /// Named bits.
    Flags(u8, &'static Names),
    /// A `CUuuid`.
    Uuid,
    /// The characters behind a pointer.
    Text,
    /// Opaque bytes.
    Bytes(usize),
    /// Padding.
    Nothing,
    /// An array inside a struct.
    Array(&'static Shape, usize),
    /// A struct.
    Struct(&'static Struct),
    /// A union, or another value whose type a tag gives.
    Choice(&'static Choice),
    /// A pointer that is followed.
    Pointer(&'static Pointer),
    /// The handle of a kernel, which is recorded with its parameter bytes.
    Kernel(&'static KernelUse),
}

impl Shape {
    /// The room that a value takes in an array.
    #[inline]
    pub fn size(&self) -> usize {
        match *self {
            Self::Unsigned(size) | Self::Signed(size) | Self::Device(size) => size.into(),
            Self::Named(size, _) | Self::Flags(size, _) | Self::Float(size) => size.into(),
            Self::Nothing => 0,
            Self::Text => 1,
            Self::Address | Self::Handle(_) | Self::Pointer(_) | Self::Kernel(_) => 8,
            Self::Uuid => 16,
            Self::Bytes(size) => size,
            Self::Array(item, count) => item.size() * count,
            Self::Struct(layout) => layout.size,
            Self::Choice(choice) => choice.size,
        }
    }
}

/// The names of an enum's values or of bits, sorted by value.
#[derive(Debug)]
pub struct Names(pub &'static [(i64, &'static str)]);

impl Names {
    /// The name of a value.
    #[inline]
    pub fn of(&self, value: i64) -> Option<&'static str> {
        let index = self
            .0
            .binary_search_by_key(&value, |(known, _)| *known)
            .ok()?;
        Some(self.0[index].1)
    }
}

/// A struct, without its padding.
#[derive(Debug)]
pub struct Struct {
    /// Its size.
    pub size: usize,
    /// Its fields.
    pub fields: &'static [Field],
}

/// Another parameter or field, which gives a tag or a length.
#[derive(Debug)]
pub struct Sibling {
    /// Where it lies in the enclosing struct.
    pub offset: usize,
    /// The size of the number.
    pub size: u8,
    /// Whether it points to the number, or to an array that runs parallel to the one being read.
    pub indirect: bool,
}

/// The cases of a tagged value.
#[derive(Debug)]
pub struct Choice {
    /// The size of the whole union.
    pub size: usize,
    /// The tag.
    pub tag: Sibling,
    /// What each value of the tag selects.
    pub cases: &'static [(i64, Field)],
    /// What any other value selects.
    pub otherwise: Option<Field>,
}

impl Choice {
    /// The case for a tag.
    pub fn case(&'static self, tag: u64) -> Option<&'static Field> {
        let known = self
            .cases
            .iter()
            .find(|(value, _)| *value as u32 == tag as u32);
        known.map(|(_, field)| field).or(self.otherwise.as_ref())
    }
}

/// When a pointer is followed, and to what.
#[derive(Debug)]
pub struct Pointer {
    /// Whether it is an input.
    pub before: bool,
    /// Whether it is an output.
    pub after: bool,
    /// Whether it stands for a struct that is passed by value.
    pub by_value: bool,
    /// How many items it leads to. For text, the most that it may.
    pub count: Count,
    /// Whether an item holds a pointer to follow or a kernel.
    pub leads_on: bool,
    /// What it leads to.
    pub item: Shape,
}

/// The length of an array.
#[derive(Debug)]
pub enum Count {
    /// No array, but one item.
    One,
    /// Always the same.
    Fixed(u64),
    /// `(sibling - minus) / divisor`.
    By {
        /// The number.
        sibling: Sibling,
        /// What to take from it.
        minus: u64,
        /// What to divide it by.
        divisor: u64,
    },
    /// The value of the JIT option that gives this log buffer's size.
    JitLog {
        /// The array of option names.
        options: Sibling,
    },
}

/// Where, beside a kernel's handle, its arguments are. With no `params`, `cuParamSet*` gave them.
#[derive(Debug)]
pub struct KernelUse {
    /// The offset of `kernelParams`.
    pub params: Option<usize>,
    /// The offset of `extra`.
    pub extra: Option<usize>,
    /// The offset of a handle that counts if the first is null.
    pub other_handle: Option<usize>,
}
