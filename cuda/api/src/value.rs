//! A typed view of an argument, or of a part of one.

use crate::Call;
use crate::schema::{Count, Field, Shape, Sibling};
use trace_format::record::Spot;
use trace_format::varint::little_endian;

/// Which of a call's two records bytes come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Before,
    After,
}

/// The struct, or the arguments, in which a value's siblings lie.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub bytes: &'a [u8],
    pub spot: Spot,
    /// The value's index in its array, for siblings that are parallel arrays.
    pub index: usize,
}

/// Recorded bytes, and how to read them.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    /// The type of the value, or of each item if it is a list.
    pub shape: &'static Shape,
    /// Where it lies in the call's record.
    pub spot: Spot,
    /// From the value's first byte to the end of its piece.
    bytes: &'a [u8],
    list: bool,
    call: &'a Call<'a>,
    side: Side,
    scope: Scope<'a>,
}

impl<'a> Value<'a> {
    pub(crate) fn of_field(
        call: &'a Call<'a>,
        side: Side,
        scope: Scope<'a>,
        field: &'static Field,
    ) -> Self {
        let bytes = scope.bytes.get(field.offset..).unwrap_or_default();
        Self {
            shape: &field.shape,
            spot: scope.spot.after(field.offset),
            bytes,
            list: false,
            call,
            side,
            scope,
        }
    }

    /// Whether it is an array.
    pub fn is_list(&self) -> bool {
        self.list || matches!(self.shape, Shape::Array(..))
    }

    /// Its bytes. For text, the characters.
    pub fn bytes(&self) -> &'a [u8] {
        match self.shape {
            Shape::Text | Shape::Bytes(1) => self.bytes,
            _ if self.list => self.bytes,
            shape => self.bytes.get(..shape.size()).unwrap_or(self.bytes),
        }
    }

    /// The bits of a number, handle or address, if they were recorded.
    #[inline]
    pub fn number(&self) -> Option<u64> {
        self.bytes.get(..self.shape.size()).map(little_endian)
    }

    /// The items of an array. Anything else has none.
    pub fn items(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let (shape, count) = match self.shape {
            shape if self.list => (shape, usize::MAX),
            Shape::Array(item, count) => (*item, *count),
            shape => (shape, 0),
        };
        let (this, size) = (*self, shape.size().max(1));
        (0..count.min(self.bytes.len() / size)).map(move |index| Self {
            shape,
            spot: this.spot.after(index * size),
            bytes: &this.bytes[index * size..],
            list: false,
            scope: Scope {
                index,
                ..this.scope
            },
            ..this
        })
    }

    /// The fields of a struct, or the member that a union's tag selects, pointers not followed.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, Value<'a>)> + use<'a> {
        let this = *self;
        let fields = match self.shape {
            Shape::Struct(layout) if !self.list => layout.fields,
            _ => &[],
        };
        let scope = Scope {
            bytes: self.bytes,
            spot: self.spot,
            index: 0,
        };
        let of_struct = fields.iter().filter_map(move |field| {
            let value = Self::of_field(this.call, this.side, scope, field);
            if field.name.is_empty() {
                value.selected()
            } else {
                Some((field.name, value))
            }
        });
        of_struct
            .chain(self.selected())
            .filter(|(_, value)| !matches!(value.shape, Shape::Nothing))
    }

    /// A field, or what it points to.
    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        self.fields()
            .find(|(known, _)| *known == name)?
            .1
            .resolved()
    }

    /// The name and value of the case that a tag selects.
    pub fn selected(&self) -> Option<(&'static str, Value<'a>)> {
        let (Shape::Choice(choice), false) = (self.shape, self.list) else {
            return None;
        };
        let case = choice.case(self.sibling(&choice.tag)?)?;
        Some((
            case.name,
            Self {
                shape: &case.shape,
                ..*self
            },
        ))
    }

    /// The value itself, or what it points to if that was recorded.
    pub fn resolved(&self) -> Option<Value<'a>> {
        self.followed(|| self.memory(self.spot))
    }

    /// Like [`Self::resolved`], as it was before the call.
    pub fn input(&self) -> Option<Value<'a>> {
        self.followed(|| Some((Side::Before, self.call.memory(Side::Before, self.spot)?)))
    }

    /// How many items a pointer had room for before the call, if that is known.
    pub fn capacity(&self) -> Option<u64> {
        let Shape::Pointer(pointer) = self.shape else {
            return None;
        };
        match &pointer.count {
            Count::One => Some(1),
            Count::Fixed(count) => Some(*count),
            Count::By {
                sibling,
                minus,
                divisor,
            } => {
                let before = |spot| Some(self.call.memory(Side::Before, spot)?.0);
                let count = self
                    .sibling_in(sibling, before)
                    .or_else(|| self.sibling(sibling))?;
                Some(count.saturating_sub(*minus) / divisor)
            }
            Count::JitLog { .. } => None,
        }
    }

    #[inline]
    fn followed(
        &self,
        find: impl FnOnce() -> Option<(Side, (&'a [u8], Spot))>,
    ) -> Option<Value<'a>> {
        match self.shape {
            Shape::Pointer(pointer) if !self.list => {
                let (side, (bytes, spot)) = find()?;
                let list = !matches!(pointer.count, Count::One)
                    && !matches!(pointer.item, Shape::Text | Shape::Bytes(1));
                Some(Self {
                    shape: &pointer.item,
                    spot,
                    bytes,
                    list,
                    side,
                    ..*self
                })
            }
            _ => Some(*self),
        }
    }

    /// Both records share the arguments, and there the later one wins. Pieces are their own.
    fn memory(&self, spot: Spot) -> Option<(Side, (&'a [u8], Spot))> {
        let sides = if spot.parent == 0 {
            &[Side::After, Side::Before][..]
        } else {
            &[self.side]
        };
        sides
            .iter()
            .find_map(|&side| Some((side, self.call.memory(side, spot)?)))
    }

    fn sibling(&self, sibling: &Sibling) -> Option<u64> {
        self.sibling_in(sibling, |spot| Some(self.memory(spot)?.1.0))
    }

    fn sibling_in(
        &self,
        sibling: &Sibling,
        memory: impl Fn(Spot) -> Option<&'a [u8]>,
    ) -> Option<u64> {
        let size = usize::from(sibling.size);
        let bytes = match sibling.indirect {
            true => {
                memory(self.scope.spot.after(sibling.offset))?.get(self.scope.index * size..)?
            }
            false => self.scope.bytes.get(sibling.offset..)?,
        };
        bytes.get(..size).map(little_endian)
    }
}
