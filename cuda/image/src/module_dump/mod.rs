//! Writes one module's members into a folder, for the recorder's live dump and `cutape extract`.

mod save;

use crate::{Member, MemberKind};
use ptx_parser::{Diagnostic, Severity};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// What [`write()`] did.
#[derive(Debug, Default)]
pub struct Written {
    /// The files that now hold the members, in the order of the image.
    pub files: Vec<MemberFile>,
    /// What was broken, and what could not be written. Errors in PTX are with their files.
    pub problems: Vec<Problem>,
}

/// One member on disk.
#[derive(Clone, Debug)]
pub struct MemberFile {
    /// Such as `module_0001_02.ptx`.
    pub name: String,
    /// `None` for the raw bytes of a broken member or image.
    pub kind: Option<MemberKind>,
    /// Such as `sm_90a`.
    pub architecture: Option<String>,
    /// The file's size.
    pub bytes: u64,
    /// Set if it is PTX with errors.
    pub ptx_errors: Option<PtxErrors>,
}

/// The errors in one PTX member.
#[derive(Clone, Debug)]
pub struct PtxErrors {
    /// How many there are.
    pub count: usize,
    /// The first in the text.
    pub first: Diagnostic,
    /// The name of the file that lists them all, if it could be written.
    pub log: Option<String>,
}

/// Something that went wrong with one module.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// The image or one member could not be read.
    #[error("{reason}{}", kept_as.as_ref().map(|name| format!("; kept raw as {name}")).unwrap_or_default())]
    Broken {
        /// What is wrong with it.
        reason: crate::Error,
        /// The name of the file with its raw bytes, if that could be written.
        kept_as: Option<String>,
    },
    /// A file with other contents is in the way, and was left alone.
    #[error("{} exists with different contents", path.display())]
    Occupied {
        /// That file.
        path: PathBuf,
    },
    /// A file could not be written. No part of it is left behind.
    #[error("cannot write {}: {error}", path.display())]
    Unwritable {
        /// That file.
        path: PathBuf,
        /// The system's reason.
        error: io::Error,
    },
}

/// The name of a member's file. Both numbers count from 1.
pub fn file_name(module_number: u32, member_number: usize, extension: &str) -> String {
    format!("module_{module_number:04}_{member_number:02}.{extension}")
}

/// Writes each member of `image` into the existing `folder` as `module_NNNN_MM.{ptx,elf,ltoir,bin}`,
/// and a `.log` beside each PTX member that has errors.
///
/// Nothing is lost: a member that does not decompress is kept raw as `.bin`, and an image that
/// cannot be fully listed is kept whole as one more `.bin` after its members. No file is
/// overwritten. One member, or one `--concat` group, is in memory at a time.
pub fn write(folder: &Path, module_number: u32, image: &[u8]) -> Written {
    let host = Host {
        place: |file| file,
        has_room: |_| true,
    };
    write_in(host, folder, module_number, image)
}

/// How to spare a process that is not ours.
#[derive(Clone, Copy)]
pub struct Host {
    /// Moves a file that was just opened to another descriptor.
    pub place: fn(File) -> File,
    /// Says whether so many bytes can be allocated.
    pub has_room: fn(usize) -> bool,
}

/// Like [`write()`], inside another's process.
pub fn write_in(host: Host, folder: &Path, module_number: u32, image: &[u8]) -> Written {
    let mut dump = Dump {
        host,
        folder,
        module_number,
        written: Written::default(),
        last_raw: None,
    };
    let found = crate::members(image);
    let count = found.members.len();
    // By value, so that a group is freed after its last member.
    for (number, member) in (1..).zip(found.members) {
        dump.member(number, &member);
    }
    for reason in found.problems {
        dump.broken(count + 1, image, reason);
    }
    dump.written
}

struct Dump<'a> {
    host: Host,
    folder: &'a Path,
    module_number: u32,
    written: Written,
    /// The raw bytes kept last, and their file. The members of a group share theirs.
    last_raw: Option<(&'a [u8], Option<String>)>,
}

impl<'a> Dump<'a> {
    fn member(&mut self, number: usize, member: &Member<'a>) {
        let contents = match member.contents() {
            Ok(contents) => contents,
            Err(error) => {
                let place = match &member.architecture {
                    Some(architecture) => {
                        format!("member {number} ({}, {architecture})", member.kind)
                    }
                    None => format!("member {number} ({})", member.kind),
                };
                let error = Box::new(error);
                return self.broken(number, member.raw(), crate::Error::At { place, error });
            }
        };
        let Some(name) = self.save(number, member.kind.extension(), &contents) else {
            return;
        };
        let ptx_errors = match member.kind {
            MemberKind::Ptx => self.check_ptx(number, &name, &contents),
            _ => None,
        };
        self.written.files.push(MemberFile {
            name,
            kind: Some(member.kind),
            architecture: member.architecture.clone(),
            bytes: contents.len() as u64,
            ptx_errors,
        });
    }

    fn check_ptx(&mut self, number: usize, name: &str, text: &[u8]) -> Option<PtxErrors> {
        const MEMORY_FACTOR: usize = 16;
        if !(self.host.has_room)(text.len().saturating_mul(MEMORY_FACTOR)) {
            let path = self.folder.join(name).with_extension("log");
            let error = io::ErrorKind::OutOfMemory.into();
            (self.written.problems).push(Problem::Unwritable { path, error });
            return None;
        }
        let diagnostics = ptx_parser::check(text);
        let mut errors = diagnostics
            .iter()
            .filter(|found| found.severity == Severity::Error);
        let first = errors.next()?.clone();
        let report = ptx_parser::render(name, text, &diagnostics, false);
        let log = self.save(number, "log", report.as_bytes());
        Some(PtxErrors {
            count: 1 + errors.count(),
            first,
            log,
        })
    }

    fn broken(&mut self, number: usize, raw: &'a [u8], reason: crate::Error) {
        let kept_as = match &self.last_raw {
            Some((last, name)) if std::ptr::eq(*last, raw) => name.clone(),
            _ => self.keep_raw(number, raw),
        };
        self.written
            .problems
            .push(Problem::Broken { reason, kept_as });
    }

    fn keep_raw(&mut self, number: usize, raw: &'a [u8]) -> Option<String> {
        let name = self.save(number, "bin", raw);
        self.written
            .files
            .extend(name.clone().map(|name| MemberFile {
                name,
                kind: None,
                architecture: None,
                bytes: raw.len() as u64,
                ptx_errors: None,
            }));
        self.last_raw = Some((raw, name.clone()));
        name
    }

    /// Returns the file's name if it now holds `bytes`.
    fn save(&mut self, number: usize, extension: &str, bytes: &[u8]) -> Option<String> {
        let name = file_name(self.module_number, number, extension);
        let saved = save::save(self.folder.join(&name), bytes, self.host.place);
        saved
            .map_err(|problem| self.written.problems.push(problem))
            .ok()?;
        Some(name)
    }
}
