//! One image, which is loaded only when it is needed, and the PTX in it.

use crate::error::{Error, cannot_read};
use crate::traced::{Host, TraceModule};
use cuda_image::{ImageKind, Member, MemberKind};
use memmap2::Mmap;
use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// Files of this size and above are mapped, so that only the parts in use take memory.
pub(crate) const MAP_FROM_BYTES: u64 = 1 << 20;
/// A pipe has no size to check beforehand.
const PIPE_LIMIT_BYTES: u64 = cuda_image::limits::MEMBER_BYTES;

/// An image that has not been loaded yet.
pub struct Input {
    /// What to call it. Not escaped.
    pub name: String,
    /// Its size, for progress bars and for sharing out work.
    pub size: u64,
    /// Set if it comes from a trace. `name` is then the process's folder.
    pub module: Option<TraceModule>,
    source: Source,
}

enum Source {
    File(PathBuf),
    /// A pipe can be read only once.
    Piped(Vec<u8>),
}

impl Input {
    /// A file or a pipe that the user named; `-` is stdin.
    pub fn named(path: &Path) -> Result<Self, Error> {
        if path == Path::new("-") {
            return Self::piped("<stdin>".into(), io::stdin())
                .map_err(cannot_read("stdin".as_ref()));
        }
        let name = exchange::packed::with_sources(path.display());
        let open = || {
            let metadata = fs::metadata(path)?;
            let refusal = if metadata.file_type().is_fifo() {
                return Self::piped(name, File::open(path)?);
            } else if metadata.is_dir() {
                "it is a folder"
            } else if !metadata.is_file() {
                "it is not a file or a pipe"
            } else if trace_format::capsule::Capsule::open(path).is_ok() {
                "it is a capsule; `cutape capsule FILE --export DIR` writes out its module"
            } else {
                return Ok(Self::file(name, path.into(), metadata.len(), None));
            };
            Err(io::Error::other(refusal))
        };
        open().map_err(cannot_read(path))
    }

    pub(crate) fn file(
        name: String,
        path: PathBuf,
        size: u64,
        module: Option<TraceModule>,
    ) -> Self {
        let source = Source::File(path);
        Self {
            name,
            size,
            module,
            source,
        }
    }

    /// A folder's entry, if it may hold CUDA code.
    pub(crate) fn found(path: &Path) -> Result<Option<Self>, Error> {
        let wanted = match fs::metadata(path) {
            // Nobody asked for a FIFO or a device, and reading one may never end.
            Ok(metadata) if !metadata.is_file() => false,
            _ if is_named_ptx(path) => true,
            Ok(_) => is_binary(&opening(path).map_err(cannot_read(path))?),
            Err(_) if path.is_symlink() => false,
            Err(error) => return Err(Error::Read(path.into(), error)),
        };
        wanted.then(|| Self::named(path)).transpose()
    }

    fn piped(name: String, pipe: impl Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        let size = pipe.take(PIPE_LIMIT_BYTES + 1).read_to_end(&mut bytes)? as u64;
        if size > PIPE_LIMIT_BYTES {
            let refusal = format!("it gives more than {PIPE_LIMIT_BYTES} bytes");
            return Err(io::Error::other(refusal));
        }
        let source = Source::Piped(bytes);
        Ok(Self {
            name,
            size,
            module: None,
            source,
        })
    }

    /// Reads or maps the image. No file stays open.
    pub fn load(&self) -> Result<Image<'_>, Error> {
        let (bytes, named_ptx) = match &self.source {
            Source::File(path) => (load(path).map_err(cannot_read(path))?, is_named_ptx(path)),
            Source::Piped(bytes) => (Bytes::Held(Cow::Borrowed(bytes)), false),
        };
        Ok(Image {
            name: &self.name,
            module: self.module.as_ref().map(|module| module.number),
            host: self
                .module
                .as_ref()
                .map(|module| module.host)
                .unwrap_or_default(),
            bytes,
            named_ptx,
        })
    }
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
    host: Host,
    bytes: Bytes<'a>,
    /// Its file name ends in `.ptx`.
    pub(crate) named_ptx: bool,
}

impl Image<'_> {
    /// All its bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Held(bytes) => bytes,
            Bytes::Mapped(map) => map,
        }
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
                machine: self.host.for_text(),
                source,
            });
            return all;
        }
        let found = cuda_image::members(self.bytes());
        let (mut fatbin, mut number) = (0, 0);
        let machines = self.host.for_members(&found.members);
        for (member, machine) in found.members.into_iter().zip(machines) {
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
                    machine,
                    source: PtxSource::Member(member),
                });
            }
        }
        let named = |problem| Error::Broken(self.name.into(), problem);
        all.problems = found.problems.into_iter().map(named).collect();
        all
    }
}

/// What [`Image::ptx`] found.
#[derive(Default)]
pub struct PtxTexts<'a> {
    /// In the order of the image.
    pub texts: Vec<Ptx<'a>>,
    /// Why parts of the image could not be searched. Each names the image.
    pub problems: Vec<Error>,
}

/// One PTX text. Several threads can load texts of one image at once.
pub struct Ptx<'a> {
    /// The path, or for a member `libx.so(module_0003_02.ptx)` with the name that `extract` gives
    /// it. Not escaped.
    pub name: String,
    pub(crate) machine: ptx_parser::Machine,
    source: PtxSource<'a>,
}

enum PtxSource<'a> {
    Plain(&'a [u8]),
    Member(Member<'a>),
}

impl Ptx<'_> {
    /// Decompresses the text if need be.
    pub fn text(&self) -> Result<Cow<'_, [u8]>, Error> {
        match &self.source {
            PtxSource::Plain(text) => Ok(Cow::Borrowed(text)),
            PtxSource::Member(member) => member
                .contents()
                .map_err(|why| Error::Broken(self.name.clone(), why)),
        }
    }
}
