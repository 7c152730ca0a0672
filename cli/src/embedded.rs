//! Unpacks the files that `cutape` carries into a private cache, and `cutape lib-dir`.

use crate::Outcome;
use crate::terminal::Terminal;
use anyhow::{Context, Result, anyhow, ensure};
use cuda_audit::{protocol, stand_in};
use cuda_driver::SONAME;
use std::ffi::CString;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use trace_format::atomic_file;

const RECORDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libdump.so"));
const AUDITOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/auditor.so"));
const LIBRARY_STUBS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/liblibrary_stubs.so"));
const HELPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/side_by_side"));
const OFFLOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libblas_offload.so"));
/// That library is written for x86-64.
pub const HAS_OFFLOAD: bool = !OFFLOAD.is_empty();
const SIMULATED_DRIVER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libsim_driver.so"));
const DEMO_PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/demo_program"));

/// Where root keeps the auditor. Its children may change user, and a loader complains of an auditor
/// that it cannot read.
const PUBLIC_CACHE: &str = "/var/cache/cutape";

/// Print the folder that holds the recorder as libcuda.so.1 and libcuda.so
///
/// For recording without `cutape run`:
/// LD_LIBRARY_PATH=$(cutape lib-dir) ZLUDA_DUMP_DIR=dump ./program
///
/// To record the libraries above the driver too, add:
/// LD_AUDIT=$(cutape lib-dir)/libcutape_audit.so CUTAPE_LIBRARIES=all
///
/// On x86-64 it also holds the library of `cutape offload`:
/// LD_PRELOAD=$(cutape lib-dir)/libblas_offload.so ./program
#[derive(clap::Args)]
pub struct Args {
    /// Print the simulated driver's folder instead; it needs no GPU and runs no kernels
    #[arg(long)]
    simulated: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let folder = if args.simulated {
        simulated_driver_folder()
    } else {
        HAS_OFFLOAD.then(offload_library).transpose()?;
        place_library_stubs()?;
        unpack("lib", protocol::FILE, AUDITOR)?;
        recorder_folder()
    }?;
    terminal.write_all(folder.as_os_str().as_bytes())?;
    writeln!(terminal)?;
    Ok(Outcome::Clean)
}

pub fn recorder_folder() -> Result<PathBuf> {
    let folder = library_folder("lib", RECORDER)?;
    place(&folder, trace_format::capsule::HELPER, HELPER)
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    Ok(folder)
}

/// Puts what `--libraries` needs beside the recorder.
pub fn place_library_stubs() -> Result<()> {
    unpack("lib", protocol::STUBS_FILE, LIBRARY_STUBS).map(drop)
}

/// The entry for `LD_AUDIT`. Each child's loader picks the file for its own word size.
pub fn auditor() -> Result<PathBuf> {
    let public = || {
        let folder = Path::new(PUBLIC_CACHE).join(env!("CUTAPE_AUDITOR_HASH"));
        prepare(PUBLIC_CACHE.as_ref())?;
        for path in [PUBLIC_CACHE.into()]
            .into_iter()
            .chain(place_auditors(&folder)?)
        {
            fs::set_permissions(path, Permissions::from_mode(0o755))?;
        }
        anyhow::Ok(folder)
    };
    let folder = match (user() == 0).then(public) {
        Some(Ok(folder)) => folder,
        _ => {
            let folder = unpack("audit", protocol::FILE, AUDITOR)?;
            place_auditors(&folder)
                .with_context(|| format!("cannot write in {}", folder.display()))?;
            folder
        }
    };
    Ok(folder.join("$PLATFORM").join(protocol::FILE))
}

/// Returns all the folders and files.
fn place_auditors(folder: &Path) -> Result<Vec<PathBuf>> {
    let stand_in = stand_in::WORDS.map(u32::to_le_bytes);
    // A launcher's shell may expand `$PLATFORM` to nothing.
    let ours = stand_in::PLATFORMS
        .into_iter()
        .chain([""])
        .map(|name| (name, AUDITOR));
    let mut paths = Vec::new();
    for (name, contents) in
        ours.chain(stand_in::PLATFORMS_32.map(|name| (name, stand_in.as_flattened())))
    {
        let folder = folder.join(name);
        place(&folder, protocol::FILE, contents)?;
        paths.extend([folder.join(protocol::FILE), folder]);
    }
    Ok(paths)
}

pub fn offload_library() -> Result<PathBuf> {
    Ok(unpack("lib", blas_shared::LIBRARY, OFFLOAD)?.join(blas_shared::LIBRARY))
}

pub fn simulated_driver_folder() -> Result<PathBuf> {
    library_folder("simulated", SIMULATED_DRIVER)
}

pub fn demo_program() -> Result<PathBuf> {
    Ok(unpack("bin", "demo", DEMO_PROGRAM)?.join("demo"))
}

fn library_folder(name: &str, library: &[u8]) -> Result<PathBuf> {
    let folder = unpack(name, SONAME, library)?;
    // A link, so that a program that opens both names gets one library.
    match std::os::unix::fs::symlink(SONAME, folder.join("libcuda.so")) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(error).context(format!("cannot write in {}", folder.display()))
        }
        _ => Ok(folder),
    }
}

fn user() -> u32 {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

/// Puts a file in the first cache that will do, and returns its folder.
fn unpack(folder: &str, file: &str, contents: &[u8]) -> Result<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let caches = [
        variable("XDG_CACHE_HOME").map(|cache| cache.join("cutape")),
        variable("HOME").map(|home| home.join(".cache/cutape")),
        Some(
            variable("TMPDIR")
                .unwrap_or("/tmp".into())
                .join(format!("cutape-{}", user())),
        ),
    ];
    let mut refusals = Vec::new();
    for cache in caches.into_iter().flatten() {
        let folder = cache.join(env!("CUTAPE_EMBEDDED_HASH")).join(folder);
        match prepare(&cache).and_then(|()| place(&folder, file, contents)) {
            Ok(()) => return Ok(folder),
            Err(why) => refusals.push(format!("{}: {why}", cache.display())),
        }
    }
    Err(anyhow!(
        "cannot unpack {file}; set XDG_CACHE_HOME to another folder ({})",
        refusals.join("; ")
    ))
}

/// Makes a folder and its missing parents, all private to their owner.
pub fn make_private(folder: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Programs will run what is in the cache, so nobody else may be able to change it.
fn prepare(cache: &Path) -> Result<()> {
    let name = cache.as_os_str().as_bytes();
    ensure!(
        !name.iter().any(|byte| b":;$ ".contains(byte)),
        "the loader's variables cannot hold its name"
    );
    make_private(cache)?;
    let (link, about) = (cache.symlink_metadata()?, cache.metadata()?);
    ensure!(
        link.uid() == user() && about.uid() == user() && about.mode() & 0o022 == 0,
        "others can write to it"
    );
    let name = CString::new(name)?;
    // SAFETY: the name is a C string, and zeros are a valid `statvfs`.
    let forbids_code = unsafe {
        let mut system: libc::statvfs = std::mem::zeroed();
        libc::statvfs(name.as_ptr(), &mut system) == 0 && system.f_flag & libc::ST_NOEXEC != 0
    };
    ensure!(!forbids_code, "its file system does not let code run");
    Ok(())
}

/// Each run asks this of megabytes, so they are read in pieces that stay in the processor's cache.
fn holds(path: &Path, contents: &[u8]) -> std::io::Result<bool> {
    const PIECE: usize = 128 << 10;
    let (mut file, mut room) = (fs::File::open(path)?, vec![0; PIECE]);
    let mut is_next = |piece: &[u8]| {
        let found = &mut room[..piece.len()];
        file.read_exact(found).is_ok() && found == piece
    };
    Ok(contents.chunks(PIECE).all(&mut is_next) && file.read(&mut [0])? == 0)
}

/// Replaces a missing or damaged file in one step: other processes may be using it or doing the same.
fn place(folder: &Path, name: &str, contents: &[u8]) -> Result<()> {
    let path = folder.join(name);
    if holds(&path, contents).unwrap_or(false) {
        return Ok(());
    }
    make_private(folder)?;
    Ok(atomic_file::write(&path, 0o700, |mut file| {
        file.write_all(contents)
    })?)
}
