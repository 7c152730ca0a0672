//! Names the frames of the stacks that `--backtrace` recorded, and says which library called.

mod debug_files;
pub mod python;
mod symbols;

use foldhash::HashMap;
use serde::Serialize;
use std::rc::Rc;
use symbols::Place;
use trace_format::catalog::Catalog;

/// The frames that are shown as text.
const SHOWN_FRAMES: usize = 24;
const NAME_CHARACTERS: usize = 160;

/// A function on a stack. One that was inlined has a frame of its own.
#[derive(Clone, Debug, Serialize)]
pub struct Frame {
    /// The executable or library, unless the code lay in none.
    pub object: Option<String>,
    /// The return address as that file has it.
    pub offset: String,
    /// The function, demangled, if the file is at hand, unchanged, and has a symbol for it.
    pub function: Option<String>,
    /// The source file, if there is debug information too.
    pub file: Option<String>,
    /// The line there.
    pub line: Option<u32>,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl std::fmt::Display for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let object = self.object.as_deref().map_or("?", file_name);
        let Some(function) = &self.function else {
            return write!(f, "{object}+{}", self.offset);
        };
        f.write_str(&cuda_api::text::clipped(function, NAME_CHARACTERS))?;
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => write!(f, " at {file}:{line}"),
            None => write!(f, " in {object}"),
        }
    }
}

/// The frames that a Python stack does not stand for: not the interpreter's, nor those that start it.
pub fn outside_python(frames: &[Frame]) -> Rc<[Frame]> {
    let object = |frame: &Frame| file_name(frame.object.as_deref().unwrap_or("")).to_owned();
    let is_interpreter = |frame: &&Frame| {
        let name = object(frame);
        let version = name.trim_start_matches("lib").strip_prefix("python");
        version.is_some_and(|version| version.is_empty() || version.starts_with('3'))
    };
    let mut kept = Vec::from_iter(
        frames
            .iter()
            .filter(|frame| !is_interpreter(frame))
            .cloned(),
    );
    while kept
        .pop_if(|frame| object(frame).starts_with("libc.so"))
        .is_some()
    {}
    kept.into()
}

/// A stack as lines of text, innermost first. A run of nameless frames takes one. Not escaped.
pub fn lines(frames: &[Frame]) -> Vec<String> {
    let nameless =
        |a: &Frame, b: &Frame| a.function.is_none() && b.function.is_none() && a.object == b.object;
    // What lies beyond `main` is the same in every program.
    let main = frames
        .iter()
        .rposition(|frame| frame.function.as_deref() == Some("main"));
    let mut runs = frames[..main.map_or(frames.len(), |main| main + 1)].chunk_by(nameless);
    let line = |run: &[Frame]| match run.len() {
        1 => format!("from {}", run[0]),
        length => format!("from {} and {} more there", run[0], length - 1),
    };
    let mut lines: Vec<_> = runs.by_ref().take(SHOWN_FRAMES).map(line).collect();
    if let more @ 1.. = runs.flatten().count() {
        lines.push(format!(
            "from {more} more frames (`cutape show --json` lists all)"
        ));
    }
    lines
}

/// Resolves the stacks of one process. Each file is read once, when it is first needed.
#[derive(Default)]
pub struct Resolver {
    /// By object and return address.
    places: HashMap<(u32, u64), Vec<Place>>,
    stacks: HashMap<u32, Rc<[Frame]>>,
}

impl Resolver {
    /// The frames of a stack, innermost first.
    pub fn frames(&mut self, catalog: &Catalog, id: u32) -> Option<Rc<[Frame]>> {
        if let Some(known) = self.stacks.get(&id) {
            return Some(known.clone());
        }
        let mut frames = Vec::new();
        let recorded = &catalog.stacks.get(&id)?.frames;
        for &(object, offset) in recorded.iter().take(trace_format::limits::FRAMES) {
            if !self.places.contains_key(&(object, offset)) {
                self.resolve_object(catalog, object);
            }
            frames.extend(self.places[&(object, offset)].iter().map(|place| Frame {
                object: catalog.objects.get(&object).map(|known| known.path.clone()),
                offset: format!("{offset:#x}"),
                function: place.function.clone(),
                file: place.file.clone(),
                line: place.line,
            }));
        }
        Some(self.stacks.entry(id).or_insert(frames.into()).clone())
    }

    fn resolve_object(&mut self, catalog: &Catalog, object: u32) {
        let frames = catalog.stacks.values().flat_map(|stack| &stack.frames);
        let mut offsets: Vec<_> = frames
            .filter(|frame| frame.0 == object)
            .map(|frame| frame.1)
            .collect();
        offsets.sort_unstable();
        offsets.dedup();
        let found = catalog
            .objects
            .get(&object)
            .and_then(|known| symbols::resolve(known, &offsets));
        let found = found.unwrap_or_else(|| vec![vec![Place::default()]; offsets.len()]);
        self.places.extend(
            offsets
                .into_iter()
                .map(|offset| (object, offset))
                .zip(found),
        );
    }
}

/// The launches that one executable or library made.
#[derive(Debug, Serialize)]
pub struct CallerRow {
    /// Its file name.
    pub library: String,
    /// Its launches of kernels and graphs that have a stack.
    pub launches: u64,
}

/// Groups launches, counted by stack, by the first library above the CUDA runtime. Most first.
pub(crate) fn callers(catalog: &Catalog, launches: &HashMap<u32, u64>) -> Vec<CallerRow> {
    let mut totals = std::collections::BTreeMap::<&str, u64>::new();
    for (stack, count) in launches {
        let frames = catalog
            .stacks
            .get(stack)
            .into_iter()
            .flat_map(|stack| &stack.frames);
        let mut libraries =
            frames.filter_map(|frame| Some(file_name(&catalog.objects.get(&frame.0)?.path)));
        let library = libraries.find(|name| !name.starts_with("libcudart"));
        *totals.entry(library.unwrap_or("unknown")).or_default() += count;
    }
    let row = |(library, launches): (&str, u64)| CallerRow {
        library: library.to_owned(),
        launches,
    };
    let mut rows: Vec<_> = totals.into_iter().map(row).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.launches));
    rows
}
