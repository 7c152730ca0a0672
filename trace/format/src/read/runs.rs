//! Finds the process folders under a path, and tells their runs apart.

use super::process::{read_header, read_meta};
use super::{Calls, Error, Process};
use crate::meta::{Meta, ProcessId};
use crate::{CALLS_FILE, META_FILE};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

/// Which runs to read from a folder that holds several.
#[derive(Clone, Copy, Debug)]
pub enum Runs<'a> {
    /// The one that began last.
    Newest,
    /// All of them.
    All,
    /// The processes with this run id.
    Id(&'a str),
}

/// The processes of a run.
#[derive(Debug)]
pub struct Trace {
    /// Ordered by rank, then by start.
    pub processes: Vec<Process>,
    /// How many other runs the folder holds.
    pub other_runs: usize,
    /// Why some process folders could not be read.
    pub unreadable: Vec<Error>,
    /// The indices of the processes that were running when they were opened, in rising order.
    pub running: Vec<usize>,
    /// The process folders of the other runs.
    passed_over: Vec<PathBuf>,
}

fn is_process(folder: &Path) -> bool {
    folder.join(CALLS_FILE).exists()
}

/// Whether a folder beside a process's is, or may be, another whose calls cannot be had.
fn is_out_of_reach(folder: &Path) -> bool {
    match folder.join(META_FILE).try_exists() {
        Ok(exists) => exists,
        Err(cause) => {
            cause.kind() == std::io::ErrorKind::PermissionDenied && !folder.ends_with("lost+found")
        }
    }
}

fn process_folders(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = path.read_dir().map_err(|cause| match cause.kind() {
        std::io::ErrorKind::NotADirectory => Error::NoTrace(path.to_owned()),
        _ => Error::Io {
            path: path.to_owned(),
            cause,
        },
    })?;
    if is_process(path) {
        return Ok(vec![path.to_owned()]);
    }
    let (mut folders, rest): (Vec<_>, Vec<_>) = entries
        .flatten()
        .map(|entry| entry.path())
        .partition(|path| is_process(path));
    if !folders.is_empty() {
        folders.extend(rest.into_iter().filter(|path| is_out_of_reach(path)));
    } else if path.join(META_FILE).exists() {
        // Opening it names the file that is missing.
        folders.push(path.to_owned());
    }
    folders.sort();
    Ok(folders)
}

/// Whether a path is a process's folder or the folder above one.
pub fn is_trace(path: &Path) -> bool {
    process_folders(path).is_ok_and(|folders| folders.iter().any(|folder| is_process(folder)))
}

struct Found {
    folder: PathBuf,
    meta: Meta,
    start_ns: u64,
    last_ns: u64,
}

impl Trace {
    /// Opens a process's folder, or the folder above.
    pub fn open(path: &Path, runs: Runs) -> Result<Self, Error> {
        let mut found = Vec::new();
        let mut unreadable = Vec::new();
        for folder in process_folders(path)? {
            match read_header(&folder) {
                Ok((_, header)) => found.push(Found {
                    meta: read_meta(&folder).unwrap_or_default(),
                    start_ns: header.start.wall_ns,
                    last_ns: header.latest.wall_ns,
                    folder,
                }),
                Err(error) => unreadable.push(error),
            }
        }
        found.sort_by_key(|process| process.start_ns);
        let run_of = group(&found);
        let newest = run_of.iter().max().copied();
        let mut others = HashSet::new();
        let (mut chosen, mut passed_over) = (Vec::new(), Vec::new());
        for (process, run) in found.into_iter().zip(run_of) {
            let wanted = match runs {
                Runs::Newest => Some(run) == newest,
                Runs::All => true,
                Runs::Id(id) => process.meta.run_id == id,
            };
            if wanted {
                chosen.push(process.folder);
            } else {
                others.insert(run);
                passed_over.push(process.folder);
            }
        }
        let mut trace = Self::of_folders(&chosen, unreadable);
        if trace.processes.is_empty() {
            let first = trace.unreadable.into_iter().next();
            return Err(first.unwrap_or(Error::NoTrace(path.to_owned())));
        }
        (trace.other_runs, trace.passed_over) = (others.len(), passed_over);
        Ok(trace)
    }

    /// The processes of all the other runs in the folder. There may be none.
    pub fn open_other_runs(&self) -> Self {
        Self::of_folders(&self.passed_over, Vec::new())
    }

    fn of_folders(folders: &[PathBuf], mut unreadable: Vec<Error>) -> Self {
        let mut opened = Vec::new();
        for folder in folders {
            match open_settled(folder) {
                Ok(process) => opened.push(process),
                Err(error) => unreadable.push(error),
            }
        }
        opened.sort_by_key(|(process, _)| process.meta.rank);
        Self {
            running: (0..opened.len()).filter(|&index| opened[index].1).collect(),
            processes: opened.into_iter().map(|(process, _)| process).collect(),
            other_runs: 0,
            unreadable,
            passed_over: Vec::new(),
        }
    }

    /// All calls, in time order.
    pub fn calls(&self) -> Calls<'_> {
        Calls::new(&self.processes)
    }
}

/// Opens a process, and says whether it is running. If it is not, all that it wrote was seen.
fn open_settled(folder: &Path) -> Result<(Process, bool), Error> {
    let may_run = read_meta(folder).is_ok_and(|meta| ProcessId::running(meta.pid).is_some());
    let process = Process::open(folder)?;
    match process.is_running() {
        // It may have ended while its files were read.
        false if may_run => Ok((Process::open(folder)?, false)),
        is_running => Ok((process, is_running)),
    }
}

/// When the first of some processes began recording, in nanoseconds since 1970.
pub fn start_ns(processes: &[Process]) -> u64 {
    processes
        .iter()
        .map(|process| process.header.start.wall_ns)
        .min()
        .unwrap_or(0)
}

/// For processes in the order of their start, the index of the first process of each one's run.
///
/// Processes are one run if they share a run id, if one descends from the other, if they are
/// different ranks of one job, or if one parent had them running at the same time.
fn group(found: &[Found]) -> Vec<usize> {
    let mut runs = Groups((0..found.len()).collect());
    let mut by_run_id: HashMap<&str, usize> = HashMap::new();
    let mut by_process: HashMap<(&str, ProcessId), usize> = HashMap::new();
    let mut by_parent: HashMap<(&str, ProcessId), (usize, u64)> = HashMap::new();
    for (
        index,
        Found {
            meta,
            start_ns,
            last_ns,
            ..
        },
    ) in found.iter().enumerate()
    {
        runs.join(index, *by_run_id.entry(&meta.run_id).or_insert(index));
        if let Some(&id) = meta.lineage.first() {
            by_process.entry((&meta.host, id)).or_insert(index);
        }
        if let Some(&parent) = meta.lineage.get(1) {
            let (sibling, busy_until) = by_parent.entry((&meta.host, parent)).or_insert((index, 0));
            if start_ns <= busy_until {
                runs.join(index, *sibling);
            }
            (*sibling, *busy_until) = (index, *last_ns.max(busy_until));
        }
    }
    for (index, Found { meta, .. }) in found.iter().enumerate() {
        for &ancestor in &meta.lineage {
            runs.join(
                index,
                by_process
                    .get(&(meta.host.as_str(), ancestor))
                    .copied()
                    .unwrap_or(index),
            );
        }
    }
    // Launchers use a job's name again, so a rank that comes a second time starts a new job.
    let mut jobs: HashMap<&Option<String>, (usize, HashSet<u32>)> = HashMap::new();
    for (index, Found { meta, .. }) in found.iter().enumerate() {
        let Some(rank) = meta.rank else { continue };
        let (member, ranks) = jobs.entry(&meta.job).or_insert((index, HashSet::new()));
        if ranks.insert(rank) {
            runs.join(index, *member);
        } else if runs.first(index) == index {
            (*member, *ranks) = (index, HashSet::from([rank]));
        }
    }
    (0..found.len()).map(|index| runs.first(index)).collect()
}

/// Disjoint sets, each named by its smallest member.
struct Groups(Vec<usize>);

impl Groups {
    fn first(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.first(one), self.first(other));
        self.0[one.max(other)] = one.min(other);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(
        run: &str,
        lineage: &[u32],
        rank: Option<u32>,
        (start_ns, last_ns): (u64, u64),
    ) -> Found {
        let lineage = lineage
            .iter()
            .map(|&pid| ProcessId { pid, since: 0 })
            .collect();
        let meta = Meta {
            run_id: run.into(),
            lineage,
            rank,
            ..Meta::default()
        };
        Found {
            folder: PathBuf::new(),
            meta,
            start_ns,
            last_ns,
        }
    }

    #[test]
    fn a_program_run_twice_is_two_runs_and_its_children_join_it() {
        let found = [
            process("a", &[10, 1], None, (1, 2)),
            process("b", &[11, 1], None, (3, 4)),
            process("c", &[13, 12, 11, 1], None, (5, 6)),
        ];
        assert_eq!(group(&found), [0, 1, 1]);
    }

    #[test]
    fn siblings_that_overlap_are_one_run() {
        let found = [
            process("a", &[10, 1], None, (1, 9)),
            process("b", &[11, 1], None, (3, 4)),
        ];
        assert_eq!(group(&found), [0, 0]);
    }

    #[test]
    fn a_rank_seen_again_starts_a_new_job_unless_it_is_a_fork() {
        let found = [
            process("a", &[10, 1], Some(0), (1, 1)),
            process("a", &[11, 10], Some(0), (2, 2)),
            process("b", &[12, 2], Some(1), (3, 3)),
            process("c", &[13, 3], Some(1), (4, 4)),
            process("d", &[14, 4], Some(0), (5, 5)),
        ];
        assert_eq!(group(&found), [0, 0, 0, 3, 3]);
    }
}
