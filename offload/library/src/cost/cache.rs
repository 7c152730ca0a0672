//! Keeps measurements between runs, in files that say what was measured and carry a checksum.

use crate::settings::SETTINGS;
use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::LazyLock;
use trace_format::atomic_file;

/// A figure that was taken on a busy machine must not last for ever.
const LIFETIME_SECONDS: u64 = 7 * 24 * 3600;

/// Machines may share a home folder, and containers on one machine have many host names.
static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let text = start_of("/proc/cpuinfo".into()).unwrap_or_default();
    let model = text.lines().find(|line| line.starts_with("model name"));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{} × {cores}", model.unwrap_or_default())
});

fn start_of(path: PathBuf) -> Option<String> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path);
    let mut bytes = Vec::new();
    file.ok()?.take(8192).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// What tells one GPU from another, without starting the driver.
pub fn gpu_subject() -> String {
    let cards = fs::read_dir("/proc/driver/nvidia/gpus");
    let models: Vec<_> = (cards.into_iter().flatten().flatten())
        .filter_map(|card| start_of(card.path().join("information")))
        .filter_map(|text| text.lines().next().map(String::from))
        .collect();
    let visible = std::env::var_os("CUDA_VISIBLE_DEVICES");
    format!(
        "GPU {models:?} {visible:?} {:?} {:?} {}",
        SETTINGS.cublas, SETTINGS.copy_threads, SETTINGS.tf32
    )
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn path(subject: &str) -> Option<PathBuf> {
    let variable =
        |name| Some(PathBuf::from(std::env::var_os(name)?)).filter(|it| it.is_absolute());
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?;
    let key = hash((&*MACHINE, subject));
    Some(cache.join(format!("cutape/offload/{key:016x}")))
}

fn text(subject: &str, numbers: &[f64]) -> String {
    let numbers: Vec<_> = numbers.iter().map(|number| format!("{number:e}")).collect();
    let body = format!("{}\n{}\n{subject}\n", numbers.join(" "), *MACHINE);
    format!("{body}{:016x}\n", hash(&body))
}

/// Gives nothing for a file that is missing, old or in any way damaged.
pub fn load<const N: usize>(subject: &str) -> Option<[f64; N]> {
    let path = path(subject)?;
    let written = path.metadata().ok()?.modified().ok()?;
    let age = written.elapsed().unwrap_or_default();
    let found = start_of(path).filter(|_| age.as_secs() < LIFETIME_SECONDS)?;
    let numbers = (found.lines().next()?.split(' ')).map(|word| word.parse().ok());
    let numbers: [f64; N] = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    (found == text(subject, &numbers)).then_some(numbers)
}

/// A cache that cannot be written only means measuring again.
pub fn store(subject: &str, numbers: &[f64]) {
    let Some(path) = path(subject) else { return };
    let folder = path.parent().unwrap_or(&path);
    let fill = |mut file: File| file.write_all(text(subject, numbers).as_bytes());
    let _ = (DirBuilder::new().recursive(true).mode(0o700).create(folder))
        .and_then(|()| atomic_file::write(&path, atomic_file::ORDINARY, fill));
}
