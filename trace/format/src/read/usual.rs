//! Reads in one go the records of a call that went as most do: it succeeded, and has no outputs.

use crate::python::StackId;
use crate::record::{self, CALL, CALL_DELTA, NOTE, PYTHON};
use crate::{delta, varint};
use std::ops::Range;

/// Such a call. Only its Python stack and notes lie before its return, and all are in one block.
pub struct UsualCall {
    is_delta: bool,
    body: Range<usize>,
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
        let is_delta = place.rest.first() == Some(&CALL_DELTA);
        let length = place.take(if is_delta { CALL_DELTA } else { CALL })?.len();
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
            is_delta,
            body,
            python,
            began,
            ended: place.ticks,
            next: (offset(next), next.ticks),
        })
    }

    /// Gives nothing if it is damaged.
    #[inline(always)]
    pub fn whole_body<'b>(&self, block: &'b [u8], room: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        if !self.is_delta {
            return block.get(self.body.clone());
        }
        match delta::split(block, self.body.clone())? {
            (base, []) => block.get(base),
            (base, changes) => delta::apply(block.get(base)?, changes, room).map(|()| &room[..]),
        }
    }
}
