//! Writes the lines of `log.txt` for a launch that has succeeded on the fast path.

use crate::fast::launch_config::Config;
use crate::record::call::inputs_again;
use crate::record::hook::Glance;
use crate::record::{encode, open_call::OpenCall, thread, thread::Thread};
use crate::store::burst::Line;
use trace_format::record::{SUCCESS, Spot};

/// # Safety
/// `words` must be the program's arguments for the launch function `id`, whose call is under way.
#[inline(never)]
pub unsafe fn write(id: u16, words: &[u64]) {
    thread::current().with(|thread| {
        // SAFETY: the obligation is the same.
        unsafe { repeat(thread, id, words).unwrap_or_else(|| write_anew(thread, id, words)) };
        thread.shrink();
    });
}

/// All that decides the lines, but for the kernel's arguments.
///
/// # Safety
/// As for [`write`].
#[inline(always)]
unsafe fn key<'a>(thread: &mut Thread, words: &'a [u64]) -> Option<[&'a [u8]; 3]> {
    let config = match *words {
        // SAFETY: the launch is under way.
        [address, _, _, _] => unsafe { Config::read(&mut thread.pages, address) }?,
        _ => Config::default(),
    };
    Some([
        bytemuck::cast_slice(words),
        config.fields,
        config.attributes,
    ])
}

/// Gives nothing, and writes nothing, unless the thread remembers such a launch.
///
/// # Safety
/// As for [`write`].
#[inline(always)]
unsafe fn repeat(thread: &mut Thread, id: u16, words: &[u64]) -> Option<()> {
    // SAFETY: the launch is under way.
    let (key, launch) = unsafe { (key(thread, words)?, Glance::new(words)) };
    let all = &thread.tracker.kernels;
    let kernel = thread.kernels.get(all, launch.kernel, false)?;
    let (body, pages, spot) = (&mut thread.body, &mut thread.pages, Spot::default());
    body.start_return(0);
    // SAFETY: the driver has just read them.
    let bytes = unsafe { encode::arguments(body, pages, spot, &kernel.layout, launch.sources) };
    let lines = thread.lines.of_launch((id, key), &kernel.entry, bytes)?;
    thread.store.write_log(Line::Launch, lines);
    Some(())
}

/// # Safety
/// As for [`write`].
#[cold]
unsafe fn write_anew(thread: &mut Thread, id: u16, words: &[u64]) {
    let mut open = OpenCall::new(id, words, &[]);
    // SAFETY: the launch is under way.
    let key = unsafe {
        inputs_again(thread, &mut open);
        key(thread, words)
    };
    let (call, all) = (thread.body.bytes(), &thread.tracker.kernels);
    let lines = thread.lines.of(call, SUCCESS, &open.notes);
    thread.store.write_log(Line::Launch, lines);
    if let Some((key, kernel)) = key.zip(thread.kernels.get(all, open.kernel, false)) {
        thread.lines.keep_launch((id, key), &kernel.entry);
    }
}
