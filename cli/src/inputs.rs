//! Turns the paths on a command line into images, each loaded only when it is needed.

mod trace;

use anyhow::{Context, Result, anyhow, bail};
use cuda_image::{ImageKind, Member, MemberKind};
use memmap2::Mmap;
use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use walkdir::WalkDir;

pub use trace::TraceModule;

/// Files of this size and above are mapped, so that only the parts in use take memory.
const MAP_FROM_BYTES: u64 = 1 << 20;
/// A pipe has no size to check beforehand.
const PIPE_LIMIT_BYTES: u64 = cuda_image::limits::MEMBER_BYTES;

/// What [`collect`] found.
#[derive(Default)]
pub struct Inputs {
    /// In the order of the command line, and by name within a folder.
    pub inputs: Vec<Input>,
    /// One error for each path that could not be read. Each names its path.
    pub problems: Vec<anyhow::Error>,
    /// What the user should know of the traces among them.
    pub notes: Vec<String>,
    /// How many of the paths are traces, which may rightly hold no module.
    pub traces: usize,
}

/// Lists the images at `paths`. A trace gives its modules. A file that is named is always taken. From a folder, at any
/// depth, come the files named `*.ptx` and those that open like a fatbin, an ELF file or an
/// archive. Links to folders are followed only if they are named.
pub fn collect(paths: &[PathBuf]) -> Inputs {
    let mut found = Inputs::default();
    for path in paths {
        if trace_format::read::is_trace(path) || crate::packed::is_bundle(path) {
            found.traces += 1;
            found.add_trace(path);
        } else if path.is_dir() {
            found.add_folder(path);
        } else {
            found.add(Input::named(path).map(Some));
        }
    }
    found
}

impl Inputs {
    fn add(&mut self, input: Result<Option<Input>>) {
        match input {
            Ok(input) => self.inputs.extend(input),
            Err(problem) => self.problems.push(problem),
        }
    }

    fn add_folder(&mut self, folder: &Path) {
        for entry in WalkDir::new(folder).sort_by_file_name() {
            self.add(match entry {
                Ok(entry) => Input::found(entry.path()),
                Err(error) => {
                    let what = cannot_read(error.path().unwrap_or(folder));
                    Err(match error.io_error() {
                        Some(cause) => anyhow!("{what}: {cause}"),
                        None => anyhow!("{what}: {error}"),
                    })
                }
            });
        }
    }
}

/// An image that has not been loaded yet.
#[derive(Clone)]
pub struct Input {
    /// What to call it. Not escaped.
    pub name: String,
    /// Its size, for progress bars and for sharing out work.
    pub size: u64,
    /// Set if it comes from a trace. `name` is then the process's folder.
    pub module: Option<TraceModule>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    File(PathBuf),
    /// A pipe can be read only once.
    Piped(Arc<Vec<u8>>),
}

impl Input {
    /// A file or a pipe that the user named; `-` is stdin.
    pub fn named(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::piped("<stdin>".into(), io::stdin()).context("cannot read stdin");
        }
        let name = path.display().to_string();
        let open = || {
            let metadata = fs::metadata(path)?;
            if metadata.is_file() {
                if trace_format::capsule::Capsule::open(path).is_ok() {
                    bail!(
                        "it is a capsule; `cutape capsule FILE --export DIR` writes out its module"
                    );
                }
                let source = Source::File(path.into());
                Ok(Self {
                    name,
                    size: metadata.len(),
                    module: None,
                    source,
                })
            } else if metadata.file_type().is_fifo() {
                Self::piped(name, File::open(path)?)
            } else if metadata.is_dir() {
                bail!("it is a folder")
            } else {
                bail!("it is not a file or a pipe")
            }
        };
        open().with_context(|| cannot_read(path))
    }

    /// A folder's entry, if it may hold CUDA code.
    fn found(path: &Path) -> Result<Option<Self>> {
        let wanted = match fs::metadata(path) {
            // Nobody asked for a FIFO or a device, and reading one may never end.
            Ok(metadata) if !metadata.is_file() => false,
            _ if is_named_ptx(path) => true,
            Ok(_) => is_binary(&opening(path).with_context(|| cannot_read(path))?),
            Err(_) if path.is_symlink() => false,
            Err(error) => return Err(error).context(cannot_read(path)),
        };
        wanted.then(|| Self::named(path)).transpose()
    }

    fn piped(name: String, pipe: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        let size = pipe.take(PIPE_LIMIT_BYTES + 1).read_to_end(&mut bytes)? as u64;
        if size > PIPE_LIMIT_BYTES {
            bail!("it gives more than {PIPE_LIMIT_BYTES} bytes");
        }
        let source = Source::Piped(Arc::new(bytes));
        Ok(Self {
            name,
            size,
            module: None,
            source,
        })
    }

    /// Reads or maps the image. No file stays open.
    pub fn load(&self) -> Result<Image<'_>> {
        let (bytes, named_ptx) = match &self.source {
            Source::File(path) => (
                load(path).with_context(|| cannot_read(path))?,
                is_named_ptx(path),
            ),
            Source::Piped(bytes) => (Bytes::Held(Cow::Borrowed(bytes)), false),
        };
        Ok(Image {
            name: &self.name,
            module: self.module.as_ref().map(|module| module.number),
            bytes,
            named_ptx,
        })
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn is_named_ptx(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("ptx"))
}

fn is_binary(bytes: &[u8]) -> bool {
    !matches!(
        cuda_image::classify(bytes),
        ImageKind::Ptx | ImageKind::Unknown
    )
}

fn opening(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

enum Bytes<'a> {
    Held(Cow<'a, [u8]>),
    Mapped(Mmap),
}

fn load(path: &Path) -> io::Result<Bytes<'static>> {
    let mut file = File::open(path)?;
    if file.metadata()?.len() >= MAP_FROM_BYTES {
        // SAFETY: the mapping is read-only. Like every tool that maps its inputs, we rely on no
        // other process changing the file while we read it.
        if let Ok(map) = unsafe { Mmap::map(&file) } {
            return Ok(Bytes::Mapped(map));
        }
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Bytes::Held(Cow::Owned(bytes)))
}

/// A loaded input.
pub struct Image<'a> {
    name: &'a str,
    module: Option<u32>,
    bytes: Bytes<'a>,
    named_ptx: bool,
}

impl Image<'_> {
    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Held(bytes) => bytes,
            Bytes::Mapped(map) => map,
        }
    }

    /// Whether its file name ends in `.ptx`.
    pub fn is_named_ptx(&self) -> bool {
        self.named_ptx
    }

    fn member_name(&self, module: u32, member: usize) -> String {
        let file = cuda_image::module_dump::file_name(module, member, "ptx");
        match self.module {
            Some(_) => format!("{}/{file}", self.name),
            None => format!("{}({file})", self.name),
        }
    }

    /// All PTX in the image, still compressed. A file named `*.ptx`, or in no binary format that
    /// we know, is one text whatever its bytes, so that the parser can say what is wrong with it.
    pub fn ptx(&self) -> PtxTexts<'_> {
        let mut all = PtxTexts::default();
        if self.named_ptx || !is_binary(self.bytes()) {
            let source = PtxSource::Plain(self.bytes());
            all.texts.push(Ptx {
                name: self
                    .module
                    .map_or(self.name.into(), |module| self.member_name(module, 1)),
                source,
            });
            return all;
        }
        let found = cuda_image::members(self.bytes());
        let (mut fatbin, mut number) = (0, 0);
        for member in found.members {
            number = if member.fatbin == fatbin || self.module.is_some() {
                number + 1
            } else {
                1
            };
            fatbin = member.fatbin;
            if member.kind == MemberKind::Ptx {
                let name = self.member_name(self.module.unwrap_or(fatbin as u32 + 1), number);
                all.texts.push(Ptx {
                    name,
                    source: PtxSource::Member(member),
                });
            }
        }
        let named = |problem| anyhow!("{}: {problem}", self.name);
        all.problems = found.problems.into_iter().map(named).collect();
        all
    }
}

/// What [`Image::ptx`] found.
#[derive(Default)]
pub struct PtxTexts<'a> {
    pub texts: Vec<Ptx<'a>>,
    /// Why parts of the image could not be searched. Each names the image.
    pub problems: Vec<anyhow::Error>,
}

/// One PTX text. Several threads can load texts of one image at once.
pub struct Ptx<'a> {
    /// The path, or for a member `libx.so(module_0003_02.ptx)` with the name that `extract` gives
    /// it. Not escaped.
    pub name: String,
    source: PtxSource<'a>,
}

enum PtxSource<'a> {
    Plain(&'a [u8]),
    Member(Member<'a>),
}

impl Ptx<'_> {
    /// Decompresses the text if need be.
    pub fn text(&self) -> Result<Cow<'_, [u8]>> {
        match &self.source {
            PtxSource::Plain(text) => Ok(Cow::Borrowed(text)),
            PtxSource::Member(member) => member.contents().with_context(|| self.name.clone()),
        }
    }
}

#[cfg(test)]
mod tests;
