//! Copies a trace without what is the program's own.
//!
//! Everything is rebuilt from a list of what may stay, so that padding, and whatever a later
//! release adds to the format, is left out unless it is named here.

use analysis::ending::{self, Endings};
use cuda_api::schema::Shape;
use cuda_api::{Call, FUNCTIONS, Function, Role, Value, id};
use std::collections::HashMap;
use std::io;
use std::path::Path;
use trace_format::catalog::{Catalog, Kernel, Module, Outcome};
use trace_format::limits::WORDS;
use trace_format::meta::{Driver, Meta, Options};
use trace_format::nvtx;
use trace_format::read::{Calls, Entry, Process, What};
use trace_format::record::{self, Body, PieceKind, Pieces};
use trace_format::write::{NewCall, Writer};
use trace_model::Event;

const REDACTED: &str = "redacted";
/// The remark that this stands for names buffers and quotes their values.
const DIFFERS: &str = "side by side: differs on the second driver";

/// The same in every bundle, so that two of them can be compared.
fn pseudonym(name: &[u8]) -> String {
    format!("name_{}", &blake3::hash(name).to_hex()[..12])
}

/// Writes a redacted copy of each process into a folder.
pub fn redact(processes: &[Process], folder: &Path) -> io::Result<()> {
    let (mut hosts, mut runs, mut jobs) = Default::default();
    for (index, process) in processes.iter().enumerate() {
        let name = match index {
            0 => "process".to_owned(),
            _ => format!("process_{index}"),
        };
        let mut writer = Writer::create(&folder.join(&name), process.header.start.wall_ns)?;
        writer.lost = process.header.lost;
        if process.cut() {
            writer.horizon_ns = process.wall_ns(process.header.horizon);
        }
        copy_calls(process, &mut writer)?;
        let meta = Meta {
            host: numbered("host", &process.meta.host, &mut hosts),
            run_id: numbered("run", &process.meta.run_id, &mut runs),
            job: process
                .meta
                .job
                .as_ref()
                .map(|job| numbered("job", job, &mut jobs)),
            ..meta(&process.meta)
        };
        writer.finish(&meta, catalog(process))?;
        if let Some(marks) = process.marks() {
            marks.write(&folder.join(&name))?;
        }
        copy_endings(&process.folder, &folder.join(name))?;
    }
    Ok(())
}

/// A file that cannot be read becomes an empty one, which readers take for damage too.
fn copy_endings(from: &Path, to: &Path) -> io::Result<()> {
    let has_file = from.join(ending::FILE).exists();
    match Endings::read(from) {
        endings if has_file && endings == Endings::default() => {
            std::fs::write(to.join(ending::FILE), "")
        }
        endings => endings.write(to),
    }
}

fn numbered<'a>(kind: &str, name: &'a str, seen: &mut HashMap<&'a str, usize>) -> String {
    let next = seen.len() + 1;
    format!("{kind}-{}", seen.entry(name).or_insert(next))
}

fn hidden<T>(text: Option<T>) -> Option<String> {
    text.map(|_| REDACTED.to_owned())
}

fn meta(meta: &Meta) -> Meta {
    let options = &meta.options;
    Meta {
        format_version: trace_format::VERSION,
        cutape_version: meta.cutape_version.clone(),
        pid: meta.pid,
        parent_pid: meta.parent_pid,
        lineage: meta.lineage.clone(),
        rank: meta.rank,
        started_ns: meta.started_ns,
        driver: Driver {
            version: meta.driver.version,
            problem: hidden(meta.driver.problem.as_ref()),
            ..Driver::default()
        },
        devices: meta.devices.clone(),
        options: Options {
            lean: options.lean,
            keep: options.keep,
            from_profiler: options.from_profiler,
            // A filter that matches nothing tells readers that any call may be missing.
            functions: hidden(options.filters_functions().then_some(())),
            kernels: hidden(options.filters_kernels().then_some(())),
            no_modules: true,
            private_calls: options.private_calls,
            libraries: options.libraries.clone(),
            sync: options.sync,
            // Readers then say that the results were taken out.
            checksums: hidden(options.checksums.as_ref()),
            // A failure must not pass for the driver's own.
            inject: hidden(options.inject.as_ref()),
            compute_capability: options.compute_capability.clone(),
            ..Options::default()
        },
        from_log: meta.from_log,
        redacted: true,
        ..Meta::default()
    }
}

/// A name that stays as it is if it was replaced before.
fn renamed(process: &Process, name: &[u8]) -> String {
    match process.meta.redacted {
        true => String::from_utf8_lossy(name).into_owned(),
        false => pseudonym(name),
    }
}

fn catalog(process: &Process) -> Catalog {
    let module = |(&number, module): (&u32, &Module)| {
        let copy = Module {
            number,
            kind: module.kind.clone(),
            bytes: module.bytes,
            problem: hidden(module.problem.as_ref()),
            ..Module::default()
        };
        (number, copy)
    };
    let kernel = |(&id, kernel): (&u32, &Kernel)| {
        let copy = Kernel {
            short_name: None,
            id,
            name: renamed(process, kernel.name.as_bytes()),
            module: kernel.module,
            registers: kernel.registers,
            ..Kernel::default()
        };
        (id, copy)
    };
    let catalog = &process.catalog;
    let damage =
        (!process.problems().is_empty()).then(|| "the original trace is damaged".to_owned());
    let mut inspected = catalog.inspected.clone();
    inspected.retain(|outcome, _| {
        matches!(
            outcome,
            Outcome::Agreed | Outcome::Differed | Outcome::NotCompared
        )
    });
    Catalog {
        inspected,
        modules: catalog.modules.iter().map(module).collect(),
        kernels: catalog.kernels.iter().map(kernel).collect(),
        python_functions: super::redact_python::functions(&catalog.python_functions),
        python_stacks: catalog.python_stacks.clone(),
        warnings: hidden(catalog.warnings.first())
            .into_iter()
            .chain(damage)
            .collect(),
        ..Catalog::default()
    }
}

fn copy_calls(process: &Process, writer: &mut Writer) -> io::Result<()> {
    let processes = std::slice::from_ref(process);
    let mut calls = Calls::new(processes);
    let mut bodies: [Body; 2] = Default::default();
    while let Some(entry) = calls.next_entry() {
        let raw = match entry {
            Entry::Call(raw) => raw,
            Entry::Note(note) if note.kind.is_private() => continue,
            Entry::Note(mut note) => {
                // The lengths of a range's names tell something of them.
                if matches!(note.kind, nvtx::BEGIN | nvtx::MARK) {
                    note.words[2..4]
                        .iter_mut()
                        .for_each(|bytes| *bytes = 1.min(*bytes));
                }
                writer.add_note(&note)?;
                continue;
            }
        };
        let name;
        let what = match raw.what {
            What::Known { call, outcome } => {
                if scrub(process, call, outcome, &mut bodies).is_none() {
                    writer.lost += 1;
                    continue;
                }
                What::Known {
                    call: bodies[0].bytes(),
                    outcome: outcome.map(|_| bodies[1].bytes()),
                }
            }
            // The driver knew the name, but a log may name anything.
            What::NameOnly { name } if !process.meta.from_log || name.starts_with(b"cu") => {
                raw.what
            }
            What::NameOnly { .. } => {
                let event = Event::new(processes, &raw);
                let function = renamed(process, event.name().as_bytes());
                name = match event.named_failure() {
                    Some(status) => trace_model::name_with_failure(&function, &status),
                    None => function,
                };
                What::NameOnly {
                    name: name.as_bytes(),
                }
            }
        };
        let event = Event::new(processes, &raw);
        let marks = [
            // Without it, an injected error would pass for the driver's own.
            event.is_injected().then_some(cuda_api::injection::REMARK),
            (event.is_not_yet_made()).then_some(trace_format::record::NOT_YET_MADE),
            event.differs_side_by_side().then_some(DIFFERS),
        ];
        let mut remarks: Vec<_> = marks.into_iter().flatten().map(str::to_owned).collect();
        let pin = event.pinned_error();
        let pin = pin.map(|error| format!("--sync: waiting for this launch gave {error}"));
        remarks.extend(pin.filter(|pin| raw.remarks.iter().any(|remark| remark == pin)));
        writer.add(&NewCall {
            remarks: &remarks,
            ..NewCall::in_place_of(&raw, what)
        })?;
        let thread = raw.thread;
        if let Some(mut streak) = calls.streak()
            && (streak.loop_ahead()).is_some_and(|ahead| writer.add_loop(thread, ahead))
        {
            streak.skip_loop();
        }
    }
    Ok(())
}

/// Whether an argument is a value that the program gives to the GPU, or waits to see there.
fn is_data_argument(function: &Function, name: &str) -> bool {
    let holds_data = |role: &Role| {
        matches!(
            role,
            Role::StageWord(..) | Role::Fill(..) | Role::FillRows(..)
        )
    };
    let families = ["cuMemset", "cuStreamWriteValue", "cuStreamWaitValue"];
    match name {
        "value" | "uc" | "us" | "ui" => {
            function.roles.iter().any(holds_data)
                || families
                    .iter()
                    .any(|family| function.name.starts_with(family))
        }
        _ => name == "pBorderColor",
    }
}

/// Whether an argument of a library is or leads to a scalar, a threshold or the like.
fn holds_floats(value: Value) -> bool {
    match value.shape {
        Shape::Float(_) => true,
        Shape::Pointer(_) => value.resolved().is_some_and(holds_floats),
        _ => value.fields().any(|(_, field)| holds_floats(field)),
    }
}

/// The same for a field: of a memset node, a batched memory operation, a semaphore or a texture.
fn is_data_field(name: &str, field: &Value) -> bool {
    // The value of an attribute is a union, and is a setting.
    matches!(name, "value" | "value64" | "key" | "borderColor")
        && !matches!(field.shape, Shape::Choice(_))
}

/// What stays of a call's memory, by the address of its first byte in the record.
#[derive(Default)]
struct Kept<'a> {
    numbers: Vec<&'a [u8]>,
    texts: HashMap<*const u8, String>,
}

impl<'a> Kept<'a> {
    fn add(&mut self, process: &Process, call: &Call, name: &str, value: Value<'a>) {
        if value.is_list() {
            return value
                .items()
                .for_each(|item| self.add(process, call, name, item));
        }
        let function = call.function;
        match value.shape {
            Shape::Struct(_) | Shape::Choice(_) => value
                .fields()
                .filter(|(name, field)| !is_data_field(name, field))
                .for_each(|(name, field)| self.add(process, call, name, field)),
            Shape::Text => {
                let text = String::from_utf8_lossy(value.bytes());
                let is_public = match function.id {
                    id::cuDeviceGetName | id::cuGetErrorName | id::cuGetErrorString => true,
                    _ => {
                        name == "symbol"
                            && FUNCTIONS.iter().any(|known| known.name.starts_with(&*text))
                    }
                };
                let text = match name {
                    _ if is_public => text.into_owned(),
                    "name" | "symbol" if !matches!(function.roles, [Role::LinkImage(..), ..]) => {
                        renamed(process, value.bytes())
                    }
                    _ => REDACTED.to_owned(),
                };
                self.texts.insert(value.bytes().as_ptr(), text);
            }
            Shape::Uuid if function.id != id::cuGetExportTable => {}
            Shape::Bytes(_) => {}
            shape => {
                self.numbers.push(value.bytes());
                if let (Shape::Pointer(_), Some(target)) = (shape, value.resolved()) {
                    self.add(process, call, name, target);
                }
            }
        }
    }

    /// Keeps every piece, since later ones refer to earlier ones by their number.
    fn write(&self, pieces: Pieces, body: &mut Body) {
        for piece in pieces {
            let start = piece.bytes.as_ptr();
            match (piece.kind, piece.numbered(), self.texts.get(&start)) {
                (PieceKind::Kernel | PieceKind::Module, Some((id, _)), _) => {
                    body.numbered_piece(piece.kind, piece.spot, id, 0);
                }
                (PieceKind::Membership, ..) => {
                    (body.piece(piece.kind, piece.spot, piece.bytes.len()).1)
                        .copy_from_slice(piece.bytes);
                }
                (PieceKind::Memory, _, Some(text)) => {
                    let room = body.piece(piece.kind, piece.spot, text.len()).1;
                    room.copy_from_slice(text.as_bytes());
                }
                (PieceKind::Memory, ..) => {
                    let room = body.piece(piece.kind, piece.spot, piece.bytes.len()).1;
                    room.fill(0);
                    let first = self.numbers.partition_point(|bytes| bytes.as_ptr() < start);
                    for bytes in &self.numbers[first..] {
                        let at = bytes.as_ptr().addr() - start.addr();
                        let Some(place) = room.get_mut(at..at + bytes.len()) else {
                            break;
                        };
                        place.copy_from_slice(bytes);
                    }
                }
                _ => drop(body.piece(PieceKind::Unknown, piece.spot, 0)),
            }
        }
    }
}

/// Gives nothing for a call that cannot be decoded, and so cannot be told to be harmless.
fn scrub(
    process: &Process,
    body: &[u8],
    outcome: Option<&[u8]>,
    out: &mut [Body; 2],
) -> Option<()> {
    let of_library = cuda_libraries::function(record::function_id(body)?);
    let call = match of_library {
        Some(function) => Call::of(&function.signature, body, outcome),
        None => Call::decode(body, outcome),
    }?;
    let function = call.function;
    let (mut kept, mut words) = (Kept::default(), Vec::new());
    for (name, value) in call.arguments() {
        let is_data = is_data_argument(function, name)
            || name.starts_with('_')
            || (of_library.is_some() && holds_floats(value));
        words.push(value.number().filter(|_| !is_data).unwrap_or(0));
        if !is_data {
            kept.add(process, &call, name, value);
        }
    }
    kept.numbers.sort_by_key(|bytes| bytes.as_ptr());
    out[0].start_call(function.id, &words, 0);
    kept.write(
        record::read_call(body, &mut [[0; 8]; WORDS])?.1,
        &mut out[0],
    );
    if let Some((status, pieces)) = outcome.and_then(record::read_return) {
        out[1].start_return(status);
        kept.write(pieces, &mut out[1]);
    }
    Some(())
}
