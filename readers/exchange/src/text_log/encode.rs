//! Turns the text of arguments back into the bytes that the recorder would have stored.

use crate::text_log::dialect;
use crate::text_log::limits::CALL_BYTES;
use crate::text_log::line::{self, inside, integer};
use cuda_api::Function;
use cuda_api::schema::{Choice, Count, Field, Names, Pointer, Shape};
use trace_format::record::Spot;
use trace_format::varint::little_endian;

/// A call's arguments as bytes.
#[derive(Default)]
pub struct Encoded<'a> {
    /// The argument words.
    pub words: Vec<u8>,
    /// The memory behind pointers, before the call and after it.
    pub pieces: [Vec<(Spot, Vec<u8>)>; 2],
    /// Where each kernel's handle lies, and the handle. All are in the inputs.
    pub kernels: Vec<(Spot, u64)>,
    /// The arguments that could not be read, each with its text.
    pub unread: Vec<(&'static str, &'a str)>,
    succeeded: bool,
    is_of_a_library: bool,
    size: usize,
}

/// Where a value goes, and the struct that holds its siblings.
#[derive(Clone, Copy)]
struct Target {
    /// The record of the piece. The argument words belong to both.
    side: usize,
    spot: Spot,
    scope: Spot,
    index: usize,
}

impl<'a> Encoded<'a> {
    pub fn new(function: &'static Function, arguments: &'a str, succeeded: bool) -> Self {
        let mut this = Self {
            words: vec![0; 8 * function.parameters.len()],
            succeeded,
            is_of_a_library: cuda_api::library::place(function.id).is_some(),
            ..Self::default()
        };
        let given = line::fields(arguments).unwrap_or_default();
        let scope = Spot::default();
        // A private function's spare registers are no arguments.
        let is_spare = |field: &Field| field.name.starts_with('_');
        let is_whole =
            given.len() == function.parameters.len() || function.parameters.iter().any(is_spare);
        for (index, field) in tags_first(function.parameters) {
            // Parameters have been renamed between releases of the header, but never moved.
            let by_place = given.get(index).filter(|_| is_whole);
            let found = given.iter().find(|(name, _)| *name == field.name);
            let text = found.or(by_place).map_or("?", |(_, text)| *text);
            let target = Target {
                side: 0,
                spot: Spot::argument(index),
                scope,
                index: 0,
            };
            if this.value(&field.shape, text, target).is_none() && !is_spare(field) {
                this.unread.push((field.name, text));
            }
        }
        this
    }

    fn memory(&mut self, side: usize, spot: Spot) -> Option<&mut [u8]> {
        match spot.parent {
            0 => &mut self.words,
            parent => &mut self.pieces[side].get_mut(parent as usize - 1)?.1,
        }
        .get_mut(spot.offset as usize..)
    }

    fn put(&mut self, target: Target, bytes: &[u8]) -> Option<()> {
        let room = self.memory(target.side, target.spot)?;
        room.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(())
    }

    /// What the pointer or the word at a spot gives, as a number.
    fn number(&mut self, side: usize, spot: Spot, size: usize, item: Option<usize>) -> Option<u64> {
        let bytes = match item {
            None => self.memory(side, spot)?.get(..size)?,
            Some(index) => {
                let mut pieces = self.pieces.iter().flatten();
                let piece = &pieces.find(|(at, _)| *at == spot)?.1;
                piece.get(index * size..)?.get(..size)?
            }
        };
        Some(little_endian(bytes))
    }

    /// An argument, or what it points to.
    pub fn argument(&mut self, index: usize, followed: bool) -> Option<u64> {
        self.number(0, Spot::argument(index), 8, followed.then_some(0))
    }

    /// The `int` that an argument points to.
    pub fn integer_output(&mut self, index: usize) -> Option<u32> {
        Some(self.number(0, Spot::argument(index), 4, Some(0))? as u32)
    }

    /// The string that an argument points to.
    pub fn text(&self, index: usize) -> Option<String> {
        let mut pieces = self.pieces.iter().flatten();
        let (_, bytes) = pieces.find(|(at, _)| *at == Spot::argument(index))?;
        Some(String::from_utf8_lossy(bytes).into_owned())
    }

    fn case(&mut self, choice: &'static Choice, target: Target) -> Option<&'static Field> {
        let (tag, item) = (&choice.tag, choice.tag.indirect.then_some(target.index));
        let spot = target.scope.after(tag.offset);
        choice.case(self.number(target.side, spot, tag.size.into(), item)?)
    }

    fn value(&mut self, shape: &'static Shape, text: &str, target: Target) -> Option<()> {
        let bits = match shape {
            Shape::Nothing => return Some(()),
            Shape::Pointer(pointer) => return self.pointer(pointer, text, target),
            Shape::Uuid | Shape::Bytes(_) => {
                let bytes = dialect::bytes(text).filter(|bytes| bytes.len() == shape.size())?;
                return self.put(target, &bytes);
            }
            Shape::Array(item, count) => {
                let items = line::items(inside(text, '[', ']')?)?;
                return (items.len() == *count).then(|| self.list(item, &items, target))?;
            }
            Shape::Struct(layout) => return self.structure(layout.fields, text, target),
            Shape::Choice(choice) => {
                let Some(case) = self.case(choice, target) else {
                    return (text == "{}").then_some(());
                };
                let member = inside(text, '{', '}').and_then(line::fields);
                return match member.as_deref() {
                    Some([(name, text)]) if *name == case.name => {
                        self.value(&case.shape, text, target)
                    }
                    _ => self.value(&case.shape, text, target),
                };
            }
            Shape::Text => return None,
            Shape::Float(4) => text.parse::<f32>().ok()?.to_bits().into(),
            Shape::Float(_) => text.parse::<f64>().ok()?.to_bits(),
            Shape::Named(_, names) | Shape::Flags(_, names) => named(names, text)?,
            _ => integer(text)?,
        };
        if let (Shape::Kernel(usage), 0) = (shape, target.side) {
            let other = usage.other_handle.filter(|_| bits == 0);
            let other = other.and_then(|at| self.number(0, target.scope.after(at), 8, None));
            self.kernels.push((target.spot, other.unwrap_or(bits)));
        }
        self.put(target, bits.to_le_bytes().get(..shape.size())?)
    }

    fn list(&mut self, item: &'static Shape, texts: &[&str], target: Target) -> Option<()> {
        texts.iter().enumerate().try_for_each(|(index, text)| {
            let spot = target.spot.after(index * item.size());
            self.value(
                item,
                text,
                Target {
                    spot,
                    index,
                    ..target
                },
            )
        })
    }

    fn structure(&mut self, fields: &'static [Field], text: &str, target: Target) -> Option<()> {
        let given = match dialect::attribute(text) {
            Some((id, value)) => vec![("id", id), ("value", value)],
            None => line::fields(inside(text, '{', '}')?)?,
        };
        for (_, field) in tags_first(fields) {
            let target = Target {
                spot: target.spot.after(field.offset),
                scope: target.spot,
                index: 0,
                ..target
            };
            let field = match field.shape {
                Shape::Choice(choice) if field.name.is_empty() => match self.case(choice, target) {
                    Some(case) => case,
                    None => continue,
                },
                _ => field,
            };
            let found = given.iter().find(|(name, _)| *name == field.name);
            let read = self.value(&field.shape, found.map_or("?", |(_, text)| text), target);
            // A pointer that leads nowhere says by itself that its memory is unknown.
            if !matches!(field.shape, Shape::Pointer(_)) {
                read?;
            }
        }
        Some(())
    }

    fn pointer(&mut self, pointer: &'static Pointer, text: &str, target: Target) -> Option<()> {
        self.put(target, &u64::from(text != "NULL").to_le_bytes())?;
        // ZLUDA shows outputs after a failure too, and they hold whatever was there before.
        let is_unwritten = !pointer.before && !self.succeeded && !text.starts_with('"');
        if text == "NULL" || text == "?" || is_unwritten {
            return Some(());
        }
        // ZLUDA does not follow a library's `void *`.
        if self.is_of_a_library && pointer.before && text.starts_with("0x") {
            return self.put(target, &integer(text)?.to_le_bytes());
        }
        let side = match target.spot.parent {
            0 => usize::from(!pointer.before),
            _ => target.side,
        };
        let before = (self.pieces[side].len(), self.kernels.len());
        let read = self.pointee(pointer, text, target, side);
        if read.is_none() {
            self.pieces[side].truncate(before.0);
            self.kernels.truncate(before.1);
            // For an array of handles, such a number may be its first item.
            let is_list = !matches!(pointer.count, Count::One) && pointer.item.size() == 8;
            let address =
                integer(text).filter(|_| pointer.before && !is_list && text.starts_with("0x"))?;
            self.put(target, &address.to_le_bytes())?;
        }
        Some(())
    }

    /// The items of an array, if the log has them all.
    fn items<'t>(
        &mut self,
        pointer: &Pointer,
        text: &'t str,
        from: Target,
    ) -> Option<Vec<&'t str>> {
        let count = match &pointer.count {
            Count::By {
                sibling,
                minus,
                divisor,
            } if !sibling.indirect => {
                let spot = from.scope.after(sibling.offset);
                let number = self.number(from.side, spot, sibling.size.into(), None)?;
                Some(number.saturating_sub(*minus) / divisor)
            }
            _ => None,
        };
        let Some(list) = inside(text, '[', ']') else {
            // Of most arrays, ZLUDA writes the first item alone, even if there is none.
            return count
                .filter(|count| *count <= 1)
                .map(|count| vec![text; count as usize]);
        };
        let items = line::items(list)?;
        // It writes nothing for a launch attribute that it does not know.
        let lacks_some =
            matches!(pointer.item, Shape::Struct(_)) && count > Some(items.len() as u64);
        (!lacks_some).then_some(items)
    }

    fn pointee(
        &mut self,
        pointer: &'static Pointer,
        text: &str,
        from: Target,
        side: usize,
    ) -> Option<()> {
        let is_one = matches!(pointer.count, Count::One);
        let text = match pointer.item {
            Shape::Choice(_) => dialect::attribute(text).map_or(text, |(_, value)| value),
            _ => text,
        };
        let item_shape = match pointer.item {
            Shape::Choice(choice) if is_one => &self.case(choice, from)?.shape,
            ref item => item,
        };
        let item = item_shape.size();
        let (bytes, texts) = match item_shape {
            Shape::Text => (Some(line::string(text)?.into_bytes()), Vec::new()),
            Shape::Bytes(1) => (Some(dialect::bytes(text)?), Vec::new()),
            _ if is_one => (None, vec![text]),
            _ => (None, self.items(pointer, text, from)?),
        };
        self.size += bytes.as_ref().map_or(item * texts.len(), Vec::len) + size_of::<Spot>();
        if self.size > CALL_BYTES {
            return None;
        }
        let bytes = bytes.unwrap_or_else(|| vec![0; item * texts.len()]);
        self.pieces[side].push((from.spot, bytes));
        let spot = Spot {
            parent: self.pieces[side].len() as u32,
            offset: 0,
        };
        match is_one {
            true => texts.iter().try_for_each(|text| {
                self.value(&pointer.item, text, Target { side, spot, ..from })
            }),
            false => self.list(item_shape, &texts, Target { side, spot, ..from }),
        }
    }
}

/// Fields with their places, those that depend on a sibling last.
fn tags_first(fields: &'static [Field]) -> impl Iterator<Item = (usize, &'static Field)> {
    fn depends(shape: &Shape) -> bool {
        match shape {
            Shape::Choice(_) | Shape::Kernel(_) => true,
            Shape::Pointer(pointer) => {
                matches!(pointer.count, Count::By { .. }) || depends(&pointer.item)
            }
            _ => false,
        }
    }
    let some = move |late| {
        let all = fields.iter().enumerate();
        all.filter(move |(_, field)| depends(&field.shape) == late)
    };
    some(false).chain(some(true))
}

/// Names and numbers, joined by `|`.
fn named(names: &Names, text: &str) -> Option<u64> {
    text.split('|').map(str::trim).try_fold(0, |bits, word| {
        let find = |word: &str| names.0.iter().find(|(_, name)| *name == word);
        let known = || find(word).or_else(|| find(&dialect::renamed(word)));
        Some(bits | integer(word).or_else(|| Some(known()?.0 as u64))?)
    })
}
