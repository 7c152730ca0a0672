//! The line that says where the blocks behind a call's pointers were allocated.

use super::address::block_at;
use cuda_api::Call;
use cuda_api::text::decimal;
use foldhash::HashMap;
use trace_format::python::StackId;
use trace_model::{Event, Model, PythonStack};

/// The blocks that one line lists.
const LISTED: usize = 8;

#[derive(Default)]
pub struct BlockLines {
    /// The leading line of each Python stack, escaped.
    lines: HashMap<u32, Option<String>>,
}

impl BlockLines {
    /// Such as `blocks: 17 (4096 bytes) from train.py:40 in step; 19 (512 bytes)`.
    pub fn write(&mut self, event: &Event, call: &Call, model: &Model, out: &mut Vec<u8>) {
        let transfers = event
            .concerns
            .transfers
            .then(|| trace_model::transfers(call));
        let ends = (transfers.into_iter().flatten())
            .flat_map(|transfer| transfer.source.into_iter().chain([transfer.destination]))
            .filter_map(|region| block_at(model, region.address()?, true));
        let kernels = &event.process.catalog.kernels;
        let arguments = call.kernels().flat_map(|launch| {
            let params = (kernels.get(&launch.kernel)).and_then(|kernel| kernel.params.as_deref());
            trace_model::words(launch.bytes, 0).filter_map(move |(at, word)| {
                model.find(word)?;
                let is_whole =
                    (params.into_iter().flatten()).any(|one| one.range() == (at..at + 8));
                block_at(model, word, is_whole)
            })
        });
        let (mut listed, mut count) = ([0; LISTED], 0);
        for (block, _) in ends.chain(arguments) {
            if listed[..count].contains(&block.id) {
                continue;
            }
            if count == LISTED {
                out.extend_from_slice(b"; and more");
                break;
            }
            out.extend_from_slice(if count == 0 { b"    blocks: " } else { b"; " });
            (listed[count], count) = (block.id, count + 1);
            decimal(out, block.id);
            out.extend_from_slice(b" (");
            decimal(out, block.size);
            out.extend_from_slice(b" bytes)");
            let line = self.lines.entry(block.stack).or_insert_with(|| {
                let stack = PythonStack::of(event.process, StackId(block.stack))?;
                let thread = match stack.is_frameless {
                    true => "another thread, after ",
                    false => "",
                };
                Some(format!(" from {thread}{}", stack.leading()?))
            });
            out.extend_from_slice(line.as_deref().unwrap_or_default().as_bytes());
        }
        out.extend((count > 0).then_some(b'\n'));
    }
}
