//! Makes the kernels that set and clear a graph's progress marks, and tells readers where they are.

use crate::hooks::shared::graphs::executable::Executable;
use crate::hooks::shared::graphs::graft::OwnKernel;
use crate::hooks::shared::graphs::placement::Placement;
use crate::os::{NoWaitOnce, lock};
use crate::record::thread::Thread;
use crate::track::Tracker;
use crate::track::driver::{CurrentContext, Real};
use cuda_driver::{DriverApi, output};
use std::collections::BTreeSet;
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Mutex;
use trace_format::graph_marks::{self, Bounds, Flag, MARKED, STRETCHES};
use trace_options::value::MarkChoice;

/// The most flags that lie side by side, and that one block can clear.
const FLAGS_IN_A_ROW: usize = 1000;

const NAME: &CStr = c"cutape_graph_mark";
/// Each thread writes one byte.
const CODE: &CStr = c"
.version 6.0
.target sm_50
.address_size 64
.visible .entry cutape_graph_mark(.param .u64 flags, .param .u32 value)
{
    .reg .u64 %flag, %offset;
    .reg .u32 %value, %thread;
    ld.param.u64 %flag, [flags];
    ld.param.u32 %value, [value];
    mov.u32 %thread, %tid.x;
    cvt.u64.u32 %offset, %thread;
    add.u64 %flag, %flag, %offset;
    st.volatile.global.u8 [%flag], %value;
    ret;
}
";

/// The kernel that writes flags.
pub struct Marker {
    /// Its `CUkernel`.
    kernel: NoWaitOnce<Option<u64>>,
    /// The contexts that it is loaded in.
    contexts: Mutex<BTreeSet<u64>>,
}

fn load() -> Option<u64> {
    // SAFETY: the code and the name are C strings, there are no options, and the rest are outputs.
    unsafe {
        let (code, none) = (CODE.as_ptr().cast(), null_mut());
        let load = |to| Real.cuLibraryLoadData(to, code, null_mut(), none, 0, null_mut(), none, 0);
        let library = output(load).ok()?;
        let kernel = output(|to| Real.cuLibraryGetKernel(to, library, NAME.as_ptr()));
        Some(kernel.ok()? as u64)
    }
}

/// Which kernel nodes are to be alone between two marks.
fn singles(graph: &Executable, all: bool) -> impl Fn(usize) -> bool {
    let is_own = |node: usize| graph.kernel(node).is_some_and(|one| one.kernel.is_own);
    let own = graph.kernels().filter(|(node, _)| is_own(*node)).count();
    let are_few = 2 * own <= graph.kernels().count();
    move |node| all || (are_few && is_own(node))
}

impl Marker {
    pub fn new() -> Self {
        Self {
            kernel: NoWaitOnce::new(),
            contexts: Mutex::default(),
        }
    }

    /// The kernel's `CUfunction` in the current context, where this loads it if need be.
    fn function(&self) -> Option<u64> {
        let kernel = (*self.kernel.get_or_make(load))?;
        // SAFETY: the driver gave out the kernel, and the other pointer is the output.
        let function = output(|to| unsafe { Real.cuKernelGetFunction(to, kernel as _) });
        Some(function.ok()? as u64)
    }

    /// Loads the kernel into a context that the program is just being given. Later would not do:
    /// loading waits for the context's kernels, and those may be waiting for the program.
    pub fn prepare(&self, context: u64) {
        let _context = CurrentContext::enter(context);
        if self.function().is_some() {
            lock(&self.contexts).insert(context);
        }
    }

    /// Gives a graph its marks. Its context must be current.
    pub fn mark(&self, graph: &mut Executable, tracker: &'static Tracker) -> Option<()> {
        let is_prepared = lock(&self.contexts).contains(&graph.frame.context);
        let function = is_prepared.then(|| self.function())??;
        let options = &tracker.settings.options;
        let singles = singles(
            graph,
            options.sync || options.marks == Some(MarkChoice::All),
        );
        let placement = Placement::new(&graph.frame.outline, &graph.frame.running_order, singles);
        (placement.marks > 0).then_some(())?;
        let mut rows = Vec::new();
        for first in (0..placement.marks).step_by(FLAGS_IN_A_ROW) {
            let flags = FLAGS_IN_A_ROW.min(placement.marks - first);
            rows.push((tracker.marks.words(flags.div_ceil(4))?, flags));
        }
        let write = |address: u64, flags: usize, value: u32| OwnKernel {
            function,
            grid: 1,
            block: flags as u32,
            shared_bytes: 0,
            arguments: [&address.to_le_bytes()[..], &value.to_le_bytes()].concat(),
        };
        let find = |mark: usize| (&rows[mark / FLAGS_IN_A_ROW].0, mark % FLAGS_IN_A_ROW);
        let set = |mark| {
            let (row, offset) = find(mark);
            write(row.device + offset as u64, 1, 1)
        };
        let flag = |mark: Option<usize>| {
            mark.map(find).map_or(Flag::NONE, |(row, offset)| {
                Flag::at(row.first, offset as u32)
            })
        };
        for (slot, place) in graph.slots.iter_mut().zip(&placement.places) {
            slot.around.before.extend(place.before.map(set));
            slot.around.beside = place.beside.map(set);
            slot.around.after.splice(..0, place.after.map(set));
            slot.bounds = Bounds {
                start: flag(place.start),
                finish: flag(place.finish),
            };
        }
        let clear = rows.iter().map(|(row, flags)| write(row.device, *flags, 0));
        graph.first = clear.collect();
        Some(())
    }
}

/// Writes where a graph's marks are, if it has any.
pub fn describe(thread: &mut Thread, handle: u64, graph: &Executable) {
    if graph.first.is_empty() {
        return;
    }
    let nodes = &graph.frame.outline.nodes;
    let conditionals = (graph.numbering.iter().copied()).filter(|&at| nodes[at].is_conditional());
    let listed = graph.kernels().map(|(node, _)| node).chain(conditionals);
    let bounds: Vec<_> = listed.map(|node| graph.slots[node].bounds).collect();
    let kernels = graph.kernels().count();
    let ids = graph.kernels().map(|(_, one)| one.kernel.entry.id);
    let counts = [kernels, bounds.len() - kernels].map(|count| count as u64);
    let words = [handle, counts[0], counts[1], graph_marks::fingerprint(ids)];
    thread.writer.note(MARKED, &words, false);
    for words in graph_marks::stretch_notes(handle, &bounds) {
        thread.writer.note(STRETCHES, &words, false);
    }
}
