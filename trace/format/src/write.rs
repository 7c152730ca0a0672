//! Writes a process's folder from whole calls, for traces that are made from something else.
//!
//! The recorder has a writer of its own, which must survive a kill. Here a tick is a nanosecond.

use crate::block::{self, Anchor, CallsHeader, FileHeader, PAGE};
use crate::catalog::{Catalog, Entry};
use crate::meta::Meta;
use crate::note::{self, Note};
use crate::polling::Loop;
use crate::python::StackId;
use crate::read::{RawCall, What};
use crate::record::{CALL, END, NAME_ONLY, NOTE, PYTHON, QUERY, REMARK, REPEAT, RETURN};
use crate::{CALLS_FILE, CATALOG_FILE, META_FILE, limits, varint};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A block ends with the first call that takes it past this size.
const BLOCK_BYTES: usize = 16 << 10;

/// A call to write. The fields are those of a [`RawCall`].
#[allow(missing_docs, reason = "`RawCall` describes them")]
pub struct NewCall<'a> {
    pub thread: u32,
    pub tid: u32,
    pub number: u64,
    pub last_inner: u64,
    pub at_ns: u64,
    pub duration_ns: Option<u64>,
    pub what: What<'a>,
    pub slot: Option<u8>,
    pub repeat: bool,
    pub remarks: &'a [String],
    pub python: StackId,
}

impl<'a> NewCall<'a> {
    /// Another call at the place and time of one that was read, with no remarks.
    pub fn in_place_of(raw: &RawCall, what: What<'a>) -> Self {
        Self {
            thread: raw.thread,
            tid: raw.tid,
            number: raw.number,
            last_inner: raw.last_inner,
            at_ns: raw.at_ns,
            duration_ns: raw.duration_ns,
            what,
            slot: raw.slot,
            repeat: raw.repeat,
            remarks: &[],
            python: raw.python,
        }
    }
}

/// The block that a thread is filling.
struct Open {
    header: CallsHeader,
    records: Vec<u8>,
    ticks: u64,
    calls: u64,
    /// A bit for each query slot that the block has filled.
    slots: u64,
    /// How many of the last records are repeats of one byte.
    repeats: usize,
    /// The returns that must wait for inner calls: the last of those, the time and the body.
    returns: Vec<(u64, u64, Vec<u8>)>,
}

impl Open {
    /// Writes the returns of the calls that have no inner call after this one.
    fn return_from(&mut self, call: u64) {
        while let Some((_, at, body)) = self.returns.pop_if(|(last, ..)| *last <= call) {
            self.record(RETURN, at, &body);
        }
    }

    fn record(&mut self, tag: u8, at: u64, body: &[u8]) {
        self.repeats = 0;
        self.records.push(tag);
        for number in [at.saturating_sub(self.ticks), body.len() as u64] {
            let mut bytes = [0; varint::MAX_BYTES];
            let length = varint::write(&mut bytes, number);
            self.records.extend_from_slice(&bytes[..length]);
        }
        self.records.extend_from_slice(body);
        self.ticks = self.ticks.max(at);
    }

    fn close(&mut self, file: &mut impl Write) -> io::Result<u64> {
        if self.records.is_empty() {
            return Ok(0);
        }
        let mut records = std::mem::take(&mut self.records);
        records.resize((records.len() + 1).next_multiple_of(8), END);
        let size = CallsHeader::BYTES + records.len();
        if size > limits::BLOCK_BYTES {
            return Err(io::Error::other("a call is too large for a block"));
        }
        file.write_all(&block::block_word(block::CALLS, size).to_le_bytes())?;
        file.write_all(self.header.encode().map(u64::to_le_bytes).as_flattened())?;
        file.write_all(&records)?;
        self.header.sequence += 1;
        self.slots = 0;
        Ok(size as u64)
    }
}

/// A process's folder that is being written.
pub struct Writer {
    folder: PathBuf,
    file: BufWriter<File>,
    threads: HashMap<u32, Open>,
    start_ns: u64,
    length: u64,
    /// How many calls the source had lost.
    pub lost: u64,
    /// The time before which the source had dropped calls, or 0.
    pub horizon_ns: u64,
}

impl Writer {
    /// Makes the folder. `start_ns` counts from 1970, as the times of the calls do.
    pub fn create(folder: &Path, start_ns: u64) -> io::Result<Self> {
        fs::create_dir(folder)?;
        let mut file = BufWriter::new(File::create_new(folder.join(CALLS_FILE))?);
        file.write_all(&[0; PAGE])?;
        Ok(Self {
            folder: folder.to_owned(),
            file,
            threads: HashMap::new(),
            start_ns,
            length: PAGE as u64,
            lost: 0,
            horizon_ns: 0,
        })
    }

    fn anchor(start_ns: u64, ns: u64) -> Anchor {
        Anchor {
            ticks: ns,
            monotonic_ns: ns.saturating_sub(start_ns),
            wall_ns: ns,
        }
    }

    /// A thread's block, ready for a record that follows `before` of its calls.
    fn block(
        &mut self,
        (thread, tid): (u32, u32),
        before: u64,
        at_ns: u64,
        is_note: bool,
    ) -> io::Result<&mut Open> {
        let open = self.threads.entry(thread).or_insert(Open {
            header: CallsHeader {
                thread,
                tid,
                sequence: 0,
                first_call: 0,
                anchor: Anchor::default(),
            },
            records: Vec::new(),
            ticks: at_ns,
            calls: 0,
            slots: 0,
            repeats: 0,
            returns: Vec::new(),
        });
        // A note may have been written inside the call that waits, or after it.
        if !is_note || open.returns.last().is_some_and(|(_, end, _)| *end <= at_ns) {
            open.return_from(before);
        }
        if open.records.len() >= BLOCK_BYTES || open.calls != before {
            self.length += open.close(&mut self.file)?;
        }
        if open.records.is_empty() {
            open.header.first_call = before;
            open.header.anchor = Self::anchor(self.start_ns, open.ticks);
        }
        open.calls = before;
        Ok(open)
    }

    /// Adds a note, in its place among its thread's calls.
    pub fn add_note(&mut self, note: &Note) -> io::Result<()> {
        let used = note.words.iter().rposition(|&word| word != 0);
        let words = &note.words[..used.map_or(0, |last| last + 1)];
        let mut room = [0; size_of::<note::Room>()];
        (self.block((note.thread, note.tid), note.call, note.at_ns, true)?).record(
            NOTE,
            note.at_ns,
            note::encode(&mut room, note.kind, words),
        );
        Ok(())
    }

    /// Adds a call. Those of one thread must come in their order.
    pub fn add(&mut self, call: &NewCall) -> io::Result<()> {
        let before = call.number.wrapping_sub(1);
        let open = self.block((call.thread, call.tid), before, call.at_ns, false)?;
        open.calls = call.number;
        match (call.what, call.slot) {
            (What::NameOnly { name }, _) => open.record(NAME_ONLY, call.at_ns, name),
            (_, Some(slot)) if call.repeat && open.slots >> slot & 1 == 1 => {
                open.records.push(REPEAT | slot);
                open.repeats += 1;
            }
            (
                What::Known {
                    call: body,
                    outcome,
                },
                slot,
            ) => {
                open.slots |= slot.map_or(0, |slot| 1 << slot);
                open.record(slot.map_or(CALL, |slot| QUERY | slot), call.at_ns, body);
                if call.python.is_known() {
                    let mut id = [0; varint::MAX_BYTES];
                    let length = varint::write(&mut id, call.python.0.into());
                    open.record(PYTHON, call.at_ns, &id[..length]);
                }
                for remark in call.remarks {
                    open.record(REMARK, call.at_ns, remark.as_bytes());
                }
                if let Some(outcome) = outcome {
                    let end = call.at_ns.saturating_add(call.duration_ns.unwrap_or(0));
                    match call.last_inner > call.number {
                        true => open.returns.push((call.last_inner, end, outcome.to_vec())),
                        false => open.record(RETURN, end, outcome),
                    }
                }
            }
        }
        Ok(())
    }

    /// Has a thread's last calls go on as a loop. Gives false, and adds nothing, unless the block
    /// ends with a whole round of repeats.
    pub fn add_loop(&mut self, thread: u32, polls: Loop) -> bool {
        let open = self.threads.get_mut(&thread);
        let Some(open) = open.filter(|open| open.repeats >= polls.round.into()) else {
            return false;
        };
        open.records.extend(&polls.encode()[..Loop::BYTES]);
        open.calls = open.calls.wrapping_add(polls.count.into());
        open.repeats = 0;
        true
    }

    /// Writes what is left, and the two files that describe the calls.
    pub fn finish(mut self, meta: &Meta, catalog: Catalog) -> io::Result<()> {
        let mut threads: Vec<_> = self.threads.into_values().collect();
        threads.sort_by_key(|open| open.header.thread);
        let mut end_ns = self.start_ns;
        for mut open in threads {
            open.return_from(u64::MAX);
            self.length += open.close(&mut self.file)?;
            end_ns = end_ns.max(open.ticks);
        }
        self.file.write_all(&block::SEAL.to_le_bytes())?;
        self.length += 8;
        let mut header = FileHeader::encode(Self::anchor(self.start_ns, self.start_ns));
        header[FileHeader::RECENT[0]..][..3]
            .copy_from_slice(&Self::anchor(self.start_ns, end_ns).words());
        header[FileHeader::LOST] = self.lost;
        header[FileHeader::HORIZON] = self.horizon_ns;
        header[FileHeader::LENGTH] = self.length;
        self.file
            .into_inner()?
            .write_all_at(header.map(u64::to_le_bytes).as_flattened(), 0)?;

        let warnings = catalog.warnings.into_iter();
        let inspected = (catalog.inspected.into_iter())
            .flat_map(|(outcome, count)| (0..count).map(move |_| Entry::Inspected { outcome }));
        let entries = (catalog.modules.into_values().map(Entry::Module))
            .chain(catalog.kernels.into_values().map(Entry::Kernel))
            .chain((catalog.python_functions.into_values()).map(Entry::PythonFunction))
            .chain(catalog.python_stacks.into_values().map(Entry::PythonStack))
            .chain(inspected)
            .chain(warnings.map(|text| Entry::Warning { text }));
        let mut lines = BufWriter::new(File::create_new(self.folder.join(CATALOG_FILE))?);
        for entry in entries {
            serde_json::to_writer(&mut lines, &entry)?;
            lines.write_all(b"\n")?;
        }
        lines.flush()?;
        fs::write(
            self.folder.join(META_FILE),
            serde_json::to_vec_pretty(meta)?,
        )
    }
}
