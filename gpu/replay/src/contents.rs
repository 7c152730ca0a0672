//! What a capsule holds, in the terms in which commands show it.

use cuda_api::Status;
use serde::Serialize;
use std::ops::Range;
use trace_format::capsule::{
    Attribute, BLOCK_BYTES, Buffer, Capsule, Device, Ending, Error, Launch, MemoryKind, Part,
    Place, When,
};

/// A word of a parameter that points into a buffer.
#[derive(Serialize)]
pub struct Pointer {
    /// Where it lies in the parameter.
    pub at: usize,
    /// The number of the buffer, from 1.
    pub buffer: usize,
    /// Where it points in the buffer.
    pub offset: u64,
}

/// The pointers among the aligned words of the parameter in this range of the arguments.
pub fn pointers(capsule: &Capsule, range: Range<usize>) -> Vec<Pointer> {
    let arguments = &capsule.launch().arguments;
    let pointer = |at: usize| {
        let word = u64::from_le_bytes(*arguments[at..range.end].first_chunk()?);
        (1..).zip(capsule.buffers()).find_map(|(buffer, found)| {
            let (at, offset) = (at - range.start, word.checked_sub(found.address()?)?);
            (offset < found.bytes).then_some(Pointer { at, buffer, offset })
        })
    };
    (range.start.next_multiple_of(8)..range.end)
        .step_by(8)
        .filter_map(pointer)
        .collect()
}

/// For each buffer, a key that sorts those that the arguments name first, and other globals last.
pub fn listing_keys(capsule: &Capsule) -> Vec<(usize, bool)> {
    let key = |buffer: &Buffer| (usize::MAX, matches!(buffer.place, Place::Global { .. }));
    let mut keys: Vec<_> = capsule.buffers().iter().map(key).collect();
    for pointer in pointers(capsule, 0..capsule.launch().arguments.len()) {
        let (first_use, _) = &mut keys[pointer.buffer - 1];
        *first_use = pointer.at.min(*first_use);
    }
    keys
}

/// The shape of the launch's clusters, if it gave one.
pub fn cluster(launch: &Launch) -> Option<[u32; 3]> {
    Some(
        (launch.attributes.iter())
            .find(|a| a.id == Attribute::CLUSTER)?
            .value,
    )
}

/// How the recorded launch ended, if it was seen to.
pub fn recorded_status(capsule: &Capsule) -> Option<Status> {
    Some(match capsule.ending()? {
        Ending::Completed => Status::SUCCESS,
        Ending::Failed(status) => Status(status),
    })
}

/// A range of a buffer's bytes, a block at a time.
pub fn read_range(
    capsule: &Capsule,
    index: usize,
    when: When,
    range: Range<u64>,
) -> impl Iterator<Item = Result<Vec<u8>, Error>> {
    let size = BLOCK_BYTES as u64;
    (range.start / size..range.end.div_ceil(size)).map(move |block| {
        let (mut bytes, start) = (capsule.block(index, when, block as usize)?, block * size);
        bytes.truncate((range.end - start) as usize);
        bytes.drain(..range.start.saturating_sub(start) as usize);
        Ok(bytes)
    })
}

/// Such as `NVIDIA H100 (sm_90, CUDA 13.0)`.
pub fn describe_device(device: &Device) -> String {
    let ([major, minor], version) = (device.capability, device.driver_version);
    let (release, update) = (version / 1000, version % 1000 / 10);
    format!(
        "{} (sm_{major}{minor}, CUDA {release}.{update})",
        device.name
    )
}

/// The kind of memory in which a buffer lay, in one word.
pub fn kind(place: &Place) -> &'static str {
    match place {
        Place::Global { .. } => "global",
        Place::Array(_) => "array",
        Place::Memory { kind, .. } => match kind {
            MemoryKind::Device => "device",
            MemoryKind::Pooled => "pooled",
            MemoryKind::Virtual => "virtual",
            MemoryKind::Managed => "managed",
            MemoryKind::Pinned => "pinned",
        },
    }
}

/// What a buffer is, such as `allocation 3` or `global table`.
pub fn label(buffer: &Buffer) -> String {
    match (&buffer.place, buffer.allocation) {
        (Place::Global { name, .. }, _) => format!("global {name}"),
        (Place::Memory { .. }, Some(id)) => match buffer.part {
            Some(Part::Block(block)) => format!("block {block}"),
            Some(Part::Margin) => "margin".into(),
            None => format!("allocation {id}"),
        },
        (Place::Memory { .. }, None) => "memory".into(),
        (Place::Array(shape), _) => {
            let lengths = shape.extent.iter().filter(|&&length| length > 0);
            format!(
                "array {}",
                lengths.map(u64::to_string).collect::<Vec<_>>().join("x")
            )
        }
    }
}
