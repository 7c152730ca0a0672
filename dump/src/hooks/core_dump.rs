//! `--core`: has the driver write a core dump into the process's folder when a kernel faults.
//!
//! If the driver's own variables ask for a dump, they stand, and the folder gets its path.

use crate::hooks::shared::{Shared, exit};
use crate::record::hook::{Hook, Interest, Visit};
use crate::record::thread::Thread;
use crate::store::space::on_disk;
use crate::store::{files::write_whole, folder::Folder};
use crate::track::driver::Real;
use cuda_api::{Function, id};
use cuda_driver::{CallError, DriverApi};
use cuda_types::{CUCoredumpGenerationFlags as Flags, CUcoredumpSettings as Setting};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use trace_format::core_dump::{FILE, PATTERN_FILE};

/// The driver writes the dump, so its space is claimed beforehand. A GPU that is full of threads
/// takes about 150 MB, and PyTorch's modules up to 70 MB.
const RESERVED_BYTES: u64 = 256 << 20;
/// Code, registers and arguments stay. With `SKIP_ABORT`, a program would get faults late or wrong.
const FLAGS: u32 = Flags::CU_COREDUMP_SKIP_NONRELOCATED_ELF_IMAGES.0 as u32
    | Flags::CU_COREDUMP_SKIP_GLOBAL_MEMORY.0 as u32
    | Flags::CU_COREDUMP_SKIP_SHARED_MEMORY.0 as u32
    | Flags::CU_COREDUMP_SKIP_LOCAL_MEMORY.0 as u32
    | Flags::CU_COREDUMP_SKIP_CONSTBANK_MEMORY.0 as u32;
/// The driver's own variables that ask for a dump.
pub(super) const SWITCHES: [&str; 2] = [
    "CUDA_ENABLE_COREDUMP_ON_EXCEPTION",
    "CUDA_ENABLE_USER_TRIGGERED_COREDUMP",
];
const FILE_VARIABLE: &str = "CUDA_COREDUMP_FILE";
const DEFAULT_PATTERN: &str = "core_%t_%h_%p.nvcudmp";

struct CoreDump {
    shared: &'static Shared,
    has_started: AtomicBool,
    reserved_bytes: AtomicU64,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("there is no folder to write it in")]
    NoFolder,
    #[error("it needs 256 MiB for each process, and {0}")]
    Space(io::Error),
    #[error(
        "{0}; set CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 instead, and `cutape why` reads that dump"
    )]
    Driver(#[from] CallError),
}

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    Some(CoreDump {
        shared,
        has_started: AtomicBool::new(false),
        reserved_bytes: AtomicU64::new(0),
    })
}

/// Sets one of the driver's settings for all contexts that are made from now on.
fn set(setting: Setting, value: &mut [u8]) -> Result<(), CallError> {
    let mut size = value.len();
    // SAFETY: the value has the size that is given.
    unsafe { Real.cuCoredumpSetAttributeGlobal(setting, value.as_mut_ptr().cast(), &mut size) }
}

/// A path as a pattern that stands for itself.
fn literally(path: &Path) -> Vec<u8> {
    let parts = path
        .as_os_str()
        .as_encoded_bytes()
        .split(|byte| *byte == b'%');
    parts.collect::<Vec<_>>().join(&b"%%"[..])
}

/// Tells readers where the variables have the dump written. One that goes to a command has no path.
fn note_pattern(folder: &Folder, chosen: Option<OsString>) -> io::Result<()> {
    let pattern = chosen.unwrap_or(DEFAULT_PATTERN.into());
    if pattern.as_encoded_bytes().starts_with(b"|") {
        return Ok(());
    }
    let here = OsString::from_vec(literally(&std::env::current_dir()?));
    let pattern = Path::new(&here).join(pattern).into_os_string().into_vec();
    let claim = (folder.space).claim_essential(on_disk(pattern.len() as u64))?;
    folder.write_claimed(claim, &[PATTERN_FILE], |path| {
        write_whole(&path.join(PATTERN_FILE), &[&pattern])
    })
}

impl CoreDump {
    /// With `is_ours`, the dump goes into the process's folder.
    fn turn_on(&self, is_ours: bool) -> Result<(), Refusal> {
        let mut claim = None;
        if is_ours {
            let folder = self
                .shared
                .tracker
                .store
                .folder
                .as_ref()
                .ok_or(Refusal::NoFolder)?;
            claim = Some(
                folder
                    .space
                    .claim_bulk(RESERVED_BYTES)
                    .map_err(Refusal::Space)?,
            );
            let mut path = literally(&folder.path.join(FILE));
            path.push(0);
            set(Setting::CU_COREDUMP_FILE, &mut path)?;
        }
        // Before CUDA 12.5 there are no flags.
        set(
            Setting::CU_COREDUMP_GENERATION_FLAGS,
            &mut FLAGS.to_ne_bytes(),
        )
        .or_else(|_| set(Setting::CU_COREDUMP_LIGHTWEIGHT, &mut [1]))?;
        set(Setting::CU_COREDUMP_ENABLE_ON_EXCEPTION, &mut [1])?;
        if let Some(claim) = claim {
            claim.keep();
            self.reserved_bytes.store(RESERVED_BYTES, Relaxed);
            exit::request_at_exit();
        }
        Ok(())
    }
}

impl Hook for CoreDump {
    fn interest(&self, function: &Function) -> Option<Interest> {
        (function.id == id::cuInit).then_some(Interest::Returns)
    }

    /// The settings crash a driver that has not been initialised.
    fn returned(&self, _: &mut Visit, status: u32) {
        if status != 0 || self.has_started.swap(true, Relaxed) {
            return;
        }
        let (store, is_wanted) = (self.shared.tracker.store, self.shared.options.core);
        let switches =
            SWITCHES.map(|name| std::env::var_os(name).is_some_and(|value| value == "1"));
        let ([is_on, _], chosen) = (switches, std::env::var_os(FILE_VARIABLE));
        let is_ours = is_wanted && !is_on && chosen.is_none();
        if is_wanted
            && !is_on
            && let Err(refusal) = self.turn_on(is_ours)
        {
            store.warn(format!("--core makes no core dump: {refusal}"));
        }
        if !is_ours
            && (is_wanted || switches.contains(&true))
            && let Some(Err(cause)) =
                (store.folder.as_ref()).map(|folder| note_pattern(folder, chosen))
        {
            store.warn(format!("the trace will not lead to the core dump: {cause}"));
        }
    }

    fn at_exit(&self, _: &mut Thread) {
        if let Some(folder) = &self.shared.tracker.store.folder {
            let written = folder
                .path
                .join(FILE)
                .metadata()
                .map_or(0, |about| about.len());
            let reserved = self.reserved_bytes.swap(0, Relaxed);
            folder
                .space
                .give_back(reserved.saturating_sub(on_disk(written)));
        }
    }
}
