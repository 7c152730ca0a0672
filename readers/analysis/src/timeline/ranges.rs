//! Draws a process's NVTX ranges and marks.

use super::perfetto::{Extent, Slice, Track, Writer};
use cuda_api::text::escape;
use foldhash::HashMap;
use std::io::Write;
use std::sync::Arc;
use trace_model::{Range, RangeChange};

/// A thread's track, a domain, and whether the ranges nest.
type Family = (Track, Arc<str>, bool);

/// Slices on one track must nest. So each domain of a thread has a track for its pushed ranges,
/// and as many for the others as overlap.
#[derive(Default)]
pub struct RangeTracks {
    /// Those that can take another range.
    free: HashMap<Family, Vec<Track>>,
    /// By range.
    open: HashMap<u64, (Family, Track)>,
}

impl RangeTracks {
    /// `thread` is the track of the thread that made the change.
    pub fn add(
        &mut self,
        change: &RangeChange,
        thread: Track,
        at_ns: u64,
        writer: &mut Writer<impl Write>,
    ) {
        match change {
            RangeChange::Began(range) => {
                let family = (thread, range.domain.clone(), range.is_pushed);
                let track = self.draw(range, &family, (at_ns, Extent::Unfinished), writer);
                self.open.insert(range.id, (family, track));
            }
            RangeChange::Marked(mark) => {
                let family = (thread, mark.domain.clone(), true);
                self.draw(mark, &family, (at_ns, Extent::Instant), writer);
            }
            RangeChange::Ended(id) => {
                if let Some((family, track)) = self.open.remove(id) {
                    let (_, _, nests) = family;
                    writer.end(track, at_ns);
                    self.free
                        .entry(family)
                        .or_default()
                        .extend((!nests).then_some(track));
                }
            }
        }
    }

    fn draw(
        &mut self,
        range: &Range,
        family: &Family,
        (start_ns, extent): (u64, Extent),
        writer: &mut Writer<impl Write>,
    ) -> Track {
        let (thread, domain, nests) = family;
        let free = self.free.entry(family.clone()).or_default();
        let track = free.pop().unwrap_or_else(|| {
            writer.child(*thread, format!("NVTX {}", escape(domain)).trim_end())
        });
        free.extend(nests.then_some(track));
        writer.slice(&Slice {
            track,
            name: &escape(&range.name),
            start_ns,
            extent,
            arrow: None,
            details: &[],
        });
        track
    }
}
