//! Describes the launch that a capsule holds, and how it ended.

use crate::capsule::flaw::Flaw;
use crate::capsule::{Buffer, Place, limits};
use crate::catalog::Param;
use serde::{Deserialize, Serialize};

/// The `CUfunction_attribute`s that a program can set, in an order in which they can be set again.
pub const FUNCTION_ATTRIBUTES: [u32; 8] = [17, 8, 9, 14, 11, 12, 13, 15];

/// All about a launch but its code and memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// The kernel's name, mangled.
    pub kernel: String,
    /// Which launch of that kernel this is, from 1.
    pub number: u64,
    /// The file name of the program.
    pub program: String,
    /// What it ran on.
    pub device: Device,
    /// In blocks.
    pub grid: [u32; 3],
    /// In threads.
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// The parameters' bytes.
    pub arguments: Vec<u8>,
    /// Where each parameter lies in `arguments`. Empty if that is not known.
    pub parameters: Vec<Param>,
    /// Launch attributes. A cooperative launch has [`Attribute::COOPERATIVE`], whatever its route.
    pub attributes: Vec<Attribute>,
    /// Those of [`FUNCTION_ATTRIBUTES`] that the driver knows, with their values.
    pub function_attributes: Vec<(u32, i32)>,
    /// `CUlimit`s of the context, with their values.
    pub context_limits: Vec<(u32, u64)>,
    /// The `CUjit_option`s of the module's load whose values are numbers.
    pub jit_options: Vec<(u32, u64)>,
    /// The texture and surface objects that the kernel may use.
    pub objects: Vec<Object>,
    /// What could not be captured.
    pub remarks: Vec<String>,
}

/// A GPU and its driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// As the driver gives it.
    pub name: String,
    /// Major and minor compute capability.
    pub capability: [u32; 2],
    /// From `cuDriverGetVersion`.
    pub driver_version: u32,
}

/// A launch attribute whose value means the same in another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribute {
    /// A `CUlaunchAttributeID`.
    pub id: u32,
    /// The start of its `CUlaunchAttributeValue`.
    pub value: [u32; 3],
}

impl Attribute {
    /// What `cuLaunchCooperativeKernel` implies.
    pub const COOPERATIVE: Self = Self {
        id: 2,
        value: [1, 0, 0],
    };
    /// The id of a cluster's dimensions.
    pub const CLUSTER: u32 = 4;

    /// Keeps the bytes of the union that this id uses. `None` for an attribute that is unknown, or
    /// holds a handle or an address: those order launches or tune caches, and change no result.
    pub fn new(id: u32, [x, y, z]: [u32; 3]) -> Option<Self> {
        let value = match id {
            Self::CLUSTER | 11 => [x, y, z],
            9 => [x & 0xffff, 0, 0],
            2 | 5 | 6 | 8 | 10 | 14 | 16..=18 => [x, 0, 0],
            _ => return None,
        };
        Some(Self { id, value })
    }
}

/// A texture or surface object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    /// The value by which the kernel knows it.
    pub handle: u64,
    /// The memory behind it.
    pub resource: Resource,
    /// `None` for a surface.
    pub sampling: Option<Sampling>,
}

/// How a texture is read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sampling {
    /// The 32-bit words of its `CUDA_TEXTURE_DESC`.
    pub texture: [u32; 26],
    /// Those of its `CUDA_RESOURCE_VIEW_DESC`, if it was given one.
    pub view: Option<[u32; 28]>,
}

/// A `CUDA_RESOURCE_DESC`, with buffers in place of handles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields are those of the Driver API")]
pub enum Resource {
    /// The index of a buffer that is an array.
    Array(usize),
    /// The indexes of the arrays that are its levels, largest first.
    Mipmap(Vec<usize>),
    /// Part of a buffer, in one dimension.
    Linear {
        address: u64,
        format: u32,
        channels: u32,
        bytes: u64,
    },
    /// Part of a buffer, in two.
    Pitched {
        address: u64,
        format: u32,
        channels: u32,
        width: u64,
        height: u64,
        pitch: u64,
    },
}

/// How a launch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It ran to its end, and the capsule holds the memory after it.
    Completed,
    /// The launch call, or the wait for it, returned this `CUresult`.
    Failed(u32),
}

impl Launch {
    pub(crate) fn check(&self, buffers: &[Buffer]) -> Result<(), Flaw> {
        let settings = [
            self.attributes.len(),
            self.function_attributes.len(),
            self.context_limits.len(),
            self.jit_options.len(),
        ];
        let counts = [
            (
                self.arguments.len(),
                limits::PARAMETER_BYTES,
                "parameter bytes",
            ),
            (self.parameters.len(), limits::PARAMETER_BYTES, "parameters"),
            (
                self.objects.len(),
                limits::OBJECTS,
                "texture and surface objects",
            ),
        ];
        let settings = settings.map(|count| (count, limits::SETTINGS, "settings of one kind"));
        if let Some((count, limit, what)) = counts.iter().chain(&settings).find(|c| c.0 > c.1) {
            return Err(Flaw::TooMany(*count, what, *limit));
        }
        let is_array =
            |index: &usize| matches!(buffers.get(*index).map(|b| &b.place), Some(Place::Array(_)));
        let has_memory = |object: &Object| match &object.resource {
            Resource::Array(index) => is_array(index),
            Resource::Mipmap(levels) => !levels.is_empty() && levels.iter().all(is_array),
            Resource::Linear { .. } | Resource::Pitched { .. } => true,
        };
        let fits = |parameter: &Param| parameter.range().end <= self.arguments.len();
        let problem = if self.kernel.contains('\0') {
            "the kernel's name holds a NUL"
        } else if !self.parameters.iter().all(fits) {
            "a parameter lies outside the arguments"
        } else if !self.objects.iter().all(has_memory) {
            "a texture or surface object names an array that is not there"
        } else {
            return Ok(());
        };
        Err(Flaw::Impossible(problem))
    }
}
