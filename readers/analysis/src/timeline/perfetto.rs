//! Writes the few messages of Perfetto's trace format that a timeline needs.
//!
//! The numbers are those of the fields in Perfetto's `perfetto_trace.proto`.

use foldhash::HashMap;
use std::io::{self, Write};

/// A protocol buffer that is being built.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn number(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint(field << 3).varint(value)
    }

    fn fixed(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint(field << 3 | 1).0.extend(value.to_le_bytes());
        self
    }

    fn text(&mut self, field: u64, text: &str) -> &mut Self {
        self.varint(field << 3 | 2).varint(text.len() as u64);
        self.0.extend(text.bytes());
        self
    }

    fn nested(&mut self, field: u64, build: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.varint(field << 3 | 2).0.len();
        build(self);
        let length = self.0.len() - start;
        let prefix = self.varint(length as u64).0.len() - start - length;
        self.0[start..].rotate_right(prefix);
        self
    }
}

/// A row of the timeline.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Track(pub u64);

/// One end of an arrow, by its id.
#[derive(Clone, Copy)]
pub enum Arrow {
    From(u64),
    To(u64),
}

/// A named piece of a track.
pub struct Slice<'a> {
    pub track: Track,
    pub name: &'a str,
    pub start_ns: u64,
    pub extent: Extent,
    pub arrow: Option<Arrow>,
    pub details: &'a [(&'a str, &'a str)],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Instant,
    Until(u64),
    Unfinished,
}

const BEGIN: u64 = 1;
const END: u64 = 2;
const INSTANT: u64 = 3;
const COUNTER: u64 = 4;

/// Keeps the first error of its output, and gives it at the end.
pub struct Writer<W> {
    out: W,
    result: io::Result<()>,
    packet: Message,
    tracks: u64,
    /// Each name is written once, and then goes by a number.
    names: HashMap<String, u64>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        const INCREMENTAL_STATE_CLEARED: u64 = 1;
        let mut writer = Self {
            out,
            result: Ok(()),
            packet: Message::default(),
            tracks: 0,
            names: HashMap::default(),
        };
        writer.packet(|packet| _ = packet.number(13, INCREMENTAL_STATE_CLEARED));
        writer
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.result.and_then(|()| self.out.flush())
    }

    fn packet(&mut self, build: impl FnOnce(&mut Message)) {
        const SEQUENCE: u64 = 1;
        if self.result.is_ok() {
            self.packet.0.clear();
            self.packet
                .nested(1, |packet| build(packet.number(10, SEQUENCE)));
            self.result = self.out.write_all(&self.packet.0);
        }
    }

    fn track(&mut self, describe: impl FnOnce(&mut Message)) -> Track {
        self.tracks += 1;
        let uuid = self.tracks;
        self.packet(|packet| _ = packet.nested(60, |track| describe(track.number(1, uuid))));
        Track(uuid)
    }

    pub fn process(&mut self, pid: u32, name: &str) -> Track {
        self.track(|track| {
            _ = track.nested(3, |process| _ = process.number(1, pid.into()).text(6, name))
        })
    }

    pub fn thread(&mut self, pid: u32, tid: u32) -> Track {
        self.track(|track| {
            _ = track.nested(4, |thread| {
                _ = thread.number(1, pid.into()).number(2, tid.into())
            })
        })
    }

    pub fn child(&mut self, parent: Track, name: &str) -> Track {
        self.track(|track| _ = track.number(5, parent.0).text(2, name))
    }

    pub fn byte_counter(&mut self, parent: Track, name: &str) -> Track {
        const SIZE_BYTES: u64 = 3;
        self.track(|track| {
            track.number(5, parent.0).text(2, name);
            track.nested(8, |counter| _ = counter.number(3, SIZE_BYTES));
        })
    }

    fn event(&mut self, track: Track, kind: u64, at_ns: u64, build: impl FnOnce(&mut Message)) {
        const NEEDS_INCREMENTAL_STATE: u64 = 2;
        self.packet(|packet| {
            packet.number(8, at_ns).number(13, NEEDS_INCREMENTAL_STATE);
            packet.nested(11, |event| build(event.number(9, kind).number(11, track.0)));
        });
    }

    pub fn count(&mut self, track: Track, at_ns: u64, value: u64) {
        self.event(track, COUNTER, at_ns, |event| _ = event.number(30, value));
    }

    fn name_id(&mut self, name: &str) -> u64 {
        if let Some(&id) = self.names.get(name) {
            return id;
        }
        let id = self.names.len() as u64 + 1;
        self.names.insert(name.to_owned(), id);
        self.packet(|packet| {
            packet.nested(12, |interned| {
                _ = interned.nested(2, |entry| _ = entry.number(1, id).text(2, name))
            });
        });
        id
    }

    pub fn slice(&mut self, slice: &Slice) {
        let name = self.name_id(slice.name);
        let kind = if slice.extent == Extent::Instant {
            INSTANT
        } else {
            BEGIN
        };
        self.event(slice.track, kind, slice.start_ns, |event| {
            event.number(10, name);
            match slice.arrow {
                Some(Arrow::From(id)) => _ = event.fixed(47, id),
                Some(Arrow::To(id)) => _ = event.fixed(48, id),
                None => {}
            }
            for (key, value) in slice.details {
                event.nested(4, |annotation| _ = annotation.text(10, key).text(6, value));
            }
        });
        if let Extent::Until(end_ns) = slice.extent {
            self.event(slice.track, END, end_ns, |_| {});
        }
    }
}
