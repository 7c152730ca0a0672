//! Reads in one go the records of a call that went as most do: it succeeded, and has no outputs.

use crate::python::StackId;
use crate::record::{self, CALL, CALL_DELTA, NOTE, PYTHON};
use crate::varint;
use std::ops::Range;

/// Such a call. Only its Python stack and notes lie before its return, and all are in one block.
pub struct UsualCall {
    pub tag: u8,
    pub body: Range<usize>,
    pub python: StackId,
    /// In ticks.
    pub began: u64,
    pub ended: u64,
    /// Where reading goes on, and the ticks there: at its first note, or else after its return.
    pub next: (usize, u64),
}

#[inline(always)]
pub fn python_stack(mut body: &[u8]) -> StackId {
    StackId(varint::take(&mut body).unwrap_or(0) as u32)
}

/// A place in a block, and the time of the record before it.
#[derive(Clone, Copy)]
struct Place<'a> {
    rest: &'a [u8],
    ticks: u64,
}

impl<'a> Place<'a> {
    /// Moves past the next record if it has this tag, and gives its body.
    #[inline(always)]
    fn take(&mut self, tag: u8) -> Option<&'a [u8]> {
        let mut rest = self.rest.strip_prefix(&[tag])?;
        let (ticks, length) = record::take_head(&mut rest)?;
        let (body, rest) = rest.split_at_checked(length as usize)?;
        (self.rest, self.ticks) = (rest, self.ticks.saturating_add(ticks));
        Some(body)
    }

    #[inline(always)]
    fn take_success(&mut self) -> Option<()> {
        let (ticks, rest) = record::bare_success(self.rest)?;
        (self.rest, self.ticks) = (rest, self.ticks.saturating_add(ticks));
        Some(())
    }
}

impl UsualCall {
    /// The one that comes next at this place in a block, if one does.
    #[inline(always)]
    pub fn at(block: &[u8], at: usize, ticks: u64) -> Option<Self> {
        let rest = block.get(at..)?;
        let mut place = Place { rest, ticks };
        let offset = |place: Place| block.len() - place.rest.len();
        // The return of the last call, if that had notes.
        place.take_success();
        let tag @ (CALL | CALL_DELTA) = *place.rest.first()? else {
            return None;
        };
        let length = place.take(tag)?.len();
        let (body, began) = (offset(place) - length..offset(place), place.ticks);
        let python = place.take(PYTHON).map_or(StackId::NONE, python_stack);
        let mut next = place;
        if place.take_success().is_some() {
            next = place;
        } else {
            while place.take(NOTE).is_some() {}
            place.take_success()?;
        }
        Some(Self {
            tag,
            body,
            python,
            began,
            ended: place.ticks,
            next: (offset(next), next.ticks),
        })
    }
}
