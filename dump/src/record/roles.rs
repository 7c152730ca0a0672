//! Tells the tracker what a call does, by the role that it has.

use crate::os::{self, memory, memory::MAX_TEXT_BYTES};
use crate::record::{open_call::OpenCall, stand_in, thread::Thread};
use crate::track::{Tracker, driver, kernels::Withdrawn, links::Link, modules::Source};
use cuda_api::{Argument, Role};
use trace_format::limits::PARAMETER_BYTES;
use trace_format::record::{PieceKind, Spot};
use trace_format::varint::little_endian;

#[inline(never)]
pub fn before(thread: &mut Thread, open: &mut OpenCall, role: &Role) {
    let Tracker {
        kernels,
        links,
        modules,
        ..
    } = thread.tracker;
    let (argument, source) = match *role {
        Role::LoadImage(image, _) => (image, Source::Memory),
        Role::LoadFile(path, _) | Role::LinkFile(_, path) => (path, Source::File),
        Role::LinkImage(_, image, size) => (image, Source::Sized(open.word(size))),
        // Before the call: after it, another thread's load may already have the same handle.
        Role::Unload(handle) => return open.keep(kernels.withdraw(open.word(handle))),
        Role::LinkDestroy(state) => return open.keep(links.withdraw(open.word(state))),
        Role::EndContext => return open.keep(kernels.withdraw(0)),
        _ => return,
    };
    let address = open.word(argument);
    let saved = stand_in::during(thread, open, "saving the image", || {
        modules.add(address, source)
    });
    name_module(thread, open, argument, saved);
}

/// Names the saved image behind an argument in the record being built.
fn name_module(
    thread: &mut Thread,
    open: &mut OpenCall,
    argument: Argument,
    (number, notes): (u32, Vec<String>),
) {
    open.module = Some(number);
    let spot = Spot::argument(argument.0);
    (thread.body).numbered_piece(PieceKind::Module, spot, number, 0);
    if thread.store.has_log {
        open.notes.add(&notes.join("\n"));
    }
}

/// Whether [`before`] has anything to do.
pub fn needs_arguments(role: &Role) -> bool {
    use Role::*;
    matches!(
        role,
        LoadImage(..) | LoadFile(..) | LinkFile(..) | LinkImage(..)
    ) || matches!(role, Unload(_) | LinkDestroy(_) | EndContext)
}

/// Whether [`after_success`] or [`after_failure`] has anything to do.
pub fn needs_result(role: &Role) -> bool {
    use Role::*;
    needs_arguments(role)
        || changes_handles(role)
        || matches!(
            role,
            Init | LinkCreate(..) | LinkComplete(..) | ExamineFunction(_)
        )
}

/// Whether it can change which kernel or arguments a handle stands for.
pub fn changes_handles(role: &Role) -> bool {
    use Role::*;
    matches!(
        role,
        LoadImage(..) | LoadFile(..) | ModuleOfLibrary(..) | Unload(_) | EndContext
    ) || matches!(
        role,
        FindKernel(..) | ListKernels(..) | FunctionOfKernel(..) | StageWord(..) | StageBytes(..)
    )
}

/// # Safety
/// The call must have just succeeded, so that its outputs are readable.
#[inline(never)]
pub unsafe fn after_success(thread: &mut Thread, open: &mut OpenCall, role: &Role) {
    let Tracker {
        kernels,
        links,
        modules,
        ..
    } = thread.tracker;
    let word = |argument| open.word(argument);
    // SAFETY: the call succeeded, and the role says which arguments are outputs.
    let output = |argument| unsafe { open.output(argument) };
    let view = |argument, length: u64| {
        // SAFETY: each view is used only here, during the call.
        unsafe { memory::checked(word(argument), length as usize) }.unwrap_or_default()
    };
    match *role {
        Role::Init => os::on_own_stack(|| thread.store.complete_meta(driver::add_devices)),
        Role::Unload(_) => modules.forget(open.take().and_then(|one: Withdrawn| one.module())),
        Role::LoadImage(_, handle) | Role::LoadFile(_, handle) => {
            kernels.loaded(output(handle), open.module)
        }
        Role::LinkCreate(state, count, names, values) => {
            links.create(output(state), word(count), word(names), word(values))
        }
        Role::LinkComplete(_, image, size) => {
            let (address, source) = match word(size) {
                0 => (output(image), Source::Memory),
                _ => (output(image), Source::Sized(output(size))),
            };
            name_module(thread, open, image, modules.add(address, source));
            modules.forget(open.module);
        }
        Role::LinkImage(..) | Role::LinkFile(..) => modules.forget(open.module),
        Role::ModuleOfLibrary(module, library) => {
            kernels.module_of_library(output(module), word(library))
        }
        Role::FindKernel(kind, handle, owner, name) => {
            let name = memory::text(word(name), MAX_TEXT_BYTES);
            kernels.found(kind, output(handle), word(owner), name);
        }
        Role::ListKernels(kind, handles, count, owner) => {
            let slots = view(handles, 8 * word(count)).chunks(8);
            kernels.listed(kind, slots.map(little_endian), word(owner));
        }
        Role::FunctionOfKernel(function, kernel) => {
            (thread.functions).note(kernels, output(function), word(kernel))
        }
        // cuFFT gets its functions from a private table, and options must know one before its launch.
        Role::ExamineFunction(function) if kernels.kind(word(function)).is_none() => {
            os::on_own_stack(|| kernels.adopt(word(function)))
        }
        Role::StageWord(function, offset, value) => kernels.stage(
            word(function),
            word(offset),
            &word(value).to_le_bytes()[..4],
        ),
        Role::StageBytes(function, offset, address, length) => {
            let bytes = view(address, word(length).min(PARAMETER_BYTES as u64));
            kernels.stage(word(function), word(offset), bytes);
        }
        _ => {}
    }
}

#[cold]
pub fn after_failure(thread: &mut Thread, open: &mut OpenCall, role: &Role) {
    thread.tracker.modules.forget(open.module);
    if let Some(withdrawn) = open.take() {
        thread.tracker.kernels.restore(withdrawn);
    }
    if let Some(link) = open.take::<Option<Link>>().flatten() {
        thread.tracker.links.restore(link);
    }
    if let Role::LinkImage(state, ..) | Role::LinkFile(state, _) | Role::LinkComplete(state, ..) =
        *role
        && let Some(log) = thread.tracker.links.error_log(open.word(state))
    {
        open.remark(thread, &format!("the linker's error log: {log}"));
    }
}
