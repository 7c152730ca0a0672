//! Writes tracks, slices and counters in Perfetto's trace format, a packet at a time.

mod messages;

use foldhash::HashMap;
use messages::*;
use prost::Message;
use std::io::{self, Write};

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

const BEGIN: u32 = 1;
const END: u32 = 2;
const INSTANT: u32 = 3;
const COUNTER: u32 = 4;

/// Keeps the first error of its output, and gives it at the end.
pub struct Writer<W> {
    out: W,
    result: io::Result<()>,
    encoded: Vec<u8>,
    tracks: u64,
    /// Each name is written once, and then goes by a number.
    names: HashMap<String, u64>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        const INCREMENTAL_STATE_CLEARED: u32 = 1;
        let mut writer = Self {
            out,
            result: Ok(()),
            encoded: Vec::new(),
            tracks: 0,
            names: HashMap::default(),
        };
        writer.packet(|packet| packet.sequence_flags = Some(INCREMENTAL_STATE_CLEARED));
        writer
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.result.and_then(|()| self.out.flush())
    }

    fn packet(&mut self, fill: impl FnOnce(&mut TracePacket)) {
        if self.result.is_ok() {
            let mut trace = Trace::default();
            trace.packet.trusted_packet_sequence_id = 1;
            fill(&mut trace.packet);
            self.encoded.clear();
            trace.encode_raw(&mut self.encoded);
            self.result = self.out.write_all(&self.encoded);
        }
    }

    fn track(&mut self, describe: impl FnOnce(&mut TrackDescriptor)) -> Track {
        self.tracks += 1;
        let uuid = self.tracks;
        self.packet(|packet| {
            let track = packet.track_descriptor.get_or_insert_default();
            track.uuid = uuid;
            describe(track);
        });
        Track(uuid)
    }

    pub fn process(&mut self, pid: u32, name: &str) -> Track {
        self.track(|track| {
            let process = track.process.get_or_insert_default();
            (process.pid, process.process_name) = (pid, Some(name.into()));
        })
    }

    pub fn thread(&mut self, pid: u32, tid: u32, name: Option<String>) -> Track {
        self.track(|track| {
            let thread = track.thread.get_or_insert_default();
            (thread.pid, thread.tid, thread.thread_name) = (pid, Some(tid), name);
        })
    }

    pub fn child(&mut self, parent: Track, name: &str) -> Track {
        self.track(|track| (track.parent_uuid, track.name) = (Some(parent.0), Some(name.into())))
    }

    pub fn byte_counter(&mut self, parent: Track, name: &str) -> Track {
        const SIZE_BYTES: u32 = 3;
        self.track(|track| {
            (track.parent_uuid, track.name) = (Some(parent.0), Some(name.into()));
            track.counter = Some(CounterDescriptor { unit: SIZE_BYTES });
        })
    }

    fn event(&mut self, track: Track, kind: u32, at_ns: u64, fill: impl FnOnce(&mut TrackEvent)) {
        const NEEDS_INCREMENTAL_STATE: u32 = 2;
        self.packet(|packet| {
            packet.timestamp = Some(at_ns);
            packet.sequence_flags = Some(NEEDS_INCREMENTAL_STATE);
            let event = packet.track_event.get_or_insert_default();
            (event.r#type, event.track_uuid) = (kind, track.0);
            fill(event);
        });
    }

    pub fn count(&mut self, track: Track, at_ns: u64, value: u64) {
        self.event(track, COUNTER, at_ns, |event| {
            event.counter_value = Some(value)
        });
    }

    fn name_id(&mut self, name: &str) -> u64 {
        if let Some(&iid) = self.names.get(name) {
            return iid;
        }
        let (iid, name) = (self.names.len() as u64 + 1, name.to_owned());
        self.names.insert(name.clone(), iid);
        let event_names = EventName { iid, name };
        self.packet(|packet| packet.interned_data = Some(InternedData { event_names }));
        iid
    }

    pub fn slice(&mut self, slice: &Slice) {
        let name = self.name_id(slice.name);
        let kind = match slice.extent {
            Extent::Instant => INSTANT,
            _ => BEGIN,
        };
        self.event(slice.track, kind, slice.start_ns, |event| {
            event.name_iid = Some(name);
            match slice.arrow {
                Some(Arrow::From(id)) => event.flow_ids = Some(id),
                Some(Arrow::To(id)) => event.terminating_flow_ids = Some(id),
                None => {}
            }
            let details = slice.details.iter().map(|&(name, value)| DebugAnnotation {
                name: name.into(),
                string_value: value.into(),
            });
            event.debug_annotations = details.collect();
        });
        if let Extent::Until(end_ns) = slice.extent {
            self.end(slice.track, end_ns);
        }
    }

    /// Ends the innermost slice that is unfinished then.
    pub fn end(&mut self, track: Track, at_ns: u64) {
        self.event(track, END, at_ns, |_| {});
    }
}
