//! Finds a call in a line, whatever stands before and after it.

use crate::text_log::limits::{CANDIDATES, NAME_BYTES};
use crate::text_log::{line, names};
use cuda_api::library::FAMILIES;

/// `function(arguments) -> status`.
#[derive(Debug, PartialEq)]
pub struct CallText<'a> {
    pub function: &'a str,
    pub arguments: &'a str,
    pub status: &'a str,
    /// What follows it on the line.
    pub rest: &'a str,
}

/// What a line holds. `start` is where the function's name begins.
#[derive(Debug, PartialEq)]
pub enum Found<'a> {
    Call {
        start: usize,
        call: CallText<'a>,
    },
    /// The first part of a call. Unless it `is_certain`, it may be source code or a message.
    Opening {
        start: usize,
        is_certain: bool,
    },
    Nothing,
}

impl Found<'_> {
    /// Where the call begins, if the line certainly starts one.
    pub fn start(&self) -> Option<usize> {
        match *self {
            Self::Call { start, .. }
            | Self::Opening {
                start,
                is_certain: true,
            } => Some(start),
            _ => None,
        }
    }
}

/// The first call in a line.
pub fn find(text: &str) -> Found<'_> {
    let mut first_of_cuda: Option<(&str, usize, &str, bool)> = None;
    let named = text
        .match_indices('(')
        .filter_map(|(open, _)| Some((name_ending(&text[..open])?, open)));
    for (function, open) in named.take(CANDIDATES) {
        let (start, inner) = (open - function.len(), &text[open + 1..]);
        let close = line::closing_bracket(inner);
        if let Some(call) = close.and_then(|close| call(function, inner, close)) {
            return Found::Call { start, call };
        }
        let may_go_on = close.is_none_or(|close| {
            let after = inner[close + 1..].trim();
            // HTML and JSON may have escaped the arrow.
            let has_arrow = ["->", "-&", "-\\"]
                .iter()
                .any(|arrow| after.starts_with(arrow));
            "->".starts_with(after) || has_arrow
        });
        if names::is_of_cuda(function) && first_of_cuda.is_none_or(|(.., goes_on)| !goes_on) {
            first_of_cuda = Some((function, start, inner, may_go_on));
        }
    }
    let Some((function, start, inner, may_go_on)) = first_of_cuda else {
        return Found::Nothing;
    };
    // Brackets or quotes that do not pair up spoil the arguments, but not the status.
    let before_arrow = inner.rsplit_once("->").map(|(before, _)| before.trim_end());
    let close = before_arrow.and_then(|before| before.strip_suffix(')'));
    match close.and_then(|arguments| call(function, inner, arguments.len())) {
        Some(call) => Found::Call { start, call },
        None if may_go_on => {
            let after_name = inner.trim_start_matches(is_of_name);
            let is_labelled = after_name.len() < inner.len() && after_name.starts_with(": ");
            let is_certain = is_labelled || inner.starts_with("...)");
            Found::Opening { start, is_certain }
        }
        None => Found::Nothing,
    }
}

/// Whether a line that holds no call has the end of one.
pub fn has_ending(text: &str) -> bool {
    let status = text
        .rsplit_once(") -> ")
        .and_then(|(_, after)| result(after));
    status.is_some_and(|(status, _)| status.starts_with("CUDA_") || status.contains("_STATUS_"))
}

fn is_of_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The name of a function at the end of a text.
fn name_ending(text: &str) -> Option<&str> {
    let last_bytes = text.len().saturating_sub(NAME_BYTES)..text.len();
    let text = last_bytes.into_iter().find_map(|from| text.get(from..))?;
    if let Some(before) = text.strip_suffix(']') {
        // cutape's name for a slot of a private table, such as `6bd5fb6c[1]`.
        let table = before.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let table = table.strip_suffix('[')?;
        let name = text.get(table.len().checked_sub(8)?..)?;
        return (name.bytes().take(8).all(|digit| digit.is_ascii_hexdigit())).then_some(name);
    }
    let before = text.trim_end_matches(is_of_name);
    let word = Some(&text[before.len()..]).filter(|word| !word.is_empty())?;
    if let Some(table) = before.strip_suffix("}::") {
        return Some(&text[table.rfind('{')?..]);
    }
    // Output with no line end, such as a progress bar, runs into the name.
    let mut endings = word.match_indices("cu").map(|(at, _)| &word[at..]);
    let is_library = |name: &str| (FAMILIES.iter()).any(|family| name.starts_with(family.prefix));
    let known = endings.find(|name| is_library(name) || names::function(name).is_some());
    Some(known.unwrap_or(word))
}

/// The call whose arguments end at `close`, if a status follows.
fn call<'a>(function: &'a str, inner: &'a str, close: usize) -> Option<CallText<'a>> {
    let (status, rest) = result(inner[close + 1..].trim_start().strip_prefix("->")?)?;
    names::is_traced(function, status).then_some(CallText {
        function,
        arguments: &inner[..close],
        status,
        rest,
    })
}

/// Splits off what a function returned: a word, or something in brackets or quotes.
fn result(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let length = match text.chars().next()? {
        '(' => text.find(')')? + 1,
        '"' => text[1..].find('"')? + 2,
        _ => {
            let unsigned = text.strip_prefix('-').unwrap_or(text);
            text.len() - unsigned.trim_start_matches(is_of_name).len()
        }
    };
    (length > 0).then(|| text.split_at(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_code_and_messages_are_no_calls() {
        for text in [
            "the result (3) -> 4",
            "    def forward(self, x: Tensor) -> Tensor:",
            "def current_device() -> int:",
            "    def cuda(self, device: int) -> Self:",
            "    err, = cuda.cuInit(0)",
            "cuMemAlloc(&p, size) failed",
            "auto f(int x) -> UINT32",
        ] {
            assert_eq!(find(text).start(), None, "{text}");
        }
    }
}
