//! Reads the names and structs that a program gives to NVTX.
//!
//! With no tool, NVTX looks at none of them. So each is checked before it is read.

use crate::fast;
use crate::os::known_pages::KnownPages;
use crate::os::{BlockedSignals, NoWaitOnce, lock, memory, pages, threads};
use crate::record::{process, ranges::Caller};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use trace_format::nvtx::NAME_BYTES;

/// The values of `nvtxMessageType_t`.
pub const NARROW: u64 = 1;
pub const WIDE: u64 = 2;
const REGISTERED: u64 = 3;
/// Stands for a whole `nvtxEventAttributes_t` where those do.
pub const ATTRIBUTES: u64 = 4;

/// The most domains and strings that are registered. Further ones have no name.
const HANDLES: usize = 1 << 17;
const SEAL: u64 = u64::from_le_bytes(*b"cutapeNV");

/// What the handle of a domain or a string points to. It is never freed.
#[repr(C)]
struct Handle {
    seal: u64,
    text: &'static [u8],
}

static HANDLES_BY_TEXT: NoWaitOnce<Mutex<BTreeMap<&'static [u8], u64>>> = NoWaitOnce::new();

/// In a forked child, abandons the table, whose lock may be held. Its handles stay valid.
pub extern "C" fn abandon() {
    HANDLES_BY_TEXT.forget();
}

/// The handle that stands for a text, or 0.
pub fn handle(text: Vec<u8>) -> u64 {
    let mut handles = lock(HANDLES_BY_TEXT.get_or_make(Mutex::default));
    match handles.get(&text[..]) {
        Some(&known) => known,
        None if handles.len() >= HANDLES => 0,
        None => {
            let text = &*Vec::leak(text);
            let handle = Box::into_raw(Box::new(Handle { seal: SEAL, text })) as u64;
            handles.insert(text, handle);
            handle
        }
    }
}

pub struct Reader<'a>(pub &'a mut KnownPages);

impl Reader<'_> {
    pub fn number(&mut self, address: u64, size: u8) -> Option<u64> {
        self.0.were_readable(address, size.into()).then_some(())?;
        // SAFETY: its page was readable, and the program says that an argument lies there now.
        unsafe { memory::number(address, size) }
    }

    /// A field of a struct that starts with 16 bits of version and 16 of size, if it reaches that far.
    pub fn field(&mut self, address: u64, offset: u64, size: u8) -> Option<u64> {
        let bytes = self.number(address.wrapping_add(2), 2)?;
        (offset + u64::from(size) <= bytes).then(|| self.number(address + offset, size))?
    }

    /// The text of a [`handle`]. The default domain's is empty.
    pub fn registered(&mut self, handle: u64) -> &'static [u8] {
        match handle.is_multiple_of(8) && self.number(handle, 8) == Some(SEAL) {
            // SAFETY: only a `Handle` starts with the seal.
            true => unsafe { &*(handle as *const Handle) }.text,
            false => &[],
        }
    }

    /// A name in any form, as UTF-8. What cannot be read is left out.
    pub fn name(&mut self, form: u64, value: u64) -> Vec<u8> {
        let mut name = match form {
            NARROW => self.units(value, 1).map(|unit| unit as u8).collect(),
            WIDE => {
                let character = |unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER);
                String::from_iter(self.units(value, 4).map(character)).into_bytes()
            }
            REGISTERED => self.registered(value).to_vec(),
            ATTRIBUTES => self.message(value, 32),
            _ => Vec::new(),
        };
        name.truncate(NAME_BYTES);
        name
    }

    /// The name in a struct that has its form at this offset, and its value 8 bytes further on.
    pub fn message(&mut self, address: u64, offset: u64) -> Vec<u8> {
        let form = self
            .field(address, offset, 4)
            .filter(|&form| form != ATTRIBUTES);
        let message = form.zip(self.field(address, offset + 8, 8));
        message.map_or_else(Vec::new, |(form, value)| self.name(form, value))
    }

    fn units(&mut self, address: u64, size: u8) -> impl Iterator<Item = u32> {
        let addresses =
            (0..NAME_BYTES as u64).map(move |at| address.wrapping_add(at * u64::from(size)));
        let units = addresses.map_while(move |at| self.number(at, size));
        units.take_while(|&unit| unit != 0).map(|unit| unit as u32)
    }
}

/// Does work with what was read from the arguments, and with the thread's state if the recorder has
/// started. It leaves `errno` alone, and no panic leaves it.
pub fn serve<A, R>(
    read: impl FnOnce(&mut Reader) -> A,
    work: impl FnOnce(Caller, A) -> R,
) -> Option<R> {
    let Some(process) = process::started() else {
        // A handler's call would have to start the recorder, which it cannot do under our locks.
        let _blocked = BlockedSignals::all();
        let saved = threads::errno().get();
        let result = catch_unwind(AssertUnwindSafe(|| {
            work(None, read(&mut Reader(&mut KnownPages::default())))
        }));
        threads::errno().set(saved);
        return result.ok();
    };
    fast::attach(|| process);
    pages::has_room(0).then_some(())?;
    process.with(|thread| {
        let arguments = read(&mut Reader(&mut thread.pages));
        work(Some(thread), arguments)
    })
}
