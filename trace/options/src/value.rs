//! The types of the options' values, each with its parser.

use crate::size::{self, NotASize};
use cuda_audit::families::{self, FAMILIES};
use regex::Regex;
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// A type that an option can have.
pub trait Value: Sized {
    /// How it is typed on the command line.
    const FORM: Form;
    /// What an option has that is not given and has no default.
    const UNSET: Option<Self> = None;
    /// Its type in `meta.json`.
    type Stored;

    /// Reads a flag's or a variable's value.
    fn parse(text: &OsStr) -> Result<Self, Invalid>;

    /// Its value in `meta.json`.
    fn stored(&self) -> Self::Stored;
}

/// How a value is typed on the command line. The texts are placeholders for the help.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// The flag takes no value, and the variable takes 1 or 0.
    Switch,
    /// One piece of text.
    Text(&'static str),
    /// Pieces of text. The flag may be repeated, and the variable has commas between them.
    List(&'static str),
    /// One of these words.
    Word(&'static str, &'static [&'static str]),
    /// A folder's path.
    Folder,
    /// A library's path or name.
    Library,
}

/// Why a text is no value of its option.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Invalid {
    #[error("{0:?} is neither 1 nor 0")]
    Switch(String),
    #[error("{0:?} is neither all nor off")]
    Marks(String),
    #[error("{0:?} is none of cublas, cublasLt, cudnn, cufft, cusparse, nvml, nccl and all")]
    Library(String),
    #[error(transparent)]
    Size(#[from] NotASize),
    #[error("{0:?} is too small: give at least 256K")]
    TooLittleKept(String),
    #[error("{0:?} is not a compute capability such as 8.6")]
    Capability(String),
    #[error(transparent)]
    Number(#[from] std::num::ParseIntError),
    #[error(transparent)]
    Regex(#[from] regex::Error),
    #[error("give a regex; \".\" matches every kernel")]
    NoRegex,
    #[error("@{text} names no {noun}: they count from 1, as in @3, @3-5 or @3-")]
    Range { text: String, noun: &'static str },
    #[error("{0:?} is not FUNCTION:ERROR[@N], as in cuMemAlloc:OUT_OF_MEMORY@3")]
    Rule(String),
    #[error(
        "{0:?} is no function that cutape knows; `cutape summary` lists those that a program calls"
    )]
    Function(String),
    #[error("{0:?} is no error: give a name such as CUDA_ERROR_OUT_OF_MEMORY, or its number")]
    Status(String),
}

impl Invalid {
    /// The message on one line. That of a regex is a drawing that ends with the cause.
    pub fn last_line(&self) -> String {
        let message = self.to_string();
        message.lines().last().unwrap_or_default().to_owned()
    }
}

impl<T: Value> Value for Option<T> {
    const FORM: Form = T::FORM;
    const UNSET: Option<Self> = Some(None);
    type Stored = Option<T::Stored>;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        T::parse(text).map(Some)
    }

    fn stored(&self) -> Self::Stored {
        self.as_ref().map(T::stored)
    }
}

impl Value for bool {
    const FORM: Form = Form::Switch;
    const UNSET: Option<Self> = Some(false);
    type Stored = bool;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        let text = text.to_string_lossy();
        match text.to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Ok(true),
            "0" | "false" | "no" | "off" => Ok(false),
            _ => Err(Invalid::Switch(text.into())),
        }
    }

    fn stored(&self) -> bool {
        *self
    }
}

impl Value for Regex {
    const FORM: Form = Form::Text("REGEX");
    type Stored = String;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        Ok(Regex::new(&text.to_string_lossy())?)
    }

    fn stored(&self) -> String {
        self.to_string()
    }
}

/// The path of a folder, or with `IS_LIBRARY` of a library.
pub struct Path<const IS_LIBRARY: bool>(pub PathBuf);
/// A folder's path.
pub type Folder = Path<false>;
/// A library's path, or a name for the loader to find.
pub type Library = Path<true>;

impl<const IS_LIBRARY: bool> Value for Path<IS_LIBRARY> {
    const FORM: Form = match IS_LIBRARY {
        true => Form::Library,
        false => Form::Folder,
    };
    type Stored = String;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        Ok(Self(text.into()))
    }

    fn stored(&self) -> String {
        self.0.display().to_string()
    }
}

/// A number of bytes.
#[derive(Clone, Copy)]
pub struct Size(pub u64);

impl Value for Size {
    const FORM: Form = Form::Text("SIZE");
    type Stored = u64;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        Ok(Self(size::parse(&text.to_string_lossy())?))
    }

    fn stored(&self) -> u64 {
        self.0
    }
}

/// A number of bytes that is large enough for `--keep`.
#[derive(Clone, Copy)]
pub struct KeepSize(pub u64);

impl Value for KeepSize {
    const FORM: Form = Size::FORM;
    type Stored = u64;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        match Size::parse(text)?.0 {
            bytes if bytes < 256 << 10 => Err(Invalid::TooLittleKept(text.display().to_string())),
            bytes => Ok(Self(bytes)),
        }
    }

    fn stored(&self) -> u64 {
        self.0
    }
}

/// Which launches get progress marks, other than by default.
#[derive(Clone, Copy, PartialEq)]
pub enum MarkChoice {
    /// Every launch.
    All,
    /// None.
    Off,
}

impl Value for MarkChoice {
    const FORM: Form = Form::Word("WHICH", &["all", "off"]);
    type Stored = String;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        match text.to_str() {
            Some("all") => Ok(Self::All),
            Some("off") => Ok(Self::Off),
            _ => Err(Invalid::Marks(text.display().to_string())),
        }
    }

    fn stored(&self) -> String {
        if *self == Self::All { "all" } else { "off" }.to_owned()
    }
}

/// The libraries whose calls are recorded, as the user listed them. The auditor reads the list.
pub struct LibraryChoice(pub String);

impl Value for LibraryChoice {
    const FORM: Form = Form::List("LIST");
    type Stored = String;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        let text = text.to_string_lossy();
        let is_unknown = |word: &&[u8]| !FAMILIES.iter().any(|family| family.answers_to(word));
        match families::names(text.as_bytes()).find(is_unknown) {
            Some(word) => Err(Invalid::Library(String::from_utf8_lossy(word).into())),
            None => Ok(Self(text.to_string())),
        }
    }

    fn stored(&self) -> String {
        self.0.clone()
    }
}

/// A compute capability such as `8.6`.
#[derive(Clone, Copy)]
pub struct Capability {
    /// The number before the dot.
    pub major: u16,
    /// The number after it, unless the device's own is to stay.
    pub minor: Option<u16>,
}

impl Value for Capability {
    const FORM: Form = Form::Text("X.Y");
    type Stored = String;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        let text = text.to_string_lossy();
        let (major, minor) = text.trim().split_once('.').unwrap_or_default();
        match (major.parse(), minor.parse().ok()) {
            (Ok(major), minor @ Some(_)) => Ok(Self { major, minor }),
            _ => Err(Invalid::Capability(text.into())),
        }
    }

    fn stored(&self) -> String {
        let major = self.major;
        (self.minor).map_or(major.to_string(), |minor| format!("{major}.{minor}"))
    }
}

/// Some of the launches of some kernels: `KERNEL_REGEX[@N[-M]]`.
#[derive(Clone)]
pub struct LaunchChoice {
    /// Matches the kernels' names.
    pub kernels: Regex,
    /// Which of each kernel's launches, from 1. Each option says what it means to give none.
    pub launches: Option<RangeInclusive<u64>>,
    /// As the user gave it.
    pub text: String,
}

impl Value for LaunchChoice {
    const FORM: Form = Form::Text("KERNEL_REGEX[@N[-M]]");
    type Stored = String;

    fn parse(text: &OsStr) -> Result<Self, Invalid> {
        let text = text.to_string_lossy().into_owned();
        if text.is_empty() {
            return Err(Invalid::NoRegex);
        }
        let (kernels, launches) = split_range(&text, "launch")?;
        Ok(Self {
            kernels: Regex::new(kernels)?,
            launches,
            text,
        })
    }

    fn stored(&self) -> String {
        self.text.clone()
    }
}

/// Splits `@N`, `@N-M` or `@N-` off the end of a text. The numbers count what `noun` names.
pub fn split_range<'a>(
    text: &'a str,
    noun: &'static str,
) -> Result<(&'a str, Option<RangeInclusive<u64>>), Invalid> {
    let Some((before, range)) = text.rsplit_once('@') else {
        return Ok((text, None));
    };
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let last = match last {
        "" => Ok(u64::MAX),
        _ => last.parse(),
    };
    match (first.parse(), last) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok((before, Some(first..=last))),
        _ => Err(Invalid::Range {
            text: range.to_owned(),
            noun,
        }),
    }
}
