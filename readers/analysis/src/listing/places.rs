//! Tells whether a pattern matches where a call was made: its Python lines or its ranges.

use foldhash::HashMap;
use regex::Regex;
use trace_format::python::StackId;
use trace_model::{Author, Event, PythonFrame, PythonStack, State};

#[derive(Default)]
pub struct Places {
    /// By process and stack.
    stacks: HashMap<(usize, StackId), bool>,
    /// The last answer on ranges, with its process, its thread and the count of changes.
    ranges: Option<((usize, u32, u64), bool)>,
    /// Whether any call's ranges have matched.
    pub has_matched_range: bool,
}

/// Frames inside packages are left out, or `module` would match most of PyTorch.
fn stack_matches(stack: &PythonStack, only: &Regex) -> bool {
    let is_own = |frame: &&PythonFrame| Author::of(&frame.file) <= Author::Typed;
    let mut frames = stack.frames.iter().filter(is_own).chain(stack.leading());
    // A pattern that is meant for a kernel must not match the name of a project's folder or script.
    let has = |part: &str| only.as_str().contains(part);
    frames.any(|frame| {
        let is_at = |file: &str| only.is_match(&format!("{file}:{}", frame.line));
        (has("/") && is_at(&frame.file))
            || ((has(":") || has(".py")) && is_at(frame.short_file()))
            || ((has("<") || !frame.function.starts_with('<')) && only.is_match(&frame.function))
    })
}

impl Places {
    #[inline]
    pub fn matches(&mut self, only: &Regex, event: &Event, state: &State) -> bool {
        (state.ranges.changes > 0 && self.ranges_match(only, event, state))
            || (event.raw.python.is_known()
                && *(self.stacks.entry((event.raw.process, event.raw.python)))
                    .or_insert_with(|| event.python().is_some_and(|one| stack_matches(&one, only))))
    }

    fn ranges_match(&mut self, only: &Regex, event: &Event, state: &State) -> bool {
        let key = (event.raw.process, event.raw.thread, state.ranges.changes);
        self.ranges.take_if(|(known, _)| *known != key);
        let (_, matches) = *self.ranges.get_or_insert_with(|| {
            let mut ranges = state.ranges.of(event).iter();
            (key, ranges.any(|range| only.is_match(&range.name)))
        });
        self.has_matched_range |= matches;
        matches
    }
}
