//! The key `block` of a pointer in `show --json`.

use cuda_api::text::{decimal, escape, hex};
use foldhash::HashMap;
use std::cell::RefCell;
use trace_format::python::StackId;
use trace_format::read::Process;
use trace_model::{Block, PythonStack};

/// For each Python stack so far, the keys of its leading line and a closing brace.
pub type Lines = RefCell<HashMap<u32, String>>;

pub struct BlockKeys<'a> {
    process: &'a Process,
    lines: &'a Lines,
}

impl<'a> BlockKeys<'a> {
    pub fn new(process: &'a Process, lines: &'a Lines) -> Self {
        Self { process, lines }
    }

    pub fn write(&self, (block, offset): (&Block, u64), out: &mut Vec<u8>) {
        out.extend_from_slice(b",\"block\":{\"address\":\"");
        hex(out, block.address);
        for (key, number) in [
            ("\",\"size\":", block.size),
            (",\"id\":", block.id),
            (",\"offset\":", offset),
        ] {
            out.extend_from_slice(key.as_bytes());
            decimal(out, number);
        }
        if block.freed.is_some() {
            out.extend_from_slice(b",\"freed\":true");
        }
        let mut lines = self.lines.borrow_mut();
        let rest = lines.entry(block.stack).or_insert_with(|| {
            let stack = PythonStack::of(self.process, StackId(block.stack));
            let object = stack.and_then(|stack| serde_json::to_string(&stack.line_key()).ok());
            object.map_or("}".to_owned(), |object| {
                format!(",{}", escape(&object[1..]))
            })
        });
        out.extend_from_slice(rest.as_bytes());
    }
}
