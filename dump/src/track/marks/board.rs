//! All that a launch without a mark has to read and count, on one page.

use crate::store::words::mix;
use crate::track::marks::budget::{Budget, GROUP};
use crate::track::marks::memory::StreamWord;
use crate::track::marks::queues::Queues;
use std::sync::Mutex;
use std::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed,
};

/// With more streams than this in use, each change of stream may cost a mark.
const LANES: usize = 80;

pub const OFF: u8 = 0;
pub const BUDGETED: u8 = 1;
pub const ALL: u8 = 2;

/// What is known of one stream. A wrong guess here can only misplace a mark, not make it lie.
#[repr(C, align(64))]
pub struct Lane {
    key: AtomicU64,
    /// The kernel that was launched last, if a mark follows it. Else 0.
    pub closed_kernel: AtomicU64,
    /// The launches since the last mark.
    pub unmarked: AtomicU32,
    /// The next launch is to have a mark before it.
    pub is_due: AtomicBool,
    /// The GPU was far behind at the last mark.
    pub lags: AtomicBool,
    /// Nobody waits for this lock: it only keeps the values of a word in order.
    pub word: Mutex<Option<Held>>,
}

/// A lane's word, and what it was found good for.
#[derive(Clone, Copy)]
pub struct Held {
    /// The driver's id of the stream.
    pub stream: u64,
    /// The context, if it is a legacy stream. Else 0.
    pub legacy_of: u64,
    /// [`Board::endings`] at that time.
    pub endings: u32,
    /// None if the stream can have no marks.
    pub word: Option<StreamWord>,
}

#[repr(C, align(4096))]
pub struct Board {
    pub mode: AtomicU8,
    /// The lane of the last launch.
    last: AtomicUsize,
    /// How many lanes have been given out.
    taken: AtomicUsize,
    pub budget: Budget,
    pub queues: Queues,
    /// Counts the calls that may have ended a context.
    pub endings: AtomicU32,
    /// At least the number of stream captures that are under way.
    pub captures: AtomicU32,
    /// A bit for the hash of each handle of the program's own kernels.
    own: [AtomicU64; 8],
    lanes: [Lane; LANES],
}

pub static BOARD: Board = Board {
    mode: AtomicU8::new(OFF),
    last: AtomicUsize::new(0),
    taken: AtomicUsize::new(0),
    budget: Budget::new(),
    queues: Queues::new(),
    endings: AtomicU32::new(0),
    captures: AtomicU32::new(0),
    own: [const { AtomicU64::new(0) }; 8],
    lanes: [const {
        Lane {
            key: AtomicU64::new(0),
            closed_kernel: AtomicU64::new(0),
            unmarked: AtomicU32::new(0),
            is_due: AtomicBool::new(false),
            lags: AtomicBool::new(false),
            word: Mutex::new(None),
        }
    }; LANES],
};

impl Lane {
    /// Whether the next launch needs a mark before it, pinned or not.
    #[inline(always)]
    pub fn needs_mark(&self) -> bool {
        self.is_due.load(Relaxed) || self.unmarked.load(Relaxed) >= GROUP
    }
}

impl Board {
    /// Starts afresh, as a forked child must: its parent's words are not its own.
    pub fn open(&self, mode: u8) {
        for lane in self.lanes.iter().take(self.taken.swap(0, Relaxed)) {
            lane.key.store(0, Relaxed);
            if let Ok(mut word) = lane.word.try_lock() {
                *word = None;
            }
        }
        self.mode.store(mode, Relaxed);
    }

    /// The lane of a stream, and whether the process's last launch was in it too.
    #[inline(always)]
    pub fn lane(&self, key: u64) -> (&Lane, bool) {
        match &self.lanes[self.last.load(Relaxed) % LANES] {
            lane if lane.key.load(Relaxed) == key => (lane, true),
            _ => (self.other_lane(key), false),
        }
    }

    #[inline(never)]
    fn other_lane(&self, key: u64) -> &Lane {
        let mut taken = self.lanes.iter().take(self.taken.load(Relaxed));
        let place = taken.position(|lane| lane.key.load(Relaxed) == key);
        let place = place.unwrap_or_else(|| {
            let place = self.taken.fetch_add(1, Relaxed) % LANES;
            let lane = &self.lanes[place];
            lane.key.store(key, Relaxed);
            lane.closed_kernel.store(0, Relaxed);
            lane.is_due.store(true, Relaxed);
            place
        });
        self.last.store(place, Relaxed);
        &self.lanes[place]
    }

    #[inline(always)]
    fn own_bit(&self, handle: u64) -> (&AtomicU64, u64) {
        let hash = mix(0, handle) >> 16;
        (&self.own[(hash / 64 % 8) as usize], 1 << (hash % 64))
    }

    pub fn add_own_kernel(&self, handle: u64) {
        let (word, bit) = self.own_bit(handle);
        word.fetch_or(bit, Relaxed);
    }

    /// False for most kernels of libraries, and never for one that was added.
    #[inline(always)]
    pub fn may_be_own(&self, handle: u64) -> bool {
        let (word, bit) = self.own_bit(handle);
        word.load(Relaxed) & bit != 0
    }
}
