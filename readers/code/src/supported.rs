//! The list of instruction forms that `ptx stats --supported` reads.

use crate::error::Error;
use crate::input::Input;
use std::collections::HashSet;
use std::path::Path;

/// The forms that a compiler has. In a form, `*` stands for any text.
#[derive(Default)]
pub struct Supported {
    exact: HashSet<String>,
    patterns: Vec<String>,
}

impl Supported {
    /// Takes the first word of each line, so that a table from `ptx stats` is a list too.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let input = Input::named(path)?;
        let image = input.load()?;
        let text = String::from_utf8_lossy(image.bytes());
        let mut supported = Self::default();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            let mut words = line
                .split('#')
                .next()
                .unwrap_or_default()
                .split_whitespace();
            let Some(form) = words.next() else { continue };
            let is_form = form
                .starts_with(|first: char| first.is_ascii_alphabetic() || first == '*')
                && form.chars().all(|character| {
                    character.is_ascii_alphanumeric() || "._:*".contains(character)
                });
            if !is_form || !words.all(|word| word.parse::<u64>().is_ok()) {
                let line: String = line.trim().chars().take(80).collect();
                return Err(Error::NotAForm(input.name.clone(), index + 1, line));
            }
            if form.contains('*') {
                supported.patterns.push(form.into());
            } else {
                supported.exact.insert(form.into());
            }
        }
        Ok(supported)
    }

    /// Whether a form is on the list, or matches a pattern there.
    pub fn has(&self, form: &str) -> bool {
        self.exact.contains(form) || self.patterns.iter().any(|pattern| matches(pattern, form))
    }
}

/// Whether `form` fits a pattern that has a `*`, which stands for any text.
fn matches(pattern: &str, form: &str) -> bool {
    let mut pieces = pattern.split('*');
    let (first, last) = (
        pieces.next().unwrap_or_default(),
        pieces.next_back().unwrap_or_default(),
    );
    let middle = form
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text_and_the_rest_is_anchored() {
        for pattern in [
            "*",
            "ld.*",
            "*.f32",
            "ld.*.f32",
            "ld*nc*",
            "ld.global.nc.f32*",
        ] {
            assert!(matches(pattern, "ld.global.nc.f32"), "{pattern}");
        }
        for pattern in ["global*", "*.nc", "ld.*nc*global*", "ld.global.nc.f32*2"] {
            assert!(!matches(pattern, "ld.global.nc.f32"), "{pattern}");
        }
    }
}
