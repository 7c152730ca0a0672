//! Saves each image that the program loads, before the driver sees it.

use crate::forward::Open;
use crate::memory;
use crate::process::Process;
use crate::shelter::{self, lock};
use crate::thread::Thread;
use cuda_api::Argument;
use cuda_image::MemberKind;
use cuda_image::module_dump::{Problem, Written};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use trace_format::catalog::{Entry, Module, Param};
use trace_format::record::{PieceKind, Spot};

/// What an argument's address leads to.
#[derive(Clone, Copy)]
pub enum Source {
    /// An image, which must itself say where it ends.
    Memory,
    /// An image of this size.
    Sized(u64),
    /// The path of an image.
    File,
}

#[derive(Default)]
pub struct Modules {
    count: AtomicU32,
    saved: Mutex<BTreeMap<u32, Saved>>,
}

struct Saved {
    path: PathBuf,
    /// The kernels of the members that had to be read so far.
    kernels: BTreeMap<String, Vec<Param>>,
}

/// As much of an image as could be read, and why not more.
struct Image<'a> {
    parts: Vec<Cow<'a, [u8]>>,
    problem: Option<String>,
}

/// Numbers and saves the image behind an argument, and names it in the record being built.
#[cold]
pub fn capture(
    thread: &mut Thread,
    open: &mut Open,
    argument: Argument,
    address: u64,
    source: Source,
) {
    let process = thread.process;
    let number = process.modules.count.fetch_add(1, Ordering::Relaxed) + 1;
    open.module = Some(number);
    thread
        .body
        .numbered_piece(PieceKind::Module, Spot::argument(argument.0), number, 0);
    let notes = shelter::deep(|| save(process, number, read(address, source)));
    open.note(thread, || notes.join("\n"));
}

fn read<'a>(address: u64, source: Source) -> Image<'a> {
    let view = |address, length: u64| {
        // SAFETY: the views are dropped before the program's call returns.
        unsafe { memory::checked(address, length as usize) }.map(Cow::Borrowed)
    };
    let whole = |part| Image {
        parts: vec![part],
        problem: None,
    };
    match source {
        Source::File => match read_file(address) {
            Ok(bytes) => whole(Cow::Owned(bytes)),
            Err(problem) => Image {
                parts: Vec::new(),
                problem: Some(problem),
            },
        },
        Source::Sized(size) => view(address, size).map(whole).unwrap_or_else(|| Image {
            problem: Some(format!(
                "its size is given as {size} bytes, but not that many can be read"
            )),
            ..read(address, Source::Memory)
        }),
        Source::Memory => {
            let located = cuda_image::locate(&memory::Checked, address);
            let parts: Vec<_> = located
                .ranges
                .iter()
                .map_while(|range| view(range.start, range.end - range.start))
                .collect();
            let unreadable = (parts.len() < located.ranges.len())
                .then(|| "part of it cannot be read".to_owned());
            Image {
                parts,
                problem: located
                    .problem
                    .map(|problem| problem.to_string())
                    .or(unreadable),
            }
        }
    }
}

fn read_file(name_at: u64) -> Result<Vec<u8>, String> {
    let name =
        memory::text(name_at, libc::PATH_MAX as usize).ok_or("its file name cannot be read")?;
    let path = Path::new(OsStr::from_bytes(&name));
    let read = || match path.metadata()? {
        // Reading a pipe would take the image away from the driver.
        about if !about.is_file() => Err(std::io::Error::other("it is not a plain file")),
        about if about.len() > memory::MAX_BYTES => Err(std::io::ErrorKind::FileTooLarge.into()),
        _ => std::fs::read(path),
    };
    read().map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

/// Returns the lines for the log.
fn save(process: &Process, number: u32, image: Image) -> Vec<String> {
    let parts: Vec<&[u8]> = image.parts.iter().map(AsRef::as_ref).collect();
    let mut module = Module {
        number,
        kind: cuda_image::classify(parts.first().copied().unwrap_or_default())
            .extension()
            .to_owned(),
        bytes: parts.iter().map(|part| part.len() as u64).sum(),
        image: None,
        problem: image.problem,
    };
    let folder = process
        .folder
        .as_ref()
        .filter(|_| module.bytes > 0 && !process.settings.options.no_modules);
    match folder.map(|folder| folder.store_image(&parts, &module.kind)) {
        Some(Ok(path)) => {
            module.image = path
                .file_name()
                .map(|name| name.to_string_lossy().into_owned());
            lock(&process.modules.saved).insert(
                number,
                Saved {
                    path,
                    kernels: BTreeMap::new(),
                },
            );
        }
        Some(Err(cause)) => {
            process.cannot_write(&cause);
            module
                .problem
                .get_or_insert(format!("it could not be saved: {cause}"));
        }
        None => crate::inspect::image_unsaved(process, number, &parts),
    }
    let mut notes = vec![module.to_string()];
    process.catalog(&Entry::Module(module));

    if let (Some(folder), true) = (folder, process.settings.text) {
        let whole = if let [only] = parts[..] {
            Cow::Borrowed(only)
        } else {
            Cow::Owned(parts.concat())
        };
        match folder.write(|path| Ok(cuda_image::module_dump::write(path, number, &whole))) {
            Ok(written) => notes.extend(describe(process, written)),
            Err(cause) => process.cannot_write(&cause),
        }
    }
    notes
}

fn describe(process: &Process, written: Written) -> Vec<String> {
    let names: Vec<_> = written
        .files
        .iter()
        .map(|file| file.name.as_str())
        .collect();
    let mut notes =
        Vec::from_iter((!names.is_empty()).then(|| format!("dumped as {}", names.join(", "))));
    for file in &written.files {
        let Some(errors) = &file.ptx_errors else {
            continue;
        };
        let more = errors
            .log
            .as_ref()
            .map(|log| format!(" ({} in all, see {log})", errors.count))
            .unwrap_or_default();
        notes.push(format!(
            "{}:{}:{}: error: {}{more}",
            file.name, errors.first.line, errors.first.column, errors.first.message
        ));
    }
    for problem in written.problems {
        match problem {
            Problem::Broken { .. } => notes.push(problem.to_string()),
            _ => process.cannot_write(&problem),
        }
    }
    notes
}

impl Modules {
    /// The file that holds a module's image.
    pub fn path(&self, number: u32) -> Option<PathBuf> {
        Some(lock(&self.saved).get(&number)?.path.clone())
    }

    /// Gives back what was kept of an image from which no kernel can come any more.
    pub fn forget(&self, number: Option<u32>) {
        if let Some(number) = number {
            lock(&self.saved).remove(&number);
        }
    }

    /// A kernel's parameters, read from the saved image. For drivers that cannot say.
    pub fn parameters(&self, number: u32, name: &str) -> Option<Vec<Param>> {
        let mut saved = lock(&self.saved);
        let Saved { path, kernels } = saved.get_mut(&number)?;
        if !kernels.contains_key(name) {
            let image = std::fs::read(path).ok()?;
            for kernel in cuda_image::members(&image).members.iter().map(kernels_in) {
                kernels.extend(kernel);
                if kernels.contains_key(name) {
                    break;
                }
            }
        }
        kernels.get(name).cloned()
    }
}

fn kernels_in(member: &cuda_image::Member) -> Vec<(String, Vec<Param>)> {
    match (member.kind, member.contents()) {
        (MemberKind::Elf, Ok(cubin)) => {
            let params = |params: &[cuda_image::Param]| {
                params
                    .iter()
                    .map(|p| Param {
                        offset: p.offset,
                        size: p.size,
                    })
                    .collect()
            };
            let kernels = cuda_image::kernels(&cubin).unwrap_or_default();
            kernels
                .into_iter()
                .map(|kernel| (kernel.name, params(&kernel.params)))
                .collect()
        }
        (MemberKind::Ptx, Ok(text)) => {
            let params = |params: &[ptx_parser::Parameter]| {
                params
                    .iter()
                    .map(|p| Param {
                        offset: p.offset,
                        size: p.size,
                    })
                    .collect()
            };
            let kernels = ptx_parser::kernel_signatures(&text);
            kernels
                .into_iter()
                .map(|kernel| (kernel.name, params(&kernel.params)))
                .collect()
        }
        _ => Vec::new(),
    }
}
