//! Describes a launch as the C tables that the exported program reads.

use crate::{addresses, code, kernel, label};
use std::fmt::Display;
use std::ops::Range;
use trace_format::capsule::{Capsule, Ending, Object, Place, Resource, When};

/// The granularity of virtual memory on NVIDIA's GPUs.
const PAGE_BYTES: u64 = 2 << 20;

/// The file with one side of a buffer. An unchanged buffer has one file for both.
pub fn data_file(capsule: &Capsule, index: usize, when: When) -> Option<String> {
    let side = match when {
        When::After if capsule.ending() != Some(Ending::Completed) => return None,
        When::After if capsule.changed_bytes(index) > 0 => "after",
        _ => "before",
    };
    Some(format!("buffer_{}.{side}", index + 1))
}

/// A C string literal that nothing in `text` can end.
fn quoted(text: &str) -> String {
    let character = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b" _.$".contains(&byte) => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(character).collect::<String>())
}

fn joined(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

/// C has no empty arrays, so each list ends with a spare entry.
fn list(declaration: &str, rows: impl IntoIterator<Item: Display>) -> String {
    let rows: String = rows
        .into_iter()
        .map(|row| format!("    {row},\n"))
        .collect();
    let spare = if declaration.starts_with("struct") {
        "{0}"
    } else {
        "0"
    };
    format!("static {declaration}[] = {{\n{rows}    {spare}}};\n")
}

fn buffer(capsule: &Capsule, index: usize) -> String {
    let buffer = &capsule.buffers()[index];
    let name = format!("buffer {}, {}", index + 1, label(buffer));
    let file = |when| data_file(capsule, index, when).map_or("NULL".into(), |name| quoted(&name));
    let place = match &buffer.place {
        Place::Memory { address, .. } => format!(".address = {address:#x}"),
        Place::Global { name, address } => {
            format!(".address = {address:#x}, .global = {}", quoted(name))
        }
        Place::Array(shape) => format!(
            ".row_size = {}, .shape = {{{{{}}}, {}}}",
            shape.row_bytes,
            joined(shape.extent),
            joined([shape.format, shape.channels, shape.flags])
        ),
    };
    format!(
        "{{.label = {}, .size = {}, {place},\n     .before = {}, .after = {}}}",
        quoted(&cuda_api::text::escape(&name)),
        buffer.bytes,
        file(When::Before),
        file(When::After)
    )
}

/// `resource` holds the 64-bit words of a `CUDA_RESOURCE_DESC`.
fn object(object: &Object) -> String {
    let element = |format: u32, channels: u32| u64::from(format) | u64::from(channels) << 32;
    let (array, resource) = match object.resource {
        Resource::Array(index) => (index as i64, vec![0]),
        Resource::Mipmap(_) => unreachable!("such a capsule is refused"),
        Resource::Linear {
            address,
            format,
            channels,
            bytes,
        } => (-1, vec![2, address, element(format, channels), bytes]),
        Resource::Pitched {
            address,
            format,
            channels,
            width,
            height,
            pitch,
        } => (
            -1,
            vec![3, address, element(format, channels), width, height, pitch],
        ),
    };
    let sampling = object
        .sampling
        .as_ref()
        .map_or(".is_surface = 1".into(), |sampling| {
            let view = sampling
                .view
                .map(|view| format!(", .has_view = 1, .view = {{{}}}", joined(view)));
            format!(
                ".texture = {{{}}}{}",
                joined(sampling.texture),
                view.unwrap_or_default()
            )
        });
    format!(
        "{{.handle = {:#x}, .array = {array}, .resource = {{{}}},\n     {sampling}}}",
        object.handle,
        joined(resource.iter().map(|word| format!("{word:#x}")))
    )
}

pub fn text(capsule: &Capsule, module: &str) -> String {
    let (launch, buffers) = (capsule.launch(), capsule.buffers());
    let range =
        |range: Range<u64>| format!("{{{:#x}, {:#x}}}", range.start, range.end - range.start);
    let word = |bytes: &[u8]| {
        let word = bytes
            .iter()
            .rfold(0, |word, &byte| word << 8 | u64::from(byte));
        format!("{word:#018x}")
    };
    let attribute =
        |a: trace_format::capsule::Attribute| format!("{{{}, {{{}}}}}", a.id, joined(a.value));
    let function_attributes = kernel::function_attributes(launch).into_iter();
    let mut objects: Vec<_> = launch.objects.iter().collect();
    objects.sort_by_key(|object| object.handle);
    [
        "/* One kernel launch, as cutape captured it. */\n".to_owned(),
        format!("#define MODULE {}\n", quoted(module)),
        format!("#define KERNEL {}\n", quoted(&launch.kernel)),
        format!("#define GRID {}\n", joined(launch.grid)),
        format!("#define BLOCK {}\n", joined(launch.block)),
        format!("#define SHARED_BYTES {}\n", launch.shared_bytes),
        list("u64 arguments", launch.arguments.chunks(8).map(word)),
        list(
            "u32 offsets",
            launch.parameters.iter().map(|parameter| parameter.offset),
        ),
        list(
            "struct buffer buffers",
            (0..buffers.len()).map(|index| buffer(capsule, index)),
        ),
        list(
            "struct range spans",
            addresses::spans(buffers).into_iter().map(range),
        ),
        list(
            "struct range pages",
            addresses::pages(buffers, PAGE_BYTES).into_iter().map(range),
        ),
        list(
            "struct attribute attributes",
            kernel::attributes(launch).into_iter().map(attribute),
        ),
        list(
            "struct setting function_attributes",
            function_attributes.map(|(id, value)| format!("{{{id}, {value}}}")),
        ),
        list(
            "struct setting limits",
            launch
                .context_limits
                .iter()
                .map(|(id, value)| format!("{{{id}, {value}}}")),
        ),
        list(
            "u32 jit_options",
            code::jit_options(launch).map(|option| option.0),
        ),
        list(
            "u64 jit_values",
            code::jit_options(launch).map(|option| option.1),
        ),
        list("struct object objects", objects.into_iter().map(object)),
    ]
    .concat()
}
