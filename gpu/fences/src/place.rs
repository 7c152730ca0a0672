//! Finds where an instruction stands: in the source, through `.loc`, and in the PTX.

use ptx_parser::ast::{Loc, Module, Position, Span, StatementKind};
use std::collections::HashMap;
use std::fmt;

/// Parts of the paths of the toolkit's headers. A kernel's author cannot edit a fence there.
const TOOLKIT: [&str; 10] = [
    "/include/cccl/",
    "/include/cuda/",
    "/include/crt/",
    "/include/cub/",
    "/include/cooperative_groups",
    "/include/cuda_",
    "/include/device_atomic_functions",
    "/include/device_functions",
    "/include/sm_",
    "/libcudacxx/",
];
/// Deeper than any real chain of inlined calls.
const DEPTH: usize = 256;

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Line {
    /// As `.file` gives it.
    pub file: String,
    /// From 1.
    pub line: u32,
}

/// Where an instruction stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// Its line outside the toolkit's headers, then each call through which it was inlined.
    /// Empty without `.loc`.
    pub lines: Vec<Line>,
    /// Its line in the PTX.
    pub ptx_line: u32,
}

/// With the file's name and not its folder.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.file.rsplit(['/', '\\']).next().unwrap_or_default();
        write!(f, "{name}:{}", self.line)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.lines.first() {
            Some(line) => line.fmt(f),
            None => write!(f, "PTX line {}", self.ptx_line),
        }
    }
}

/// Follows the `.loc` directives of a module in order.
pub struct Places<'t> {
    files: HashMap<u64, &'t str>,
    line_starts: Vec<usize>,
    callers: HashMap<Position, Position>,
    current: Option<Position>,
}

impl<'t> Places<'t> {
    pub fn new(module: &'t Module<'t>) -> Self {
        let files = module
            .statements
            .iter()
            .filter_map(|statement| match &statement.kind {
                StatementKind::File(file) => Some((file.index, file.path.trim_matches('"'))),
                _ => None,
            });
        Self {
            files: files.collect(),
            line_starts: module
                .source
                .match_indices('\n')
                .map(|(at, _)| at + 1)
                .collect(),
            callers: HashMap::new(),
            current: None,
        }
    }

    pub fn enter_function(&mut self) {
        self.callers.clear();
        self.current = None;
    }

    pub fn pass(&mut self, loc: &Loc) {
        if loc.intermediate {
            return;
        }
        self.current = Some(loc.position);
        match &loc.inlined {
            Some(inlined) => self.callers.insert(loc.position, inlined.1),
            None => self.callers.remove(&loc.position),
        };
    }

    /// The position, then those of the calls through which it was inlined. Empty if it is unknown.
    pub fn chain(&self) -> Vec<Position> {
        let start = self.current.filter(|position| position.line > 0);
        let caller = |inner: &Position| self.callers.get(inner).copied().filter(|c| c != inner);
        std::iter::successors(start, caller).take(DEPTH).collect()
    }

    pub fn of(&self, span: Span) -> Place {
        let line = |position: Position| {
            let file = self
                .files
                .get(&position.file.into())
                .filter(|_| position.line > 0)?;
            Some(Line {
                file: (*file).to_owned(),
                line: position.line,
            })
        };
        let mut lines: Vec<_> = self.chain().into_iter().filter_map(line).collect();
        let is_own = |line: &Line| !TOOLKIT.iter().any(|part| line.file.contains(part));
        lines.drain(..lines.iter().position(is_own).unwrap_or(0));
        let before = self
            .line_starts
            .partition_point(|&start| start <= span.start as usize);
        Place {
            lines,
            ptx_line: before as u32 + 1,
        }
    }
}
