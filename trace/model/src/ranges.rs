//! Follows the NVTX ranges that each thread is in.

use crate::Event;
use foldhash::HashMap;
use std::sync::Arc;
use trace_format::note::Note;
use trace_format::nvtx::{self, NAME_BYTES, OPEN_RANGES};

/// Stands for a name that the trace lacks, as a redacted one does.
const UNKNOWN: &str = "(unknown)";

/// An NVTX range or mark.
#[derive(Clone, Debug)]
pub struct Range {
    /// It rises with the time at which the range began. A mark has 0.
    pub id: u64,
    /// Not escaped.
    pub name: Arc<str>,
    /// Its domain's name, which is empty for the default domain. Not escaped.
    pub domain: Arc<str>,
    /// Whether it nests with the thread's others of its domain. If not, any thread may end it.
    pub is_pushed: bool,
}

/// What a note did.
#[derive(Clone, Debug)]
pub enum RangeChange {
    /// A range began on the note's thread.
    Began(Range),
    /// The range with this id ended.
    Ended(u64),
    /// The thread made a mark.
    Marked(Range),
}

#[derive(Default)]
struct OfThread {
    /// In the order of their ids.
    open: Vec<Range>,
    /// The names for its next range or mark.
    text: Vec<u8>,
}

/// The open ranges of a process. A range encloses the calls of the thread that began it.
#[derive(Default)]
pub struct Ranges {
    /// By thread number. A thread that is in no range has no entry.
    threads: HashMap<u32, OfThread>,
    /// By id, the thread of each range that another may end.
    owners: HashMap<u64, u32>,
    /// What the last note did to them.
    pub last_change: Option<RangeChange>,
    /// Rises whenever a range begins or ends.
    pub changes: u64,
}

impl Ranges {
    /// Those that enclose a call, outermost first.
    #[inline]
    pub fn of(&self, event: &Event) -> &[Range] {
        self.of_thread(event.raw.thread)
    }

    /// Those that the thread with this number is in, outermost first.
    #[inline]
    pub fn of_thread(&self, thread: u32) -> &[Range] {
        self.threads.get(&thread).map_or(&[], |one| &one.open)
    }

    #[inline]
    pub(crate) fn note(&mut self, note: &Note) {
        self.last_change = match note.kind {
            nvtx::TEXT => return self.add_text(note),
            nvtx::BEGIN => self.begin(note),
            nvtx::END => self.end(note.thread, note.words[0]),
            nvtx::MARK => Some(RangeChange::Marked(self.read(note))),
            // Most notes come here, and dropping the last change is a call even if there is none.
            _ if self.last_change.is_none() => return,
            _ => None,
        };
    }

    fn add_text(&mut self, note: &Note) {
        self.last_change = None;
        let text = &mut self.threads.entry(note.thread).or_default().text;
        let [offset, parts @ ..] = note.words;
        if offset == 0 {
            text.clear();
        }
        if offset == text.len() as u64 && text.len() < 2 * NAME_BYTES {
            text.extend(parts.into_iter().flat_map(u64::to_le_bytes));
        }
    }

    fn read(&mut self, note: &Note) -> Range {
        let [id, flags, domain_bytes, name_bytes, ..] = note.words;
        let text = self
            .threads
            .get_mut(&note.thread)
            .map(|one| std::mem::take(&mut one.text));
        let text = text.unwrap_or_default();
        let part = |start: u64, bytes: u64| -> Arc<str> {
            match text.get(start as usize..start.saturating_add(bytes) as usize) {
                Some(part) => String::from_utf8_lossy(part).into(),
                None => UNKNOWN.into(),
            }
        };
        Range {
            id,
            name: part(domain_bytes, name_bytes),
            domain: part(0, domain_bytes),
            is_pushed: flags & nvtx::PUSHED != 0,
        }
    }

    /// A range that is open already is only being repeated.
    fn begin(&mut self, note: &Note) -> Option<RangeChange> {
        let range = self.read(note);
        let open = &mut self.threads.entry(note.thread).or_default().open;
        let place = match open.binary_search_by_key(&range.id, |one| one.id) {
            // Its name may have lain in a block that was dropped.
            Ok(place) => {
                open[place] = range;
                return None;
            }
            Err(place) => place,
        };
        (open.len() < 2 * OPEN_RANGES).then_some(())?;
        open.insert(place, range.clone());
        if !range.is_pushed {
            self.owners.insert(range.id, note.thread);
        }
        self.changes += 1;
        Some(RangeChange::Began(range))
    }

    fn end(&mut self, thread: u32, id: u64) -> Option<RangeChange> {
        let thread = self.owners.remove(&id).unwrap_or(thread);
        let of_thread = self.threads.get_mut(&thread)?;
        let place = of_thread
            .open
            .binary_search_by_key(&id, |one| one.id)
            .ok()?;
        of_thread.open.remove(place);
        if of_thread.open.is_empty() && of_thread.text.is_empty() {
            self.threads.remove(&thread);
        }
        self.changes += 1;
        Some(RangeChange::Ended(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_notes_leave_each_threads_ranges_bounded_and_in_order() {
        let (mut random, mut ranges) = (fastrand::Rng::with_seed(7), Ranges::default());
        for _ in 0..50_000 {
            let kinds = [nvtx::BEGIN, nvtx::BEGIN, nvtx::END, nvtx::MARK, nvtx::TEXT];
            let note = Note {
                process: 0,
                thread: random.u32(..3),
                tid: 0,
                call: 0,
                index: 0,
                at_ns: 0,
                kind: kinds[random.usize(..kinds.len())],
                words: std::array::from_fn(|_| {
                    random.u64(..) >> [0, 32, 54, 54, 60][random.usize(..5)]
                }),
            };
            ranges.note(&note);
            let open = ranges.of_thread(note.thread);
            assert!(open.len() <= 2 * OPEN_RANGES && open.is_sorted_by(|a, b| a.id < b.id));
        }
        assert!(ranges.changes > 1000 && ranges.owners.len() <= 3 * 2 * OPEN_RANGES);
    }
}
