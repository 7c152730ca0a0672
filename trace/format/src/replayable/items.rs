//! The items of a call's attachment. A replay acts on them in their order.

use super::{Digest, Rows};
use crate::varint;

/// Where the bytes of an input are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data<'a> {
    /// In the item.
    Inline(&'a [u8]),
    /// In the chunks from this number on.
    Chunks(u64),
}

/// Why something that a replay needs was not saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Gap {
    #[error("there was no room for its data; --replay-budget and --max-size give more")]
    Room,
    #[error("its memory could not be read")]
    Unreadable,
    #[error("the GPU did not come to rest when the window opened, so its memory was not saved")]
    Busy,
    #[error("CUDA arrays were live when the window opened, and their contents are not saved")]
    Arrays,
    #[error("it waits for a value that the host writes")]
    HostSignal,
}

const GAPS: [Gap; 5] = [
    Gap::Room,
    Gap::Unreadable,
    Gap::Busy,
    Gap::Arrays,
    Gap::HostSignal,
];

/// One thing that happened around a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// The host's memory held these bytes.
    Input(Rows, Data<'a>),
    /// The device's memory held these bytes when a window opened.
    State(Rows, Data<'a>),
    /// All of that memory has been given.
    Opened,
    /// The call was made here.
    Call,
    /// The call's work uses host memory and may still be running. This number stands for it.
    Ticket(u64),
    /// The work with this ticket had ended.
    Done(u64),
    /// What the work with this ticket left in host memory. 0 is the call itself.
    Output(u64, Rows, Digest),
    /// A replay cannot get past this call.
    Gap(Gap),
}

fn put(out: &mut Vec<u8>, numbers: &[u64]) {
    for &number in numbers {
        let mut room = [0; varint::MAX_BYTES];
        let length = varint::write(&mut room, number);
        out.extend_from_slice(&room[..length]);
    }
}

fn put_rows(out: &mut Vec<u8>, rows: Rows) {
    put(
        out,
        &[
            rows.address,
            rows.width,
            rows.height,
            rows.depth,
            rows.pitch,
            rows.slice_pitch,
        ],
    );
}

fn take_rows(bytes: &mut &[u8]) -> Option<Rows> {
    let mut next = || varint::take(bytes);
    Some(Rows {
        address: next()?,
        width: next()?,
        height: next()?,
        depth: next()?,
        pitch: next()?,
        slice_pitch: next()?,
    })
}

impl<'a> Item<'a> {
    /// Appends it to an attachment.
    pub fn write(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Input(rows, data) | Self::State(rows, data) => {
                put(out, &[u64::from(matches!(self, Self::State(..)))]);
                put_rows(out, rows);
                match data {
                    Data::Inline(bytes) => {
                        put(out, &[0]);
                        out.extend_from_slice(bytes);
                    }
                    Data::Chunks(first) => put(out, &[first + 1]),
                }
            }
            Self::Opened => put(out, &[2]),
            Self::Call => put(out, &[3]),
            Self::Ticket(ticket) => put(out, &[4, ticket]),
            Self::Done(ticket) => put(out, &[5, ticket]),
            Self::Output(ticket, rows, digest) => {
                put(out, &[6, ticket]);
                put_rows(out, rows);
                out.extend_from_slice(&digest);
            }
            Self::Gap(gap) => put(out, &[7, gap as u64]),
        }
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(match varint::take(bytes)? {
            kind @ (0 | 1) => {
                let rows = take_rows(bytes)?;
                let data = match varint::take(bytes)? {
                    0 => Data::Inline(bytes.split_off(..usize::try_from(rows.bytes()).ok()?)?),
                    first => Data::Chunks(first - 1),
                };
                [Self::Input(rows, data), Self::State(rows, data)][kind as usize]
            }
            2 => Self::Opened,
            3 => Self::Call,
            4 => Self::Ticket(varint::take(bytes)?),
            5 => Self::Done(varint::take(bytes)?),
            6 => Self::Output(
                varint::take(bytes)?,
                take_rows(bytes)?,
                bytes.split_off(..size_of::<Digest>())?.try_into().ok()?,
            ),
            7 => Self::Gap(*GAPS.get(varint::take(bytes)? as usize)?),
            _ => return None,
        })
    }
}

/// The items before a call and those after it, unless the attachment is damaged.
pub fn items(mut attachment: &[u8]) -> Option<[Vec<Item<'_>>; 2]> {
    let (mut sides, mut side) = ([Vec::new(), Vec::new()], 0);
    while !attachment.is_empty() {
        match Item::take(&mut attachment)? {
            Item::Call => side = 1,
            item => sides[side].push(item),
        }
    }
    Some(sides)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_as_written_and_damage_never_panics() {
        let rows = Rows::linear(1 << 40..(1 << 40) + 3);
        let before = vec![
            Item::Done(7),
            Item::Input(rows, Data::Inline(b"abc")),
            Item::State(rows, Data::Chunks(0)),
            Item::Opened,
        ];
        let mut after = vec![Item::Ticket(8), Item::Output(7, rows, [9; 16])];
        after.extend(GAPS.map(Item::Gap));
        let mut bytes = Vec::new();
        (before.iter().chain([&Item::Call]).chain(&after)).for_each(|item| item.write(&mut bytes));
        assert_eq!(items(&bytes), Some([before, after]));
        let mut random = fastrand::Rng::with_seed(21);
        let refused = (0..20_000).filter(|_| {
            let mut damaged = bytes[..random.usize(1..bytes.len())].to_vec();
            let at = random.usize(..damaged.len());
            damaged[at] = random.u8(..);
            items(&damaged).is_none()
        });
        assert!(refused.count() > 10_000);
    }
}
