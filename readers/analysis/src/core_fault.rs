//! Finds a process's core dump, and the launch in its trace that the dump shows.

use crate::core_dump::{Dump, Error};
use crate::launch_details::{self, Detail, Launched};
use crate::suspects::Suspects;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use trace_format::core_dump::{FILE, PATTERN_FILE};
use trace_format::read::Process;
use trace_model::{CallKey, State};

const PATTERN_BYTES: u64 = 8192;
/// The launches that are described, of those that fit a dump.
const LAUNCHES: usize = 8;
/// A file system's times may be this far behind the clock.
const FILE_TIME_SLACK_NS: u64 = 2_000_000_000;

/// A core dump, and what the trace adds to it.
#[derive(Debug)]
pub struct CoreFault {
    /// Its path, or for one in a process's folder the part from there on.
    pub(crate) path: PathBuf,
    /// Whether it lies in the process's folder, so that it is surely this process's.
    pub(crate) is_own: bool,
    pub(crate) dump: Result<Dump, Error>,
    /// The first few unfinished launches that fit the dump.
    pub(crate) launches: Vec<Detail>,
    /// How many do.
    pub(crate) fitting: u64,
}

impl CoreFault {
    /// A dump without a trace, which the user knows as `path`.
    pub fn alone(dump: Dump, path: &Path) -> Self {
        Self::new(path.to_owned(), Ok(dump))
    }

    fn new(path: PathBuf, dump: Result<Dump, Error>) -> Self {
        Self {
            path,
            is_own: false,
            dump,
            launches: Vec::new(),
            fitting: 0,
        }
    }

    /// The dump of a process, if there is one.
    pub(crate) fn of(process: &Process, state: &State) -> Option<Self> {
        let own = Some(process.folder.join(FILE)).filter(|path| path.exists());
        let is_own = own.is_some();
        let path = own.or_else(|| by_pattern(process))?;
        let dump = Dump::open(&path);
        // All ranks, and earlier runs, may have been given the same path.
        let context = state.model().map_or(0, |it| it.context(process.meta.pid));
        let is_anothers = |dump: &Dump| context != 0 && !dump.contexts.contains(&context);
        if !is_own && dump.as_ref().is_ok_and(is_anothers) {
            return None;
        }
        let path = if is_own {
            Path::new(&process.name).join(FILE)
        } else {
            path
        };
        Some(Self {
            is_own,
            ..Self::new(path, dump)
        })
    }

    /// Finds the dump's launch among the suspects, and leaves only that. If marks have left none that
    /// fits, they were copied too early, and the `unmarked` suspects count.
    pub(crate) fn joined(
        mut self,
        process: &Process,
        suspects: &mut Suspects,
        unmarked: Suspects,
    ) -> Self {
        let Some(dump) = self.with_exception() else {
            if self.shows_fault() {
                *suspects = unmarked;
            }
            return self;
        };
        let mut found = fitting(dump, process, suspects);
        if found.0.is_empty() && (dump.kernel.is_some() || suspects.is_empty()) {
            *suspects = unmarked;
            found = fitting(dump, process, suspects);
        }
        (self.launches, self.fitting) = found;
        self.narrow(process, suspects);
        self
    }

    pub(crate) fn with_exception(&self) -> Option<&Dump> {
        (self.dump.as_ref().ok()).filter(|dump| dump.exception.is_some())
    }

    /// Whether it shows that the process had a fault. The driver begins that of `--core` for nothing else.
    pub(crate) fn shows_fault(&self) -> bool {
        self.with_exception().is_some() || (self.is_own && self.dump.is_err())
    }

    fn narrow(&self, process: &Process, suspects: &mut Suspects) {
        let Some(first) = self.launches.first() else {
            return;
        };
        let (place, all) = (&first.place, &mut suspects.suspects);
        let Some(index) = all.iter().position(|one| Some(one.kernel) == place.kernel) else {
            return;
        };
        let mut suspect = all.swap_remove(index);
        if (suspect.key, suspect.node) != (place.key, place.node) {
            let call_id =
                |(_, thread, number): CallKey| format!("{}.{thread}.{number}", process.name);
            (suspect.key, suspect.launch, suspect.node) = (place.key, place.launch, place.node);
            suspect.call = call_id(place.key);
            suspect.origin = first.step.as_ref().map(|step| step.origin);
            suspect.python = trace_model::PythonStack::of(process, first.python);
            suspect.added_by = suspect.origin.map(|origin| call_id(origin.call));
            suspect.conditional = first.step.as_ref().is_some_and(|step| step.conditional);
        }
        suspect.launches = self.fitting;
        *all = vec![suspect];
    }
}

/// The unfinished launches of the dump's kernel, with its shape and arguments where it has those.
fn fitting(dump: &Dump, process: &Process, suspects: &Suspects) -> (Vec<Detail>, u64) {
    let is_named = |id: u32| {
        let kernel = process.catalog.kernels.get(&id);
        kernel.is_some_and(|kernel| Some(&kernel.name) == dump.kernel.as_ref())
    };
    let fits = |launched: &Launched| {
        let agrees = |recorded: Option<[u64; 3]>, dumped: [u32; 3]| {
            recorded.is_none_or(|recorded| recorded == dumped.map(u64::from))
        };
        let parameters = process.catalog.kernels.get(&launched.kernel);
        // The padding between parameters may differ.
        let has_arguments = |dumped: &Vec<u8>| {
            let mut ranges = parameters
                .iter()
                .flat_map(|it| it.params.iter().flatten())
                .map(|it| it.range());
            ranges.all(|range| {
                let both = dumped.get(range.clone()).zip(launched.arguments.get(range));
                both.is_none_or(|(dumped, recorded)| dumped == recorded)
            })
        };
        is_named(launched.kernel)
            && dump.launch.as_ref().is_none_or(|launch| {
                agrees(launched.geometry.grid, launch.grid)
                    && agrees(launched.geometry.block, launch.block)
                    && launch.arguments.as_ref().is_none_or(has_arguments)
            })
    };
    let places = suspects.streams.iter().flat_map(|stream| &stream.running);
    let places = places.filter(|place| place.kernel.is_none_or(is_named));
    launch_details::find(process, places, LAUNCHES, fits)
}

/// The newest file that the driver's variables may have had this process write.
fn by_pattern(process: &Process) -> Option<PathBuf> {
    let file = Some(process.folder.join(PATTERN_FILE)).filter(|path| path.is_file())?;
    let mut pattern = Vec::new();
    let mut reader = std::fs::File::open(file).ok()?.take(PATTERN_BYTES);
    reader.read_to_end(&mut pattern).ok()?;
    let pid = process.meta.pid.to_string();
    let (before, after) = expanded(&pattern, &pid, &process.meta.host);
    let candidates = match after {
        None => vec![PathBuf::from(OsString::from_vec(before))],
        Some(after) => with_times(&before, &after),
    };
    let start_ns = (process.header.start.wall_ns).saturating_sub(FILE_TIME_SLACK_NS);
    let dated = candidates.into_iter().filter_map(|path| {
        let about = path.metadata().ok().filter(|about| about.is_file())?;
        let written_ns = about
            .modified()
            .ok()?
            .duration_since(UNIX_EPOCH)
            .ok()?
            .as_nanos();
        (written_ns >= start_ns.into()).then_some((written_ns, path))
    });
    dated.max().map(|(_, path)| path)
}

/// What stands before the pattern's first `%t`, and what follows that, if it has one.
fn expanded(pattern: &[u8], pid: &str, host: &str) -> (Vec<u8>, Option<Vec<u8>>) {
    let (mut before, mut after, mut bytes) = (Vec::new(), None, pattern.iter());
    while let Some(&byte) = bytes.next() {
        let (plain, code) = ([byte], (byte == b'%').then(|| bytes.next()).flatten());
        let text = match code {
            Some(b't') => {
                after.get_or_insert_with(Vec::new);
                continue;
            }
            Some(b'p') => pid.as_bytes(),
            Some(b'h') => host.as_bytes(),
            _ => &plain,
        };
        after.as_mut().unwrap_or(&mut before).extend(text);
    }
    (before, after)
}

/// The files whose paths have a number between these parts.
fn with_times(before: &[u8], after: &[u8]) -> Vec<PathBuf> {
    let folder = &before[..before
        .iter()
        .rposition(|byte| *byte == b'/')
        .map_or(0, |at| at + 1)];
    let entries = PathBuf::from(OsString::from_vec(folder.to_vec())).read_dir();
    let fits = |path: &PathBuf| {
        let rest = path.as_os_str().as_encoded_bytes().strip_prefix(before);
        let time = rest.and_then(|rest| rest.strip_suffix(after));
        time.is_some_and(|time| time.iter().all(u8::is_ascii_digit))
    };
    let paths = entries.into_iter().flatten().flatten().map(|it| it.path());
    paths.filter(fits).collect()
}
