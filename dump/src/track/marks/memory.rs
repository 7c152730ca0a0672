//! Gives out the words that the GPU writes marks into, and copies them to `marks.bin`.
//!
//! The GPU cannot write to the file itself: Linux does not let a device keep the pages of a file
//! on disk. So a thread of ours copies the words, and a call that reports a fault does so at once.

use crate::os::helpers::{self, Background};
use crate::os::{self, clock, lock};
use crate::store::calls_file::Member;
use crate::store::marks_file::{self, PAGE_ENTRIES};
use crate::store::{Store, folder::Folder, settings::Settings};
use crate::track::driver::{self, Real};
use crate::track::marks::pinned::Pinned;
use cuda_api::{Status, id};
use cuda_driver::{DriverApi, output};
use cuda_types::CUresult;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;
use trace_format::block::Anchor;
use trace_format::marks::{self, AFTER_FAULT, FIRST_WORD, START_ENTRY, STATE_ENTRY, TIME_UNIT_NS};
use trace_options::value::MarkChoice;

const PERIOD: Duration = Duration::from_millis(20);
const CONTEXT_WORDS: usize = 64 << 10;
/// A context's memory is never given back, so later contexts go without.
const CONTEXTS: usize = 256;

/// Words that lie side by side.
#[derive(Clone, Copy)]
pub struct Words {
    /// The entry of the first in the file.
    pub first: u32,
    pub host: &'static [AtomicU32],
    pub device: u64,
}

/// The word of one stream.
#[derive(Clone, Copy)]
pub struct StreamWord {
    /// The place of the context in which it can be written.
    context: usize,
    pub entry: u32,
    host: &'static AtomicU32,
    pub device: u64,
    /// The value of the last mark that was placed.
    pub placed: u32,
}

impl StreamWord {
    /// How far the stream is behind that mark.
    pub fn lag(&self) -> u32 {
        self.placed.wrapping_sub(self.host.load(Ordering::Acquire))
    }

    /// False once its context has ended, or has been reset.
    pub fn can_be_written(&self) -> bool {
        Pinned::is_registered(self.device)
    }
}

/// A page of the file, and the words that it holds.
struct Page {
    entries: &'static [AtomicU64],
    words: Pinned,
    used: usize,
}

struct Context {
    /// The device address of its memory.
    start: u64,
    /// What no page has yet.
    spare: Pinned,
    last_page: Option<usize>,
    /// Words that streams have given up.
    retired: Vec<StreamWord>,
}

#[derive(Default)]
struct Tables {
    contexts: Vec<Context>,
    /// The place of the context that has each id now. None if the driver refused it the memory.
    places: BTreeMap<u64, Option<usize>>,
    pages: Vec<Page>,
    start: Anchor,
    flags: u32,
    /// Whether our thread is running.
    is_copied: bool,
}

pub struct MarkMemory {
    /// None if there are to be no marks.
    folder: Option<&'static Folder>,
    tables: Mutex<Tables>,
}

impl MarkMemory {
    pub fn new(settings: &Settings, store: &'static Store) -> Self {
        let options = &settings.options;
        // Marks would count towards the times of launches, and their memory as a leak.
        let would_mislead = options.gpu_time || trace_options::environment::is_under_sanitizer();
        let is_wanted = (options.marks).map_or(!would_mislead, |choice| choice == MarkChoice::All);
        let needed = [
            id::cuStreamWriteValue32_v2,
            id::cuStreamGetId,
            id::cuCtxGetId,
        ];
        let is_possible = needed.into_iter().all(|id| driver::real(id) != 0);
        Self {
            folder: store.folder.as_ref().filter(|_| is_wanted && is_possible),
            tables: Mutex::default(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.folder.is_some()
    }

    /// The place of the current context. A primary context keeps its id over a reset, but not its memory.
    fn context(&self) -> Option<usize> {
        self.folder.filter(|_| os::pages::is_plenty_left())?;
        let handle = Some(driver::current_context()).filter(|handle| *handle != 0)?;
        // SAFETY: the driver has just given the handle, and the only pointer is the output.
        let id = output(|id| unsafe { Real.cuCtxGetId(handle as _, id) }).ok()?;
        let tables = lock(&self.tables);
        let known = match tables.places.get(&id) {
            Some(place) => Some((*place)?).map(|place| (place, tables.contexts[place].start)),
            None => None,
        };
        let has_room = tables.contexts.len().max(tables.places.len()) < CONTEXTS;
        drop(tables);
        if let Some((place, _)) = known.filter(|(_, start)| Pinned::is_registered(*start)) {
            return Some(place);
        }
        let memory = has_room.then(|| Pinned::new(CONTEXT_WORDS))?;
        let mut tables = lock(&self.tables);
        let place = memory.map(|_| tables.contexts.len());
        tables.contexts.extend(memory.map(|spare| Context {
            start: spare.device,
            spare,
            last_page: None,
            retired: Vec::new(),
        }));
        tables.places.insert(id, place);
        place
    }

    /// Zeroed words that the current context can write, and that are never given out again.
    pub fn words(&'static self, count: usize) -> Option<Words> {
        os::on_own_stack(|| self.words_in(self.context()?, count))
    }

    fn words_in(&'static self, context: usize, count: usize) -> Option<Words> {
        (count <= PAGE_ENTRIES - FIRST_WORD).then_some(())?;
        let tables = &mut *lock(&self.tables);
        let (context, pages) = (&mut tables.contexts[context], &mut tables.pages);
        let has_room = |page: &usize| pages[*page].used + count <= PAGE_ENTRIES;
        let number = context.last_page.filter(has_room).unwrap_or(pages.len());
        if number == pages.len() {
            (number < marks::ENTRIES / PAGE_ENTRIES).then_some(())?;
            pages.push(Page {
                words: context.spare.take(PAGE_ENTRIES)?,
                entries: marks_file::add_page(self.folder?, number).ok()?,
                used: if number == 0 { FIRST_WORD } else { 0 },
            });
            context.last_page = Some(number);
            if number == 0 {
                tables.start = clock::anchor();
                pages[0].entries[START_ENTRY].store(tables.start.wall_ns, Ordering::Release);
                // Without the thread, the file says how old its values are.
                tables.is_copied = helpers::spawn(self);
            }
        }
        let page = &mut pages[number];
        let (first, mut rest) = (page.used, page.words);
        page.used += count;
        rest.take(first)?;
        let Pinned { host, device } = rest.take(count)?;
        Some(Words {
            first: (number * PAGE_ENTRIES + first) as u32,
            host,
            device,
        })
    }

    /// A word for a stream of the current context. An old one is reused only when its last mark has
    /// been reached, and its values go on rising. So they stay true of the old stream.
    pub fn stream_word(&'static self) -> Option<StreamWord> {
        let context = self.context()?;
        let reuse = || {
            let mut tables = lock(&self.tables);
            let retired = &mut tables.contexts[context].retired;
            let place = retired.iter().rposition(|word| word.lag() == 0)?;
            Some(retired.swap_remove(place))
        };
        reuse().or_else(|| {
            let Words {
                first,
                host,
                device,
            } = self.words_in(context, 1)?;
            Some(StreamWord {
                context,
                entry: first,
                host: &host[0],
                device,
                placed: 0,
            })
        })
    }

    pub fn retire(&self, word: StreamWord) {
        lock(&self.tables).contexts[word.context].retired.push(word);
    }

    /// Takes the status of a call that failed, before that is recorded.
    #[inline]
    pub fn notice_failure(&self, status: u32) {
        let status = Status(status);
        let is_fault = trace_model::is_fault(status);
        if is_fault || status.is(CUresult::CUDA_ERROR_UNKNOWN) {
            self.copy(if is_fault { AFTER_FAULT } else { 0 });
        }
    }

    #[cold]
    fn copy(&self, flags: u32) -> Option<()> {
        let tables = &mut *lock(&self.tables);
        let header = tables.pages.first()?.entries;
        let elapsed = (clock::now_ns() as u64).saturating_sub(tables.start.monotonic_ns);
        let now = (elapsed / TIME_UNIT_NS) as u32;
        let words = tables.pages.iter().enumerate().flat_map(|(number, page)| {
            let pairs = page.words.host.iter().zip(page.entries).take(page.used);
            (number * PAGE_ENTRIES..).zip(pairs)
        });
        let copied = words.skip(FIRST_WORD).map(|(index, (word, entry))| {
            let value = word.load(Ordering::Acquire);
            if entry.load(Ordering::Relaxed) as u32 != value {
                entry.store(marks::entry(value, now), Ordering::Release);
            }
            (index, value)
        });
        tables.flags |= flags;
        let state = marks::state(tables.flags, copied);
        header[STATE_ENTRY].store(marks::entry(state, now), Ordering::Release);
        Some(())
    }

    /// Starts the thread that copies, if there are words and it has ended.
    pub fn keep_copying(&'static self) {
        let tables = &mut *lock(&self.tables);
        tables.is_copied = tables.is_copied || (!tables.pages.is_empty() && helpers::spawn(self));
    }
}

/// It ends with the last recorded thread, or it would keep the process alive.
impl Background for MarkMemory {
    fn run(&self) {
        loop {
            clock::sleep(PERIOD);
            self.copy(0);
            let tables = &mut *lock(&self.tables);
            if !Member::are_any() {
                return tables.is_copied = false;
            }
        }
    }
}
