//! Keeps the account of the disk space that a run's processes take together.
//!
//! The account is a few words in a hidden file of the trace's folder, which the processes of one
//! host map. They change it with atomic instructions, so none can make another wait.

use crate::os::disk;
use crate::os::mapping::{self, Mapping};
use crate::store::{identity, settings::Settings};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use trace_format::block::PAGE;
use trace_format::varint::little_endian;
use trace_format::{meta, size};
use trace_options::environment::RUN_ID_VARIABLE;

/// By default, a run takes the space that was free divided by this.
const SHARE: u64 = 5;
/// Images and the like leave the bound divided by this for calls and their names.
const LEFT_BY_BULK: u64 = 8;
/// A file of calls or lines may grow to this while there is any room.
const SMALLEST_ALLOWANCE: u64 = 64 << 10;
/// Set aside for the folder of the first process that finds no room.
const LAST_FOLDER_BYTES: u64 = 32 << 10;

#[derive(Default)]
#[repr(C)]
struct Account {
    /// Tells the run from the next one in the same folder.
    run: AtomicU64,
    /// The bytes that were free when the run began.
    free: AtomicU64,
    used: AtomicU64,
    /// How many files have stopped growing.
    stopped: AtomicU64,
    /// How many processes found no room.
    refused: AtomicU64,
}

/// Why something is not written.
#[derive(Debug, thiserror::Error)]
#[error("the run may take {} of disk space, which --max-size or CUTAPE_MAX_SIZE can raise", size::format(*.0))]
pub struct Bound(u64);

#[derive(Clone, Copy)]
pub struct Space {
    account: &'static Account,
    /// What this process's claims may add up to, with those of the others on its host.
    bytes: u64,
    /// The bound of the whole run.
    whole: u64,
}

/// Space that goes back to the run, unless it is [kept](Self::keep).
#[must_use]
pub struct Claim {
    account: &'static Account,
    bytes: u64,
}

impl Claim {
    pub fn keep(self) {
        std::mem::forget(self);
    }

    /// Keeps what was really written, which may be less or more.
    pub fn settle(self, bytes: u64) {
        self.account.used.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let less = |used: u64| Some(used.saturating_sub(self.bytes));
        let _ = self.account.used.fetch_update(Relaxed, Relaxed, less);
    }
}

/// What a file of this length takes on a disk.
pub fn on_disk(length: u64) -> u64 {
    length.next_multiple_of(PAGE as u64)
}

fn hash(text: &[u8]) -> u64 {
    little_endian(blake3::hash(text).as_bytes())
}

impl Account {
    /// The account of the run that is recording in `out`, which may be a new one.
    fn shared(out: &Path, free: u64) -> io::Result<&'static Self> {
        // Mapped pages are not coherent between hosts.
        let owner = hash(format!("{} {}", meta::host_name(), disk::user()).as_bytes());
        let file = disk::open_private(&out.join(format!(".space-{:08x}", owner as u32)))?;
        mapping::reserve(&file, 0, size_of::<Self>())?;
        let mapping = Mapping::of_file(&file, 0, PAGE)?;
        mapping.populate(mapping.start as _, PAGE)?;
        // SAFETY: the page is aligned and is never unmapped, and any bits are an account.
        let account = unsafe { &*(std::mem::ManuallyDrop::new(mapping).start as *const Self) };
        let run = match std::env::var_os(RUN_ID_VARIABLE) {
            Some(id) => hash(id.as_encoded_bytes()),
            None => disk::process_group() as u64,
        };
        let has_folders = || {
            let mut entries = out.read_dir().into_iter().flatten().flatten();
            entries.any(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        };
        disk::share(&file, || {
            if account.run.load(Relaxed) != run || !has_folders() {
                account.free.store(free, Relaxed);
                account.used.store(PAGE as u64, Relaxed);
                account.stopped.store(0, Relaxed);
                account.refused.store(0, Relaxed);
                account.run.store(run, Relaxed);
            }
        });
        Ok(account)
    }
}

impl Space {
    pub fn join(out: &Path, settings: &Settings) -> Self {
        let free = disk::free_bytes(out).unwrap_or(u64::MAX);
        // A process that cannot share an account is still bound by one of its own.
        let account = Account::shared(out, free).unwrap_or_else(|_| Box::leak(Box::default()));
        let _ = account.free.compare_exchange(0, free, Relaxed, Relaxed);
        let chosen = settings.options.max_size.as_ref().map(|size| size.0);
        let whole = chosen.unwrap_or(account.free.load(Relaxed) / SHARE);
        Self {
            account,
            bytes: (whole / identity::hosts()).saturating_sub(LAST_FOLDER_BYTES),
            whole,
        }
    }

    pub fn bound(&self) -> Bound {
        Bound(self.whole)
    }

    /// Takes the space for a process's folder, and gives that for its contents.
    ///
    /// The first process that finds no room still gets a folder, with no room in it. Its lost calls
    /// tell readers that the run is incomplete.
    pub fn for_folder(self, bytes: u64) -> io::Result<Self> {
        match self.claim_essential(bytes).map(Claim::keep) {
            Err(_) if self.account.refused.fetch_add(1, Relaxed) == 0 => {
                Ok(Self { bytes: 0, ..self })
            }
            claimed => claimed.map(|()| self),
        }
    }

    /// What the run may still take.
    pub fn left(&self) -> u64 {
        self.bytes.saturating_sub(self.account.used.load(Relaxed))
    }

    fn claim_leaving(&self, bytes: u64, left: u64) -> io::Result<Claim> {
        let (account, most) = (self.account, self.bytes.saturating_sub(left));
        let more = |used: u64| {
            used.checked_add(bytes)
                .filter(|&all| bytes == 0 || all <= most)
        };
        match account.used.fetch_update(Relaxed, Relaxed, more) {
            Ok(_) => Ok(Claim { account, bytes }),
            Err(_) => Err(io::Error::other(self.bound())),
        }
    }

    /// Space for something small without which calls are lost, or cannot be understood.
    pub fn claim_essential(&self, bytes: u64) -> io::Result<Claim> {
        self.claim_leaving(bytes, 0)
    }

    /// Space for an image, a buffer or a capsule.
    pub fn claim_bulk(&self, bytes: u64) -> io::Result<Claim> {
        self.claim_leaving(bytes, self.bytes / LEFT_BY_BULK)
    }

    /// More space for a file that can instead use its own again.
    ///
    /// Such a file leaves as much as it holds, and as much again for each that has stopped. So N
    /// files that grow together each get 1/(N+1) of the bound, and of files that grow one after
    /// the other the Nth gets 1/(N(N+1)). Some is always left for a process that starts later.
    pub fn claim_growth(&self, length: u64, bytes: u64) -> io::Result<Claim> {
        let left = match length + bytes {
            ..=SMALLEST_ALLOWANCE => 0,
            held => held.saturating_mul(self.account.stopped.load(Relaxed).saturating_add(1)),
        };
        self.claim_leaving(bytes, left)
    }

    /// Takes back the space of what was removed.
    pub fn give_back(&self, bytes: u64) {
        let account = self.account;
        drop(Claim { account, bytes });
    }

    /// Notes, once for each file, that it was refused growth.
    pub fn count_stopped_file(&self) {
        self.account.stopped.fetch_add(1, Relaxed);
    }
}
