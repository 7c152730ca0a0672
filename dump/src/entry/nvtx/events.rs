//! NVTX's functions for ranges, marks, domains, strings and names.

use crate::entry::nvtx::arguments::{self, ATTRIBUTES, NARROW, Reader, WIDE, serve};
use crate::record::{range::Title, ranges};
use trace_format::nvtx::Named;

/// What a push or a pop gives with no tool, and so with ours.
const NO_DEPTH: i32 = -2;
const DEFAULT_DOMAIN: u64 = 0;

/// Each with its module, and its place in that module's table.
pub fn functions() -> Vec<(u32, usize, usize)> {
    const CORE: u32 = 1;
    const DRIVER: u32 = 2;
    const RUNTIME: u32 = 4;
    const DOMAINS: u32 = 5;
    let table: &[(u32, usize, *const ())] = &[
        (CORE, 1, mark::<ATTRIBUTES> as _),
        (CORE, 2, mark::<NARROW> as _),
        (CORE, 3, mark::<WIDE> as _),
        (CORE, 4, start::<ATTRIBUTES> as _),
        (CORE, 5, start::<NARROW> as _),
        (CORE, 6, start::<WIDE> as _),
        (CORE, 7, end as _),
        (CORE, 8, push::<ATTRIBUTES> as _),
        (CORE, 9, push::<NARROW> as _),
        (CORE, 10, push::<WIDE> as _),
        (CORE, 11, pop as _),
        (CORE, 14, name_thread::<NARROW> as _),
        (CORE, 15, name_thread::<WIDE> as _),
        (DRIVER, 5, name_stream::<NARROW> as _),
        (DRIVER, 6, name_stream::<WIDE> as _),
        (RUNTIME, 3, name_stream::<NARROW> as _),
        (RUNTIME, 4, name_stream::<WIDE> as _),
        (DOMAINS, 1, mark_in::<ATTRIBUTES> as _),
        (DOMAINS, 2, start_in::<ATTRIBUTES> as _),
        (DOMAINS, 3, end_in as _),
        (DOMAINS, 4, push_in::<ATTRIBUTES> as _),
        (DOMAINS, 5, pop_in as _),
        (DOMAINS, 6, name_resource as _),
        (DOMAINS, 10, register_in::<NARROW> as _),
        (DOMAINS, 11, register_in::<WIDE> as _),
        (DOMAINS, 12, register::<NARROW> as _),
        (DOMAINS, 13, register::<WIDE> as _),
    ];
    let entry =
        |&(module, index, function): &(u32, usize, *const ())| (module, index, function as usize);
    table.iter().map(entry).collect()
}

fn title(domain: u64, form: u64, name: u64) -> impl FnOnce(&mut Reader) -> Title {
    move |reader| Title::new(reader.registered(domain), &reader.name(form, name))
}

extern "C" fn mark_in<const FORM: u64>(domain: u64, name: u64) {
    serve(title(domain, FORM, name), ranges::mark);
}

extern "C" fn start_in<const FORM: u64>(domain: u64, name: u64) -> u64 {
    serve(title(domain, FORM, name), ranges::start).unwrap_or(0)
}

extern "C" fn end_in(_domain: u64, id: u64) {
    serve(|_| id, ranges::end);
}

extern "C" fn push_in<const FORM: u64>(domain: u64, name: u64) -> i32 {
    serve(title(domain, FORM, name), ranges::push);
    NO_DEPTH
}

extern "C" fn pop_in(domain: u64) -> i32 {
    serve(|reader| reader.registered(domain), ranges::pop);
    NO_DEPTH
}

extern "C" fn register_in<const FORM: u64>(_domain: u64, name: u64) -> u64 {
    let read = |reader: &mut Reader| reader.name(FORM, name);
    serve(read, |_, name| arguments::handle(name)).unwrap_or(0)
}

extern "C" fn mark<const FORM: u64>(name: u64) {
    mark_in::<FORM>(DEFAULT_DOMAIN, name)
}

extern "C" fn start<const FORM: u64>(name: u64) -> u64 {
    start_in::<FORM>(DEFAULT_DOMAIN, name)
}

extern "C" fn end(id: u64) {
    end_in(DEFAULT_DOMAIN, id)
}

extern "C" fn push<const FORM: u64>(name: u64) -> i32 {
    push_in::<FORM>(DEFAULT_DOMAIN, name)
}

extern "C" fn pop() -> i32 {
    pop_in(DEFAULT_DOMAIN)
}

/// Creates a domain, which is known by its name.
extern "C" fn register<const FORM: u64>(name: u64) -> u64 {
    register_in::<FORM>(DEFAULT_DOMAIN, name)
}

fn stream(handle: u64) -> Named {
    Named::Stream(handle.max(cuda_api::LEGACY_STREAM))
}

fn give_name(named: Named, read: impl FnOnce(&mut Reader) -> Vec<u8>) {
    serve(read, |caller, name| ranges::name(caller, named, &name));
}

extern "C" fn name_thread<const FORM: u64>(tid: u32, name: u64) {
    give_name(Named::Thread(tid), |reader| reader.name(FORM, name));
}

extern "C" fn name_stream<const FORM: u64>(handle: u64, name: u64) {
    give_name(stream(handle), |reader| reader.name(FORM, name));
}

/// Takes an `nvtxResourceAttributes_t`. The name lasts, so there is no handle to give.
extern "C" fn name_resource(_domain: u64, attributes: u64) -> u64 {
    const THREAD: u64 = 1 << 16 | 3;
    const DRIVER_STREAM: u64 = 4 << 16 | 3;
    const RUNTIME_STREAM: u64 = 5 << 16 | 1;
    let read = |reader: &mut Reader| {
        let named = match (
            reader.field(attributes, 4, 4)?,
            reader.field(attributes, 8, 8)?,
        ) {
            (THREAD, tid) => Named::Thread(tid as u32),
            (DRIVER_STREAM | RUNTIME_STREAM, handle) => stream(handle),
            _ => return None,
        };
        Some((named, reader.message(attributes, 16)))
    };
    serve(read, |caller, found| {
        found.map(|(named, name)| ranges::name(caller, named, &name))
    });
    0
}
