//! Makes a launch's CUDA arrays, and its texture and surface objects with their recorded handles.

use crate::gpu::Gpu;
use crate::moves::Moves;
use cuda_driver::{CallError, Driver, DriverApi, output};
use cuda_types::*;
use std::collections::BTreeMap;
use std::mem::transmute;
use std::ptr::null;
use trace_format::capsule::{ArrayShape, Buffer, Capsule, Object, Place, Resource};

/// Handles are given out in order, so a higher one is reached by making spare objects.
const SPARE_OBJECTS: u64 = 1 << 16;

/// The arrays, by the indexes of their buffers.
#[derive(Default)]
pub struct Arrays {
    arrays: BTreeMap<usize, (CUarray, ArrayShape)>,
    /// By the buffer of their first level.
    mipmaps: BTreeMap<usize, CUmipmappedArray>,
}

/// Which way a copy between an array and plain memory goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    IntoArray,
    OutOfArray,
}

fn shape(buffer: &Buffer) -> Option<ArrayShape> {
    match buffer.place {
        Place::Array(shape) => Some(shape),
        _ => None,
    }
}

fn descriptor(shape: ArrayShape) -> CUDA_ARRAY3D_DESCRIPTOR {
    let [width, height, depth] = shape.extent.map(|length| length as usize);
    CUDA_ARRAY3D_DESCRIPTOR {
        Width: width,
        Height: height,
        Depth: depth,
        Format: CUarray_format(shape.format),
        NumChannels: shape.channels,
        Flags: shape.flags,
    }
}

impl Arrays {
    pub fn make(gpu: &Gpu, capsule: &Capsule) -> Result<Self, CallError> {
        let (mut made, buffers) = (Self::default(), capsule.buffers());
        for object in &capsule.launch().objects {
            if let Resource::Mipmap(levels) = &object.resource
                && !made.mipmaps.contains_key(&levels[0])
            {
                let shapes: Vec<_> = levels.iter().filter_map(|&n| shape(&buffers[n])).collect();
                let (whole, count) = (descriptor(shapes[0]), levels.len() as u32);
                // SAFETY: the pointers are the output and a reference.
                let mipmap = unsafe {
                    let create = |mipmap| gpu.cuMipmappedArrayCreate(mipmap, &whole, count);
                    gpu.make(create, Driver::cuMipmappedArrayDestroy)
                }?;
                made.mipmaps.insert(levels[0], mipmap);
                for ((level, &index), shape) in (0..).zip(levels).zip(shapes) {
                    // SAFETY: the mipmap is live, and the only pointer is the output.
                    let array = output(|array| unsafe {
                        gpu.cuMipmappedArrayGetLevel(array, mipmap, level)
                    })?;
                    made.arrays.insert(index, (array, shape));
                }
            }
        }
        for (index, buffer) in buffers.iter().enumerate() {
            if let Some(shape) = shape(buffer).filter(|_| !made.arrays.contains_key(&index)) {
                // SAFETY: the pointers are the output and a reference.
                let array = unsafe {
                    let create = |array| gpu.cuArray3DCreate_v2(array, &descriptor(shape));
                    gpu.make(create, Driver::cuArrayDestroy)
                }?;
                made.arrays.insert(index, (array, shape));
            }
        }
        Ok(made)
    }

    /// Copies between a buffer's array, if it is one, and its rows at `address`.
    pub fn copy(
        &self,
        gpu: &Gpu,
        index: usize,
        address: u64,
        way: Direction,
    ) -> Result<(), CallError> {
        let Some(&(array, shape)) = self.arrays.get(&index) else {
            return Ok(());
        };
        // SAFETY: zeros are valid for its numbers and pointers.
        let mut copy: CUDA_MEMCPY3D = unsafe { std::mem::zeroed() };
        copy.WidthInBytes = shape.row_bytes as usize;
        [_, copy.Height, copy.Depth] = shape.extent.map(|length| length.max(1) as usize);
        let (plain, opaque) = (
            CUmemorytype::CU_MEMORYTYPE_DEVICE,
            CUmemorytype::CU_MEMORYTYPE_ARRAY,
        );
        if way == Direction::IntoArray {
            (copy.srcMemoryType, copy.srcDevice) = (plain, address);
            (copy.srcPitch, copy.srcHeight) = (copy.WidthInBytes, copy.Height);
            (copy.dstMemoryType, copy.dstArray) = (opaque, array);
        } else {
            (copy.dstMemoryType, copy.dstDevice) = (plain, address);
            (copy.dstPitch, copy.dstHeight) = (copy.WidthInBytes, copy.Height);
            (copy.srcMemoryType, copy.srcArray) = (opaque, array);
        }
        // SAFETY: neither side is host memory.
        unsafe { gpu.cuMemcpy3D_v2(&copy) }
    }

    fn resource(&self, resource: &Resource, moves: &Moves) -> CUDA_RESOURCE_DESC {
        // SAFETY: zeros are valid for every member of the union.
        let mut whole: CUDA_RESOURCE_DESC = unsafe { std::mem::zeroed() };
        let to = &mut whole.res;
        // Field by field, so that padding and the rest of the union stay zero.
        whole.resType = match *resource {
            Resource::Array(index) => {
                to.array.hArray = self.arrays[&index].0;
                CUresourcetype::CU_RESOURCE_TYPE_ARRAY
            }
            Resource::Mipmap(ref levels) => {
                to.mipmap.hMipmappedArray = self.mipmaps[&levels[0]];
                CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY
            }
            Resource::Linear {
                address,
                format,
                channels,
                bytes,
            } => {
                to.linear.devPtr = moves.pointer(address);
                to.linear.format = CUarray_format(format);
                to.linear.numChannels = channels;
                to.linear.sizeInBytes = bytes as usize;
                CUresourcetype::CU_RESOURCE_TYPE_LINEAR
            }
            Resource::Pitched {
                address,
                format,
                channels,
                width,
                height,
                pitch,
            } => {
                to.pitch2D.devPtr = moves.pointer(address);
                to.pitch2D.format = CUarray_format(format);
                to.pitch2D.numChannels = channels;
                to.pitch2D.width = width as usize;
                to.pitch2D.height = height as usize;
                to.pitch2D.pitchInBytes = pitch as usize;
                CUresourcetype::CU_RESOURCE_TYPE_PITCH2D
            }
        };
        whole
    }

    /// Makes the objects. Returns the new handle of each that could not have its recorded one.
    pub fn make_objects(
        &self,
        gpu: &Gpu,
        objects: &[Object],
        moves: &Moves,
    ) -> Result<BTreeMap<u64, u64>, CallError> {
        let mut in_order: Vec<_> = objects.iter().collect();
        in_order.sort_by_key(|object| object.handle);
        let (mut renamed, mut spare) = (BTreeMap::new(), SPARE_OBJECTS);
        for object in in_order {
            let resource = self.resource(&object.resource, moves);
            let mut handle = make_object(gpu, object, &resource)?;
            while handle < object.handle && object.handle - handle <= spare {
                spare -= 1;
                handle = make_object(gpu, object, &resource)?;
            }
            if handle != object.handle {
                renamed.insert(object.handle, handle);
            }
        }
        Ok(renamed)
    }
}

fn make_object(
    gpu: &Gpu,
    object: &Object,
    resource: &CUDA_RESOURCE_DESC,
) -> Result<u64, CallError> {
    // SAFETY: the resource's arrays are live. Both descriptors are plain numbers, which the capsule
    // keeps as their words, and they outlive the call.
    unsafe {
        let Some(sampling) = &object.sampling else {
            let create = |surface| gpu.cuSurfObjectCreate(surface, resource);
            return gpu.make(create, Driver::cuSurfObjectDestroy);
        };
        let texture = transmute::<[u32; 26], CUDA_TEXTURE_DESC>(sampling.texture);
        // As words, so that the padding is passed on too.
        let view = sampling
            .view
            .map(|words| transmute::<[u32; 28], [u64; 14]>(words));
        let view = view.as_ref().map_or(null(), |words| words.as_ptr().cast());
        let create = |object| gpu.cuTexObjectCreate(object, resource, &texture, view);
        gpu.make(create, Driver::cuTexObjectDestroy)
    }
}

const _: () = assert!(size_of::<CUDA_RESOURCE_VIEW_DESC>() == 4 * 28);
