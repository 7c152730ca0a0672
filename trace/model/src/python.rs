//! A Python stack with its names, and which of its lines is the user's own.

use cuda_api::text::{clipped, escape};
use regex::Regex;
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use std::fmt;
use std::sync::LazyLock;
use trace_format::limits::{PYTHON_FRAMES, PYTHON_NAME_CHARACTERS};
use trace_format::python::StackId;
use trace_format::read::Process;

const NAME_CHARACTERS: usize = 160;

/// A line of Python.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct PythonFrame {
    /// The file, as `traceback` names it.
    pub file: String,
    /// The line, or 0 for code that has none.
    pub line: u32,
    /// The function.
    pub function: String,
}

/// Whose code a file holds. The first is the likeliest to be what the user looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    /// A file of the user's.
    User,
    /// Text that has no file, as from `python -c` or `exec`.
    Typed,
    /// An installed package, or code that one has generated.
    Package,
    /// Python's own library, or the script that starts an installed command.
    Python,
}

impl Author {
    /// Judges a file by its name.
    pub fn of(file: &str) -> Self {
        static PATTERNS: LazyLock<[(Regex, Author); 3]> = LazyLock::new(|| {
            let package = r"(^|/)(site|dist)-packages/|\.egg/|/torchinductor_[^/]*/|/torch_compile_cache/|/[a-z2-7]{2}/c[a-z2-7]{51}\.py$|^<(eval_with_key>|attrs generated)";
            let python = r"/lib(64)?/python3\.[0-9]+t?/|^<frozen |/bin/[^/.]+$";
            [
                (package, Author::Package),
                (python, Author::Python),
                ("^<string>$", Author::Typed),
            ]
            .map(|(pattern, author)| (Regex::new(pattern).expect("it is valid"), author))
        });
        let found = PATTERNS.iter().find(|(pattern, _)| pattern.is_match(file));
        found.map_or(Self::User, |(_, author)| *author)
    }
}

impl PythonFrame {
    /// The file from its package on, or else its name alone. Not escaped.
    pub fn short_file(&self) -> &str {
        match self.file.rsplit_once("-packages/") {
            Some((_, inside)) => inside,
            None if self.file.starts_with('<') => &self.file,
            None => self.file.rsplit('/').next().unwrap_or(&self.file),
        }
    }

    /// Like its `Display`, with the whole path.
    pub fn in_full(&self) -> String {
        self.with_file(&self.file)
    }

    fn with_file(&self, file: &str) -> String {
        let function = clipped(&self.function, NAME_CHARACTERS);
        escape(&format!("{file}:{} in {function}", self.line)).into_owned()
    }
}

/// Such as `train.py:40 in step`, escaped.
impl fmt::Display for PythonFrame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.with_file(&clipped(self.short_file(), NAME_CHARACTERS)))
    }
}

/// Where in a Python program something happened. As JSON it is the keys to add to an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PythonStack {
    /// Innermost first.
    pub frames: Vec<PythonFrame>,
    /// The thread had no Python frames. These are of the last launch from a thread that had.
    pub is_frameless: bool,
}

impl PythonStack {
    /// Looks a stack up in the catalog.
    pub fn of(process: &Process, id: StackId) -> Option<Self> {
        let catalog = &process.catalog;
        let frame = |&(function, line): &(u32, u32)| {
            let function = catalog.python_functions.get(&function)?;
            Some(PythonFrame {
                file: clipped(&function.file, PYTHON_NAME_CHARACTERS),
                line,
                function: clipped(&function.name, PYTHON_NAME_CHARACTERS),
            })
        };
        let stack = catalog.python_stacks.get(&id.entry());
        let frames =
            stack.and_then(|one| one.frames.iter().take(PYTHON_FRAMES).map(frame).collect());
        let is_frameless = id.is_frameless();
        Some(Self {
            frames: frames.or(is_frameless.then(Vec::new))?,
            is_frameless,
        })
    }

    /// The innermost line of the user's own code, or the nearest thing to it.
    pub fn leading(&self) -> Option<&PythonFrame> {
        (self.frames.iter()).min_by_key(|frame| Author::of(&frame.file))
    }

    /// The same stack with only its leading line: equal for all that are shown alike.
    pub fn line_key(&self) -> Self {
        Self {
            frames: self.leading().into_iter().cloned().collect(),
            is_frameless: self.is_frameless,
        }
    }

    /// Adds its keys to a JSON object.
    pub fn add_to(&self, object: &mut serde_json::Value) {
        if let (Some(object), Ok(serde_json::Value::Object(keys))) =
            (object.as_object_mut(), serde_json::to_value(self))
        {
            object.extend(keys);
        }
    }
}

/// Its leading line, escaped.
impl fmt::Display for PythonStack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.leading() {
            Some(frame) if self.is_frameless => {
                write!(f, "no Python frames; last Python launch: {frame}")
            }
            Some(frame) => frame.fmt(f),
            None => f.write_str("no Python frames"),
        }
    }
}

impl Serialize for PythonStack {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if self.is_frameless {
            map.serialize_entry("python", &self.frames[..0])?;
            map.serialize_entry("python_waiting", &self.frames)?;
        } else {
            map.serialize_entry("python", &self.frames)?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leading(files: &[&str]) -> String {
        let frame = |(file, line): (&&str, u32)| PythonFrame {
            file: (*file).into(),
            line,
            function: "f".into(),
        };
        let stack = PythonStack {
            frames: files.iter().zip(1..).map(frame).collect(),
            is_frameless: false,
        };
        stack.to_string()
    }

    #[test]
    fn the_innermost_line_outside_installed_and_generated_code_leads() {
        let torch = "/venv/lib/python3.12/site-packages/torch/nn/linear.py";
        let others = [
            torch,
            "/tmp/torchinductor_me/ab/cabc.py",
            "<eval_with_key>.3",
            "/usr/lib/python3/dist-packages/a.py",
            "/usr/lib/python3.11/threading.py",
            "<frozen runpy>",
            "<string>",
        ];
        let files = [&others[..], &["/home/me/model.py", "/home/me/train.py"]].concat();
        assert_eq!(leading(&files), "model.py:8 in f");
        assert_eq!(leading(&others), "<string>:7 in f");
        let command = ["/usr/lib/python3.11/enum.py", torch, "/venv/bin/serve"];
        assert_eq!(leading(&command), "torch/nn/linear.py:2 in f");
    }
}
