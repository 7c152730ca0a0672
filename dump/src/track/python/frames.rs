//! Walks the calling thread's Python frames, which stand still while it is inside our code.

use crate::os::memory;
use crate::store::words::mix;
use crate::track::python::interpreter::Interpreter;
use crate::track::python::layout::{self, Chain};
use std::sync::atomic::{AtomicU64, Ordering, fence};
use trace_format::limits::PYTHON_FRAMES;

/// The interpreter may have a frame of its own between any two of the program's.
const MOST_LINKS: usize = 2 * PYTHON_FRAMES;

/// What every walk needs of the [`Interpreter`], in few bytes.
pub struct Walker {
    thread_state: unsafe extern "C" fn() -> u64,
    finalizing: &'static AtomicU64,
    chain: Chain,
}

/// A frame that `traceback` shows.
pub struct Frame {
    pub code: u64,
    /// The index of its instruction, unless it has yet to start.
    pub instruction: Option<u32>,
}

/// The frames are not where the layout has them.
#[derive(Debug, thiserror::Error)]
#[error(
    "Python stacks are not recorded: this interpreter's frames are not as its version has them"
)]
pub struct Unreadable;

/// Reads one of the interpreter's numbers.
pub trait Read: Fn(u64, u8) -> Option<u64> + Copy {}

impl<F: Fn(u64, u8) -> Option<u64> + Copy> Read for F {}

impl Walker {
    pub fn new(interpreter: &Interpreter) -> Self {
        Self {
            thread_state: interpreter.thread_state,
            // SAFETY: it is a pointer in a static of the interpreter, which stores it atomically.
            finalizing: unsafe { AtomicU64::from_ptr(interpreter.finalizing as _) },
            chain: interpreter.layout.chain,
        }
    }

    /// The thread's innermost frame, or 0 if it has none. Nothing if the interpreter is shutting down.
    ///
    /// Shutting down frees the states of other threads at once, but never their frames. So what was
    /// read from a state holds if that had not begun afterwards.
    #[inline(always)]
    pub fn innermost(&self, read: impl Read) -> Option<u64> {
        let if_running = |word: u64| {
            fence(Ordering::Acquire);
            (self.finalizing.load(Ordering::Relaxed) == 0).then_some(word)
        };
        // SAFETY: it only reads thread-local storage, and may be called at any time.
        let state = if_running(unsafe { (self.thread_state)() })?;
        if state == 0 {
            return Some(0);
        }
        let top = if_running(read(state + u64::from(self.chain.top), 8)?)?;
        match self.chain.in_c_frame {
            Some(offset) => if_running(read(top + u64::from(offset), 8)?),
            None => Some(top),
        }
    }

    /// A hash of each frame's code object and instruction. It reads nothing but the frames.
    ///
    /// # Safety
    /// `frame` must be the thread's [innermost](Self::innermost), and the layout the right one.
    #[inline(always)]
    pub unsafe fn fingerprint(&self, mut frame: u64) -> u64 {
        let (chain, mut hash) = (self.chain, 0);
        for _ in 0..MOST_LINKS {
            // SAFETY: the frame is running, and each of these words lies in it.
            let word = |offset: u8| unsafe { ((frame + u64::from(offset)) as *const u64).read() };
            let place = match chain.has_index {
                true => mix(word(chain.code), word(chain.instruction) & 0xffff_ffff),
                false => word(chain.instruction),
            };
            (hash, frame) = (mix(hash, place), word(chain.previous));
            if !memory::plausible(frame, 0) {
                break;
            }
        }
        mix(hash, hash >> 32)
    }
}

/// Each frame from this one outwards, as its code object and whether `traceback` shows it.
pub fn list(
    interpreter: &Interpreter,
    mut frame: u64,
    read: impl Read,
) -> Result<Vec<(Frame, bool)>, Unreadable> {
    let mut frames = Vec::new();
    for _ in 0..MOST_LINKS {
        if frame == 0 {
            break;
        }
        frames.extend(examine(interpreter, frame, read).ok_or(Unreadable)?);
        frame = read(frame + u64::from(interpreter.layout.chain.previous), 8).ok_or(Unreadable)?;
    }
    Ok(frames)
}

/// Gives an inner nothing for a frame that only marks where C code entered the interpreter.
fn examine(
    interpreter: &Interpreter,
    frame: u64,
    read: impl Read,
) -> Option<Option<(Frame, bool)>> {
    const OWNED_BY_GENERATOR: u64 = 1;
    const FIRST_INNER_OWNER: u64 = 3;
    /// From 3.14 on, these say how the reference is counted.
    const TAG_BITS: u64 = 3;
    let (layout, chain) = (interpreter.layout, interpreter.layout.chain);
    let owner = (layout.inline).map_or(Some(0), |inline| read(frame + inline.owner, 1))?;
    if owner >= FIRST_INNER_OWNER {
        return Some(None);
    }
    let code = read(frame + u64::from(chain.code), 8)? & !TAG_BITS;
    (read(code + layout::TYPE, 8)? == interpreter.code_type).then_some(())?;
    let place = read(frame + u64::from(chain.instruction), 8)?;
    let (index, is_shown) = match layout.inline {
        Some(inline) => {
            let index = place.wrapping_sub(code + layout.code_bytes) as i64 / 2;
            let length = read(code + layout::LENGTH, 8)? as i64;
            (-1..length).contains(&index).then_some(())?;
            let has_started = index >= read(code + inline.first_traceable, 4)? as i64;
            (index, has_started || owner == OWNED_BY_GENERATOR)
        }
        None => (i64::from(place as i32), true),
    };
    let instruction = index.try_into().ok();
    Some(Some((Frame { code, instruction }, is_shown)))
}
