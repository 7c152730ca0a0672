//! Compares stretches of saved buffers, a chunk at a time.

use super::words;
use crate::diff::comparison::{Field, excerpt};
use crate::diff::landmarks::Landmarks;
use foldhash::HashMap;
use std::cell::RefCell;
use std::path::Path;
use trace_format::buffers::limits::CHUNK_BYTES;
use trace_format::buffers::{Buffer, Chunks, Frame, ReadError};

/// With more answers than this, all are forgotten.
const ANSWERS: usize = 1 << 18;

/// A byte of a saved buffer, and all that follow it.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub buffer: &'a Buffer,
    pub offset: u64,
}

impl Start<'_> {
    pub fn left(&self) -> u64 {
        self.buffer.bytes.saturating_sub(self.offset)
    }

    pub fn plus(self, bytes: u64) -> Self {
        let offset = self.offset.saturating_add(bytes);
        Self { offset, ..self }
    }

    /// The chunk that holds it.
    fn frame(&self) -> Option<Frame> {
        let chunk = self.offset / CHUNK_BYTES as u64;
        self.buffer.chunks.get(chunk as usize).copied()
    }

    /// Equal chunks are stored once, so stretches of one run with the same name hold the same bytes.
    fn name(&self, bytes: u64) -> Name {
        let frames = [self.frame(), self.plus(bytes - 1).frame()];
        (frames, self.offset % CHUNK_BYTES as u64)
    }
}

/// The one or two chunks of a stretch, and its offset in the first.
type Name = ([Option<Frame>; 2], u64);

/// The bytes that differ.
#[derive(Default)]
pub struct Differing {
    pub count: u64,
    /// The offset of the first in the first run's buffer, and what both hold there.
    first: Option<(u64, [String; 2])>,
}

impl Differing {
    /// Takes in those of another stretch.
    pub fn add(&mut self, other: Self) {
        let count = self.count + other.count;
        self.unite(other);
        self.count = count;
    }

    /// Takes in some that may be the same bytes.
    pub fn unite(&mut self, other: Self) {
        self.count = self.count.max(other.count);
        self.first = self.first.take().into_iter().chain(other.first).min();
    }

    pub fn field(self, buffer: &Buffer) -> Option<Field> {
        let (at, values) = self.first?;
        let name = format!("{} of {} bytes, from byte {at}", self.count, buffer.bytes);
        Some(Field::new(name, values))
    }
}

/// Which bytes are compared. A word that is an address in both runs is usually passed over.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    All,
    /// Also those of addresses. No more is read once any differ.
    AnyOne,
    /// Those that one run changed since this earlier copy of its buffer.
    Changed {
        side: usize,
        since: &'a Buffer,
    },
}

/// All that the comparison of two stretches of at most a chunk depends on.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    names: [Name; 2],
    bytes: u64,
    /// A side, and its earlier chunk.
    since: Option<(usize, Option<Frame>)>,
    counts_addresses: bool,
}

/// How many bytes differ, where the first lies in the stretch, and what both runs hold there.
type Answer = Option<(u64, u64, [String; 2])>;

/// Most chunks are saved again and again, as weights are. Each pair of stretches is compared once.
pub struct Comparer<'a> {
    landmarks: &'a [Landmarks; 2],
    work: RefCell<Work>,
}

struct Work {
    readers: [Reader; 2],
    earlier: Vec<u8>,
    answers: HashMap<Question, Answer>,
}

struct Reader {
    chunks: Chunks,
    data: Vec<u8>,
}

fn read(chunks: &mut Chunks, from: Start, bytes: u64, out: &mut Vec<u8>) -> Result<(), ReadError> {
    out.clear();
    chunks.read(from.buffer, from.offset..from.offset + bytes, |piece| {
        out.extend_from_slice(piece);
        Ok(())
    })
}

impl<'a> Comparer<'a> {
    pub fn new(folders: [&Path; 2], landmarks: &'a [Landmarks; 2]) -> Self {
        let readers = folders.map(|folder| Reader {
            chunks: Chunks::of(folder),
            data: Vec::new(),
        });
        let work = RefCell::new(Work {
            readers,
            earlier: Vec::new(),
            answers: HashMap::default(),
        });
        Self { landmarks, work }
    }

    /// Compares up to `length` bytes from the two starts on. Call it inside [`crate::cores::share`].
    pub fn compare(
        &self,
        starts: [Start; 2],
        length: u64,
        wanted: Wanted,
    ) -> Result<Differing, ReadError> {
        let length = length.min(starts[0].left()).min(starts[1].left());
        let (mut found, mut done) = (Differing::default(), 0);
        let lead = match wanted {
            Wanted::Changed { side, .. } => side,
            _ => 0,
        };
        while done < length && !(matches!(wanted, Wanted::AnyOne) && found.count > 0) {
            let here = starts.map(|start| start.plus(done));
            let bytes =
                (CHUNK_BYTES as u64 - here[lead].offset % CHUNK_BYTES as u64).min(length - done);
            done += bytes;
            if let Some((count, at, values)) = self.answer(here, bytes, wanted)? {
                found.count += count;
                found.first.get_or_insert((here[0].offset + at, values));
            }
        }
        Ok(found)
    }

    fn answer(&self, here: [Start; 2], bytes: u64, wanted: Wanted) -> Result<Answer, ReadError> {
        let since = match wanted {
            Wanted::Changed {
                side,
                since: buffer,
            } => Some((
                side,
                Start {
                    buffer,
                    ..here[side]
                },
            )),
            _ => None,
        };
        if since.is_some_and(|(side, earlier)| earlier.frame() == here[side].frame()) {
            return Ok(None);
        }
        let question = Question {
            names: here.map(|start| start.name(bytes)),
            bytes,
            since: since.map(|(side, earlier)| (side, earlier.frame())),
            counts_addresses: matches!(wanted, Wanted::AnyOne),
        };
        let Work {
            readers,
            earlier,
            answers,
        } = &mut *self.work.borrow_mut();
        if let Some(answer) = answers.get(&question) {
            return Ok(answer.clone());
        }
        let [a, b] = readers.each_mut();
        let (of_a, of_b) = rayon::join(
            || read(&mut a.chunks, here[0], bytes, &mut a.data),
            || read(&mut b.chunks, here[1], bytes, &mut b.data),
        );
        of_a.and(of_b)?;
        let mut answer = None;
        if readers[0].data != readers[1].data {
            if let Some((side, start)) = since {
                read(&mut readers[side].chunks, start, bytes, earlier)?;
            }
            let data = readers.each_ref().map(|reader| &reader.data[..]);
            let earlier = since.map(|(side, _)| (side, &earlier[..]));
            let landmarks = Some(self.landmarks).filter(|_| !question.counts_addresses);
            answer =
                words::differing(data, here[0].offset, earlier, landmarks).map(|(count, at)| {
                    let at = at / 4 * 4;
                    (count, at as u64, data.map(|data| excerpt(data, at)))
                });
        }
        if answers.len() >= ANSWERS {
            answers.clear();
        }
        answers.insert(question, answer.clone());
        Ok(answer)
    }
}
