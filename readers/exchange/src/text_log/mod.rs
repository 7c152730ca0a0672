//! Reads a `log.txt` of `zluda_trace`, `zluda_dump` or cutape into a trace, for every reader.
//!
//! A log has no times, threads or module images. What it has and cannot be read stays as a remark.

mod code;
mod dialect;
mod encode;
pub mod limits;
mod line;
mod machine;

use code::Code;
use cuda_api::{FUNCTIONS, Function, Status};
use encode::Encoded;
use machine::Machine;
use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::LazyLock;
use trace_format::UNREAD_ARGUMENT;
use trace_format::meta::{Meta, Options};
use trace_format::read::What;
use trace_format::record::{Body, PieceKind, Spot};
use trace_format::write::{NewCall, Writer};

/// Why a log gave no trace.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No line shows a call.
    #[error(
        "it is no trace folder, no bundle, and no log with lines like `cuInit(Flags: 0) -> CUDA_SUCCESS`"
    )]
    NoCalls,
    /// Reading the log failed.
    #[error(transparent)]
    Read(io::Error),
    /// Writing the trace failed.
    #[error("cannot write its calls to a temporary folder: {0}")]
    Write(#[from] io::Error),
}

/// The lines that are neither calls nor remarks, such as a program's own output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    /// How many there are.
    pub lines: u64,
    /// The number of the first.
    pub first: u64,
}

/// Writes the calls of a log as a process's folder, which must not exist yet.
pub fn import(mut log: impl BufRead, folder: &Path) -> Result<Skipped, Error> {
    let mut importer = Importer {
        writer: Writer::create(folder, 0)?,
        meta: Meta {
            format_version: trace_format::VERSION,
            from_log: true,
            options: Options {
                no_modules: true,
                ..Options::default()
            },
            ..Meta::default()
        },
        code: Code::default(),
        machine: Machine::default(),
        bodies: Default::default(),
        calls: 0,
    };
    let (mut skipped, mut bytes) = (Skipped::default(), Vec::new());
    let (mut waiting, mut remarks, mut remark_bytes) = (String::new(), Vec::new(), 0);
    for number in 1.. {
        bytes.clear();
        let mut limited = (&mut log).take(limits::LINE_BYTES as u64);
        if limited.read_until(b'\n', &mut bytes).map_err(Error::Read)? == 0 {
            break;
        }
        let is_whole = bytes.len() < limits::LINE_BYTES || bytes.ends_with(b"\n");
        if !is_whole {
            log.skip_until(b'\n').map_err(Error::Read)?;
        }
        let text = String::from_utf8_lossy(&bytes);
        let text = line::bare(&text);
        if is_whole && line::call(text).is_some() {
            importer.add(&waiting, &mut remarks)?;
            text.clone_into(&mut waiting);
            remarks.clear();
            remark_bytes = 0;
        } else if text.starts_with("    ")
            && !waiting.is_empty()
            && remark_bytes + text.len() <= limits::REMARK_BYTES
        {
            remark_bytes += text.len();
            remarks.push(text[4..].to_owned());
        } else if !text.is_empty() {
            skipped.lines += 1;
            if skipped.lines == 1 {
                skipped.first = number;
            }
        }
    }
    importer.add(&waiting, &mut remarks)?;
    if importer.calls == 0 {
        return Err(Error::NoCalls);
    }
    importer.machine.describe(&mut importer.meta);
    importer
        .writer
        .finish(&importer.meta, importer.code.catalog)?;
    Ok(skipped)
}

struct Importer {
    writer: Writer,
    meta: Meta,
    code: Code,
    machine: Machine,
    bodies: [Body; 2],
    calls: u64,
}

fn function_named(name: &str) -> Option<&'static Function> {
    static ALL: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
        FUNCTIONS
            .iter()
            .map(|function| (function.name, function))
            .collect()
    });
    ALL.get(dialect::function_name(name)).copied()
}

fn status_named(name: &str) -> Option<Status> {
    static ALL: LazyLock<HashMap<&str, Status>> = LazyLock::new(|| {
        let all = (0..1000).map(Status);
        all.filter_map(|status| Some((status.name()?, status)))
            .collect()
    });
    ALL.get(name)
        .copied()
        .or_else(|| name.parse().ok().map(Status))
}

impl Importer {
    fn add(&mut self, text: &str, remarks: &mut Vec<String>) -> io::Result<()> {
        let Some(line) = line::call(text) else {
            return Ok(());
        };
        self.calls += 1;
        let status = status_named(dialect::status(line.status, remarks));
        let is_open = matches!(line.status, "UNKNOWN" | "(did not return)");
        let name;
        let what = match function_named(line.function).filter(|_| status.is_some() || is_open) {
            Some(function) => {
                self.encode(function, line.arguments, status, remarks);
                What::Known {
                    call: self.bodies[0].bytes(),
                    outcome: status.map(|_| self.bodies[1].bytes()),
                }
            }
            None => {
                // Such a call is stored as a name alone, so the name has to carry a failure.
                let failed = line.status.contains(['_']) && !line.status.ends_with("SUCCESS");
                name = match failed {
                    true => format!("{} [{}]", line.function, line.status),
                    false => line.function.to_owned(),
                };
                What::Blind {
                    name: name.as_bytes(),
                }
            }
        };
        self.writer.add(&NewCall {
            thread: 1,
            tid: 0,
            number: self.calls,
            at_ns: 0,
            duration_ns: None,
            what,
            slot: None,
            repeat: false,
            remarks,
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
        remarks.extend(
            call.unread
                .iter()
                .map(|(name, text)| format!("{UNREAD_ARGUMENT}{name}: {text}")),
        );
    }
}
