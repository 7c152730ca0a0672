//! Reads a recorded case back, through `cutape`'s own commands.

use super::Case;
use serde_json::Value;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

/// The function that the test programs' `mark` calls.
pub const MARK: &str = "cuCtxGetApiVersion";

impl Case {
    #[track_caller]
    pub fn show(&self) -> String {
        self.cutape(&["show", "trace"]).exits(0).stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Vec<Value> {
        json_lines(
            &self
                .cutape(&[arguments, &["--json"]].concat())
                .exits(0)
                .stdout,
        )
    }

    #[track_caller]
    pub fn calls(&self) -> Vec<Value> {
        self.json(&["show", "trace"])
    }

    #[track_caller]
    pub fn calls_of(&self, function: &str) -> Vec<Value> {
        self.calls()
            .into_iter()
            .filter(|call| call["function"] == function)
            .collect()
    }

    /// The one call of `function`.
    #[track_caller]
    pub fn call(&self, function: &str) -> Value {
        only(self.calls_of(function))
    }

    /// The `kernel` object of each call that has one.
    #[track_caller]
    pub fn kernels(&self) -> Vec<Value> {
        let calls = self.calls();
        calls
            .iter()
            .map(|call| call["kernel"].clone())
            .filter(Value::is_object)
            .collect()
    }

    /// The summary of the one process.
    #[track_caller]
    pub fn summary(&self) -> Value {
        only(self.json(&["summary", "trace"]))
    }

    /// The names of the process folders, sorted.
    #[track_caller]
    pub fn processes(&self) -> Vec<String> {
        let mut names = names_in(&self.path("trace"));
        names.retain(|name| self.path("trace").join(name).join("meta.json").exists());
        names
    }

    #[track_caller]
    pub fn meta(&self, process: &str) -> Value {
        serde_json::from_str(&self.read(&format!("trace/{process}/meta.json"))).unwrap()
    }

    /// Extracts `input`, and gives the name and contents of each module file.
    #[track_caller]
    pub fn extract(&self, input: &str) -> Vec<(String, Vec<u8>)> {
        let _ = fs::remove_dir_all(self.path("out"));
        let outcome = self.cutape(&["extract", input, "--out", "out"]);
        assert!(matches!(outcome.code, 0 | 1), "{outcome:?}");
        module_files(&self.path("out"))
    }
}

#[track_caller]
pub fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
    text.lines().map(parse).collect()
}

#[track_caller]
pub fn only<T: std::fmt::Debug>(items: impl IntoIterator<Item = T>) -> T {
    let mut items: Vec<T> = items.into_iter().collect();
    assert_eq!(items.len(), 1, "expected one of: {items:?}");
    items.remove(0)
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("not a list: {value}"))
}

/// One key of each object.
pub fn column(rows: &[Value], key: &str) -> Vec<Value> {
    rows.iter().map(|row| row[key].clone()).collect()
}

#[track_caller]
pub fn address(value: &Value) -> u64 {
    let digits = value.as_str().and_then(|text| text.strip_prefix("0x"));
    u64::from_str_radix(
        digits.unwrap_or_else(|| panic!("not an address: {value}")),
        16,
    )
    .unwrap()
}

/// The numbers that the program passed to `mark`, in the order of `calls`.
pub fn marks<'a>(calls: impl IntoIterator<Item = &'a Value>) -> Vec<u64> {
    let marks = calls.into_iter().filter(|call| call["function"] == MARK);
    marks.map(|call| address(&call["args"]["ctx"])).collect()
}

/// Compares long lists without printing them.
#[track_caller]
pub fn assert_counts(found: &[u64], expected: RangeInclusive<u64>) {
    let wrong = found
        .iter()
        .zip(expected.clone())
        .find(|(found, expected)| *found != expected);
    assert_eq!(wrong, None, "(found, expected) in {expected:?}");
    assert_eq!(
        found.len(),
        expected.clone().count(),
        "the length of {expected:?}"
    );
}

/// How many calls of `function` a summary counts.
pub fn count_in(summary: &Value, function: &str) -> u64 {
    let row = list(&summary["functions"])
        .iter()
        .find(|row| row["name"] == function);
    row.map_or(0, |row| row["calls"].as_u64().unwrap())
}

#[track_caller]
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

/// Every file under `folder`, sorted.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// The name and contents of each `module_*` file under `folder`.
pub fn module_files(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let named = files_under(folder).into_iter().filter_map(|path| {
        let name = path.file_name()?.to_str()?.to_owned();
        name.starts_with("module_")
            .then(|| (name, fs::read(path).unwrap()))
    });
    named.collect()
}

/// Asserts that `files` are exactly these names and contents.
#[track_caller]
pub fn assert_files(files: &[(String, Vec<u8>)], expected: &[(&str, &[u8])]) {
    let names: Vec<_> = files.iter().map(|file| &file.0).collect();
    assert_eq!(
        names,
        expected.iter().map(|file| file.0).collect::<Vec<_>>()
    );
    for (found, (name, contents)) in files.iter().zip(expected) {
        assert!(
            found.1 == *contents,
            "{name} differs: {} bytes for {}",
            found.1.len(),
            contents.len()
        );
    }
}

#[track_caller]
pub fn assert_keys(object: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&object[key], value, "{key} of {object}");
    }
}
