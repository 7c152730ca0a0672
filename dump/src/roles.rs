//! What must happen around a call beside recording it, by the role that it has.

use crate::encode::MAX_TEXT_BYTES;
use crate::forward::Open;
use crate::modules::{self, Source};
use crate::process::Process;
use crate::thread::Thread;
use crate::{look_up, memory, private_tables};
use cuda_api::Role;
use cuda_types::CUdevice_attribute;
use trace_format::limits::PARAMETER_BYTES;
use trace_format::varint::little_endian;

#[inline]
pub fn before(thread: &mut Thread, open: &mut Open, role: &Role) {
    if !needs_arguments(role) {
        return;
    }
    let source = match *role {
        Role::LoadImage(image, _) => (image, Source::Memory),
        Role::LoadFile(path, _) | Role::LinkFile(_, path) => (path, Source::File),
        Role::LinkImage(_, image, size) => (image, Source::Sized(open.word(size))),
        // Before the call: after it, another thread's load may already have the same handle.
        Role::Unload(handle) => return unload(thread.process, open.word(handle)),
        Role::LinkDestroy(state) => return thread.process.links.destroy(open.word(state)),
        Role::EndContext => return unload(thread.process, 0),
        _ => return,
    };
    modules::capture(thread, open, source.0, open.word(source.0), source.1);
}

fn unload(process: &Process, root: u64) {
    process.modules.forget(process.kernels.unload(root));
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
    matches!(
        role,
        Init | LookUp(..) | ExportTable(..) | DeviceAttribute(..) | ComputeCapability(..)
    ) || matches!(role, LoadImage(..) | LoadFile(..) | ModuleOfLibrary(..))
        || matches!(
            role,
            LinkCreate(..) | LinkImage(..) | LinkFile(..) | LinkComplete(..)
        )
        || matches!(
            role,
            FindKernel(..)
                | ListKernels(..)
                | FunctionOfKernel(..)
                | StageWord(..)
                | StageBytes(..)
        )
}

#[inline]
pub fn after_success(thread: &mut Thread, open: &mut Open, role: &Role) {
    if needs_result(role) {
        track(thread, open, role);
    }
}

#[inline(never)]
fn track(thread: &mut Thread, open: &mut Open, role: &Role) {
    let process = thread.process;
    let (kernels, settings) = (&process.kernels, process.settings);
    match *role {
        Role::Init => process.driver_is_ready(),
        Role::LookUp(name, function) => look_up::substitute(process, open, name, function),
        Role::ExportTable(table, id) => {
            private_tables::wrap(process, open.output(table), open.word(id))
        }
        Role::DeviceAttribute(value, attribute) => {
            match CUdevice_attribute(open.word(attribute) as u32) {
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => {
                    report(open.word(value), settings.major)
                }
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => {
                    report(open.word(value), settings.minor)
                }
                _ => {}
            }
        }
        Role::ComputeCapability(major, minor) => {
            report(open.word(major), settings.major);
            report(open.word(minor), settings.minor);
        }
        Role::LoadImage(_, handle) | Role::LoadFile(_, handle) => {
            let ended = kernels.loaded(open.output(handle), open.module);
            process.modules.forget(ended);
        }
        Role::LinkCreate(state, count, names, values) => {
            process.links.create(
                open.output(state),
                open.word(count),
                open.word(names),
                open.word(values),
            );
        }
        Role::LinkComplete(_, image, size) => {
            let source = if open.word(size) == 0 {
                Source::Memory
            } else {
                Source::Sized(open.output(size))
            };
            modules::capture(thread, open, image, open.output(image), source);
            process.modules.forget(open.module);
        }
        Role::LinkImage(..) | Role::LinkFile(..) => process.modules.forget(open.module),
        Role::ModuleOfLibrary(module, library) => {
            kernels.module_of_library(open.output(module), open.word(library))
        }
        Role::FindKernel(kind, handle, owner, name) => {
            kernels.found(
                kind,
                open.output(handle),
                open.word(owner),
                memory::text(open.word(name), MAX_TEXT_BYTES),
            );
        }
        Role::ListKernels(kind, handles, count, owner) => {
            // SAFETY: the view is used only here.
            let handles =
                unsafe { memory::checked(open.word(handles), 8 * open.word(count) as usize) };
            for handle in handles.unwrap_or_default().chunks(8) {
                kernels.found(kind, little_endian(handle), open.word(owner), None);
            }
        }
        Role::FunctionOfKernel(function, kernel) => {
            (thread.functions).note(process, open.output(function), open.word(kernel))
        }
        Role::StageWord(function, offset, value) => {
            kernels.stage(
                open.word(function),
                open.word(offset),
                &open.word(value).to_le_bytes()[..4],
            );
        }
        Role::StageBytes(function, offset, address, length) => {
            // SAFETY: the view is used only here.
            let bytes = unsafe {
                memory::checked(
                    open.word(address),
                    PARAMETER_BYTES.min(open.word(length) as usize),
                )
            };
            kernels.stage(
                open.word(function),
                open.word(offset),
                bytes.unwrap_or_default(),
            );
        }
        _ => {}
    }
}

#[cold]
pub fn after_failure(thread: &mut Thread, open: &mut Open, role: &Role) {
    thread.process.modules.forget(open.module);
    if let Role::LinkImage(state, ..) | Role::LinkFile(state, _) | Role::LinkComplete(state, ..) =
        *role
        && let Some(log) = thread.process.links.error_log(open.word(state))
    {
        open.remark(thread, &format!("the linker's error log: {log}"));
    }
}

/// Tells the program the number that the user chose, if any.
fn report(output: u64, chosen: Option<u16>) {
    if let Some(number) = chosen {
        // SAFETY: the driver has just written an `int` there.
        unsafe { memory::replace(output, i32::from(number)) };
    }
}
