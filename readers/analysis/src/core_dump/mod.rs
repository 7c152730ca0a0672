//! Reads the core dump that the driver writes when a kernel faults.
//!
//! A dump is an ELF file of tables: multiprocessors, their blocks, warps and threads, and the grids
//! and modules that those run. NVIDIA's `cudacoredump.h` describes it.

mod code;
mod error;
mod exception;
mod limits;
mod lines;
mod sections;
mod stop;

pub use code::Frame;
pub use error::Error;
pub use exception::Exception;

use code::Code;
use object::{ReadCache, ReadRef};
use sections::{Kind, Row, Sections};
use serde::Serialize;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use stop::Stop;

// Offsets in a row of the table of grids.
const GRID_ID: usize = 0;
const GRID_ENTRY: usize = 24;
const GRID_BLOCKS: usize = 72;
const GRID_THREADS: usize = 84;

/// Where the GPU stopped. Its strings are not escaped.
#[derive(Debug, Default)]
pub struct Dump {
    /// A dump that was asked for has none, and shows one place where a kernel was running.
    pub exception: Option<Exception>,
    /// The kernel's symbol.
    pub kernel: Option<String>,
    /// The dump lacks it if all of the kernel's threads had ended when the GPU stopped.
    pub launch: Option<Launch>,
    /// The dump lacks them if they had ended.
    pub threads: Option<Threads>,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether the first frame is the instruction that faulted, and not one that ran after it.
    pub is_exact: bool,
    /// The handles of the process's contexts.
    pub contexts: Vec<u64>,
}

/// How the kernel was launched.
#[derive(Debug)]
pub struct Launch {
    /// In blocks.
    pub grid: [u32; 3],
    /// In threads.
    pub block: [u32; 3],
    /// The parameters' bytes.
    pub arguments: Option<Vec<u8>>,
}

/// The threads of one warp that have the exception. For a bad access, that is the whole warp.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Threads {
    /// Their block's index.
    pub block: [u32; 3],
    /// The index of the first.
    pub first: [u32; 3],
    /// The index of the last.
    pub last: [u32; 3],
}

fn open_plain(path: &Path) -> io::Result<File> {
    // Opening a pipe would never return.
    match path.metadata()?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is not a plain file")),
    }
}

/// Whether a file starts as a GPU's core dump does.
pub fn is_a_dump(path: &Path) -> bool {
    let mut start = Vec::new();
    let read =
        open_plain(path).and_then(|it| it.take(sections::START_BYTES).read_to_end(&mut start));
    read.is_ok() && sections::is_a_dump(&start)
}

impl Dump {
    /// Reads a file's tables and code, and none of the memory that it may hold.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::read(&ReadCache::new(open_plain(path)?))
    }

    /// Reads a dump that is in memory.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        Self::read(bytes)
    }

    fn read<'a>(file: impl ReadRef<'a>) -> Result<Self, Error> {
        let sections = Sections::read(file)?;
        let contexts = sections.all_rows(Kind::Contexts)?;
        let mut dump = Self {
            contexts: contexts.iter().map(|row| row.u64(0)).collect(),
            ..Self::default()
        };
        let Some(stop) = stop::find(&sections)? else {
            return Ok(dump);
        };
        let grids = sections.all_rows(Kind::Grids)?;
        let mut grid = (grids.iter()).find(|grid| Some(grid.u64(GRID_ID)) == stop.grid);
        let entry = grid.map(|grid| grid.u64(GRID_ENTRY));
        if let Some(address) = entry.or(stop.address)
            && let Some(code) = code_at(&sections, address)?
        {
            let kernel = code.kernel_at(address);
            if let Some(kernel) = &kernel {
                grid = grid.or(only_grid_of(&grids, kernel.address));
            }
            dump.kernel = kernel.map(|kernel| kernel.name);
            dump.frames = frames(&code, &stop);
        }
        if let Some(grid) = grid {
            dump.launch = Some(Launch {
                grid: grid.triple(GRID_BLOCKS),
                block: grid.triple(GRID_THREADS),
                arguments: sections.bytes_of(grid, Kind::Parameters)?.map(Vec::from),
            });
        }
        Ok(Self {
            exception: stop.exception,
            threads: stop.threads,
            is_exact: stop.is_exact,
            ..dump
        })
    }

    /// Such as `kernel.cu:9`: the innermost line that is known.
    pub fn source(&self) -> Option<String> {
        self.frames.iter().find_map(Frame::source)
    }
}

fn only_grid_of<'r, 'a>(grids: &'r [Row<'a>], entry: u64) -> Option<&'r Row<'a>> {
    let mut matching = grids.iter().filter(|grid| grid.u64(GRID_ENTRY) == entry);
    matching.next().filter(|_| matching.next().is_none())
}

/// The module that holds an address.
fn code_at<'a, R: ReadRef<'a>>(
    sections: &Sections<'a, R>,
    address: u64,
) -> Result<Option<Code<'a>>, Error> {
    let mut damage = None;
    for module in sections.all_rows(Kind::Modules)?.iter().rev() {
        match sections.bytes_of(module, Kind::Code)?.map(Code::parse) {
            Some(Ok(code)) if code.function_at(address).is_some() => {
                return Ok(Some(code));
            }
            Some(Err(error)) => damage = Some(error),
            _ => {}
        }
    }
    damage.map_or(Ok(None), Err)
}

fn frames(code: &Code, stop: &Stop) -> Vec<Frame> {
    // A thread runs on after a bad access, so its stack holds only while it is in the same function.
    let start = |address: Option<u64>| Some(code.function_at(address?)?.address);
    let has_stack = start(stop.address) == start(stop.thread_address);
    let returns = stop.returns.iter().copied().filter(|_| has_stack);
    code.frames(&Vec::from_iter(stop.address.into_iter().chain(returns)))
}
