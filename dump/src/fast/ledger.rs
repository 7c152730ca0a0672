//! The path of allocations, frees and changes of context while only `--keep` follows them.

use crate::os::{cpu, memory, pages};
use crate::record::call::{Invoke, call_real, finish_begun};
use crate::record::{open_call::OpenCall, process, thread};
use crate::store::writer::Writer;
use cuda_api::FUNCTIONS;
use trace_format::record::{PieceKind, Spot};
use trace_model::Moment;

/// Makes and records a call. Gives nothing, and does nothing, if it needs the general path.
///
/// # Safety
/// `words` must be the program's arguments for the function `id`.
#[inline]
pub unsafe fn take(id: u16, words: &[u64], invoke: Invoke) -> Option<u32> {
    let (process, function) = (process::started()?, &FUNCTIONS[usize::from(id)]);
    let usual = process.plans[usize::from(id)].usual;
    let usual = usual.filter(|_| pages::has_room(0))?;
    let begin = |writer: &mut Writer| {
        writer.begin_plain(id, words, function.outputs)?;
        Some(writer.last_ticks())
    };
    let start = thread::current().with_writer(begin)?;
    thread::current().with(|thread| thread.place_call(id));
    let status = call_real(id, invoke);
    if status != 0 {
        // SAFETY: the call is the program's, and is under way.
        unsafe { finish_begun(&mut OpenCall::new(id, words, &[]), status) };
        return Some(status);
    }
    process.with(|thread| {
        let (tid, end) = (thread.writer.tid, cpu::ticks());
        // SAFETY: the driver has just written there, unless the pointer is null.
        let output = (function.outputs != 0).then(|| unsafe { memory::number(words[0], 8) });
        thread.body.start_return(0);
        if let Some(output) = output.flatten() {
            let (_, room) = thread.body.piece(PieceKind::Memory, Spot::argument(0), 8);
            room.copy_from_slice(&output.to_le_bytes());
        }
        thread.tracker.allocations.enter(end, |ledger, end| {
            thread.writer.finish(end, &mut thread.body);
            let output = output.flatten().unwrap_or(0);
            ledger.apply_usual(usual, function, words, output, Moment { tid, start, end });
        });
    });
    Some(status)
}
