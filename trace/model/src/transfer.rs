//! Reads the copies and memsets of a call into one form.

use crate::Model;
use cuda_api::{Argument, Call, Place, Role, Value};
use cuda_types::CUmemorytype;
use trace_format::replayable::Rows;

/// One side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// What the call declares it to be.
    pub place: Place,
    /// The address that the program gave, or an array's handle.
    pub base: u64,
    /// From there to the first byte. In an array, only along a row.
    pub offset: u64,
    /// From one row to the next.
    pub pitch: u64,
    /// From one slice to the next.
    pub slice_pitch: u64,
}

impl Region {
    fn linear(place: Place, base: u64) -> Self {
        Self {
            place,
            base,
            offset: 0,
            pitch: 0,
            slice_pitch: 0,
        }
    }

    /// The address of its first byte, unless it is in an array.
    pub fn address(&self) -> Option<u64> {
        (self.place != Place::Array).then(|| self.base.wrapping_add(self.offset))
    }
}

/// A copy, or a memset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// What is read. A memset has none.
    pub source: Option<Region>,
    /// What is written.
    pub destination: Region,
    /// Bytes a row.
    pub width: u64,
    /// Rows a slice.
    pub height: u64,
    /// Slices.
    pub depth: u64,
    /// Whether the width and pitches count an array's elements, until [`Model::in_bytes`].
    pub in_elements: bool,
}

impl Transfer {
    fn linear(source: Option<Region>, destination: Region, width: u64) -> Self {
        Self {
            source,
            destination,
            width,
            height: 1,
            depth: 1,
            in_elements: false,
        }
    }

    /// How many bytes are written.
    pub fn bytes(&self) -> u64 {
        self.width
            .saturating_mul(self.height)
            .saturating_mul(self.depth)
    }

    /// The rows of one side, unless that is an array.
    pub fn rows(&self, region: &Region) -> Option<Rows> {
        Some(Rows {
            address: region.address()?,
            width: self.width,
            height: self.height,
            depth: self.depth,
            pitch: region.pitch,
            slice_pitch: region.slice_pitch,
        })
    }

    /// From the first byte of one side to the end of its last row.
    pub fn reach(&self, region: &Region) -> u64 {
        if self.bytes() == 0 {
            return 0;
        }
        let rows = region.pitch.saturating_mul(self.height - 1);
        let slices = region.slice_pitch.saturating_mul(self.depth - 1);
        self.width.saturating_add(rows).saturating_add(slices)
    }
}

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the host to a device.
    ToDevice,
    /// From a device to the host.
    ToHost,
    /// Within a device, or between two.
    OnDevice,
    /// Within the host.
    OnHost,
}

impl Model {
    /// A transfer with its sizes in bytes, unless it counts elements of an unknown size.
    #[inline]
    pub fn in_bytes(&self, mut transfer: Transfer) -> Option<Transfer> {
        if !std::mem::take(&mut transfer.in_elements) {
            return Some(transfer);
        }
        let mut sides = [transfer.source.as_mut()?, &mut transfer.destination];
        let arrays = sides.iter().filter(|side| side.place == Place::Array);
        let sizes = arrays.filter_map(|side| Some(self.array(side.base)?.element));
        let element = u64::from(sizes.max().filter(|size| *size > 0)?);
        for side in &mut sides {
            side.pitch = side.pitch.saturating_mul(element);
            side.slice_pitch = side.slice_pitch.saturating_mul(element);
        }
        transfer.width = transfer.width.saturating_mul(element);
        Some(transfer)
    }

    /// Whether one side of a copy lies in host memory that the driver has not pinned.
    pub fn is_pageable(&self, region: &Region) -> bool {
        let may_be_host = match region.place {
            Place::Host => true,
            Place::Unified => !self.graph_may_hold(region.base),
            Place::Device | Place::Array => false,
        };
        may_be_host
            && region
                .address()
                .is_some_and(|first| self.find(first).is_none())
    }

    /// Which way a copy goes. An address that may be either is the host's, unless it is known here.
    pub fn direction(&self, transfer: &Transfer) -> Option<Direction> {
        let is_host = |region: &Region| match region.place {
            Place::Host => true,
            Place::Device | Place::Array => false,
            Place::Unified => match self.find(region.base) {
                Some((allocation, _)) => allocation.is_host(),
                None => !self.graph_may_hold(region.base),
            },
        };
        Some(
            match (is_host(&transfer.source?), is_host(&transfer.destination)) {
                (true, false) => Direction::ToDevice,
                (false, true) => Direction::ToHost,
                (false, false) => Direction::OnDevice,
                (true, true) => Direction::OnHost,
            },
        )
    }
}

/// The copies and memsets that a call asks for, whatever it returned. Graph nodes are left out.
pub fn transfers(call: &Call) -> impl Iterator<Item = Transfer> + use<> {
    let mut many = Vec::new();
    let mut roles = call.function.roles.iter();
    let one = roles.find_map(|role| of_role(call, *role, &mut many));
    one.into_iter().chain(many)
}

/// Whether a call makes a batch of copies whose arrays were too long for its record.
pub fn misses_transfers(call: &Call) -> bool {
    let is_missing = |list: Argument| call.word(list) != 0 && call.value(list).is_none();
    call.function.roles.iter().any(|role| match *role {
        Role::CopyBatch(to, from, sizes) => [to, from, sizes].into_iter().any(is_missing),
        Role::CopyOperations(list) => is_missing(list),
        _ => false,
    })
}

fn of_role(call: &Call, role: Role, many: &mut Vec<Transfer>) -> Option<Transfer> {
    let number = |argument: Argument| call.value(argument)?.number();
    match role {
        Role::Copy(to_place, to, from_place, from, bytes) => {
            let side = |place, base, offset| {
                let mut region = Region::linear(place, number(base)?);
                if place == Place::Array {
                    region.offset = call.named(offset)?.number()?;
                }
                Some(region)
            };
            let (source, destination) = (
                side(from_place, from, "srcOffset")?,
                side(to_place, to, "dstOffset")?,
            );
            Some(Transfer::linear(Some(source), destination, number(bytes)?))
        }
        Role::CopyShaped(description) => shaped(call.value(description)?),
        Role::Fill(to, element, count) => Some(filled(
            number(to)?,
            number(count)?.saturating_mul(element.into()),
            1,
            0,
        )),
        Role::FillRows(to, element, width, height, pitch) => {
            let width = number(width)?.saturating_mul(element.into());
            Some(filled(number(to)?, width, number(height)?, number(pitch)?))
        }
        Role::CopyBatch(to, from, sizes) => {
            many.extend(batch(
                call.value(to)?,
                call.value(from)?,
                call.value(sizes)?,
            ));
            None
        }
        Role::CopyOperations(list) => {
            let list = call.value(list)?;
            many.extend(list.items().filter_map(operation));
            operation(list)
        }
        _ => None,
    }
}

pub(crate) fn filled(address: u64, width: u64, height: u64, pitch: u64) -> Transfer {
    let destination = Region {
        pitch,
        ..Region::linear(Place::Device, address)
    };
    Transfer {
        height,
        ..Transfer::linear(None, destination, width)
    }
}

pub(crate) fn batch(to: Value, from: Value, sizes: Value) -> impl Iterator<Item = Transfer> {
    let side = |address: Value| Some(Region::linear(Place::Unified, address.number()?));
    let each = to.items().zip(from.items()).zip(sizes.items());
    each.filter_map(move |((to, from), size)| {
        Some(Transfer::linear(
            Some(side(from)?),
            side(to)?,
            size.number()?,
        ))
    })
}

/// Reads a `CUDA_MEMCPY2D`, or one of the 3D structs, which only add fields.
pub(crate) fn shaped(description: Value) -> Option<Transfer> {
    let field = |name| description.field(name)?.number();
    let side = |prefix| {
        let field = |wanted| {
            let is_wanted = |(name, _): &(&str, Value)| name.strip_prefix(prefix) == Some(wanted);
            description
                .fields()
                .find(is_wanted)
                .and_then(|(_, value)| value.number())
                .unwrap_or(0)
        };
        let (place, base) = match CUmemorytype(field("MemoryType") as u32) {
            CUmemorytype::CU_MEMORYTYPE_HOST => (Place::Host, field("Host")),
            CUmemorytype::CU_MEMORYTYPE_DEVICE => (Place::Device, field("Device")),
            CUmemorytype::CU_MEMORYTYPE_UNIFIED => (Place::Unified, field("Device")),
            CUmemorytype::CU_MEMORYTYPE_ARRAY => (Place::Array, field("Array")),
            _ => return None,
        };
        let pitch = if place == Place::Array {
            0
        } else {
            field("Pitch")
        };
        let slice_pitch = pitch.saturating_mul(field("Height"));
        let offset = field("XInBytes")
            .saturating_add(pitch.saturating_mul(field("Y")))
            .saturating_add(slice_pitch.saturating_mul(field("Z")));
        Some(Region {
            place,
            base,
            offset,
            pitch,
            slice_pitch,
        })
    };
    Some(Transfer {
        source: Some(side("src")?),
        destination: side("dst")?,
        width: field("WidthInBytes")?,
        height: field("Height")?,
        depth: field("Depth").unwrap_or(1),
        in_elements: false,
    })
}

/// Reads a `CUDA_MEMCPY3D_BATCH_OP`.
fn operation(description: Value) -> Option<Transfer> {
    let extent = description.field("extent")?;
    let [width, height, depth] =
        ["width", "height", "depth"].map(|name| extent.field(name)?.number());
    let (width, height, depth) = (width?, height?, depth?);
    let side = |name| {
        let operand = description.field(name)?.field("op")?;
        let Some(pointer) = operand.field("ptr") else {
            return Some(Region::linear(
                Place::Array,
                operand.field("array")?.field("array")?.number()?,
            ));
        };
        // Zero means tightly packed.
        let or = |name, packed| {
            pointer
                .field(name)?
                .number()
                .map(|given| if given == 0 { packed } else { given })
        };
        let pitch = or("rowLength", width)?;
        Some(Region {
            pitch,
            slice_pitch: pitch.saturating_mul(or("layerHeight", height)?),
            ..Region::linear(Place::Unified, pointer.field("ptr")?.number()?)
        })
    };
    let (source, destination) = (side("src")?, side("dst")?);
    Some(Transfer {
        source: Some(source),
        destination,
        width,
        height,
        depth,
        in_elements: [source.place, destination.place].contains(&Place::Array),
    })
}
