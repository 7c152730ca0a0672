//! Writes the calls of one process in a log as a process's folder.

use crate::text_log::code::Code;
use crate::text_log::dump_folder::ModuleFiles;
use crate::text_log::encode::Encoded;
use crate::text_log::entries::{Counted, Entry};
use crate::text_log::machine::Machine;
use crate::text_log::{dialect, names};
use cuda_api::{Function, Status};
use std::io;
use std::path::{Path, PathBuf};
use trace_format::UNREAD_ARGUMENT;
use trace_format::meta::Meta;
use trace_format::read::What;
use trace_format::record::{Body, PieceKind, Spot};
use trace_format::write::{NewCall, Writer};

pub struct Importer {
    pub folder: PathBuf,
    pub calls: u64,
    writer: Writer,
    at_ns: u64,
    files: ModuleFiles,
    code: Code,
    machine: Machine,
    bodies: [Body; 2],
}

impl Importer {
    /// Makes the folder. All calls get the time `at_ns`, which only orders the logs.
    pub fn create(folder: &Path, at_ns: u64, files: ModuleFiles) -> io::Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            calls: 0,
            writer: Writer::create(folder, at_ns)?,
            at_ns,
            code: Code::beside(files.numbers()),
            files,
            machine: Machine::default(),
            bodies: Default::default(),
        })
    }

    /// Each `broken` line is a call that the trace lacks.
    pub fn finish(mut self, mut meta: Meta, broken: Counted) -> io::Result<()> {
        let mut catalog = self.code.catalog;
        meta.options.no_modules = self.files.is_empty();
        if !self.files.is_empty() {
            self.files.save(&mut catalog, &self.folder)?;
        }
        self.writer.lost = broken.lines;
        catalog.warnings.extend((broken.lines > 0).then(|| {
            let line = broken.first;
            format!("line {line} of the log holds only a part of a call; it was cut off or mixed with other output")
        }));
        self.machine.describe(&mut meta);
        self.writer.finish(&meta, catalog)
    }

    pub fn add(&mut self, entry: Entry) -> io::Result<()> {
        let mut remarks = entry.remarks;
        for remark in &mut remarks {
            remark.truncate(remark.trim_end().len());
        }
        self.calls += 1;
        let status = names::status(dialect::status(&entry.status, &remarks));
        let is_open = matches!(&*entry.status, "UNKNOWN" | "(did not return)");
        let of_library = names::library_call(&entry.function, &entry.arguments, &entry.status);
        let name;
        let of_driver = names::function(&entry.function).filter(|_| status.is_some() || is_open);
        let has_returned = match (of_driver, of_library) {
            (Some(function), _) => {
                self.encode(function, &entry.arguments, status, &mut remarks);
                Some(status.is_some())
            }
            (_, Some((function, status))) => {
                let succeeded = status.is_some_and(|status| !function.is_failure(status));
                let call = Encoded::new(&function.signature, &entry.arguments, succeeded);
                self.store(&function.signature, &call, status, &mut remarks);
                Some(status.is_some())
            }
            _ => None,
        };
        let what = match has_returned {
            Some(has_returned) => What::Known {
                call: self.bodies[0].bytes(),
                outcome: has_returned.then(|| self.bodies[1].bytes()),
            },
            None => {
                name = match names::is_failure(&entry.status) {
                    true => trace_model::name_with_failure(&entry.function, &entry.status),
                    false => entry.function,
                };
                What::NameOnly {
                    name: name.as_bytes(),
                }
            }
        };
        self.writer.add(&NewCall {
            python: Default::default(),
            thread: 1,
            tid: 0,
            number: self.calls,
            last_inner: self.calls,
            at_ns: self.at_ns,
            duration_ns: None,
            what,
            slot: None,
            repeat: false,
            remarks: &remarks,
        })
    }

    fn encode(
        &mut self,
        function: &'static Function,
        arguments: &str,
        status: Option<Status>,
        remarks: &mut Vec<String>,
    ) {
        let mut call = Encoded::new(function, arguments, status == Some(Status::SUCCESS));
        let module = self.code.follow(function, &mut call, remarks);
        if status == Some(Status::SUCCESS) {
            self.machine.follow(function, &mut call);
        }
        self.store(function, &call, status, remarks);
        let body = &mut self.bodies[0];
        for &(spot, handle) in &call.kernels {
            if let Some((id, bytes)) = self.code.launch(handle, remarks) {
                body.numbered_piece(PieceKind::Kernel, spot, id, bytes.len())
                    .copy_from_slice(&bytes);
            }
        }
        if let Some(number) = module {
            body.numbered_piece(PieceKind::Module, Spot::default(), number, 0);
        }
    }

    fn store(
        &mut self,
        function: &Function,
        call: &Encoded,
        status: Option<Status>,
        remarks: &mut Vec<String>,
    ) {
        let words = call
            .words
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_le_bytes(*word));
        self.bodies[0].start_call(function.id, &words.collect::<Vec<_>>(), 0);
        self.bodies[1].start_return(status.map_or(0, |status| status.0));
        for (body, pieces) in self.bodies.iter_mut().zip(&call.pieces) {
            for (spot, bytes) in pieces {
                body.piece(PieceKind::Memory, *spot, bytes.len())
                    .1
                    .copy_from_slice(bytes);
            }
        }
        remarks.extend(
            call.unread
                .iter()
                .map(|(name, text)| format!("{UNREAD_ARGUMENT}{name}: {text}")),
        );
    }
}
