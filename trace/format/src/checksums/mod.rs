//! What `--checksums` found out about each launch and copy.

mod encoding;

pub use encoding::Assembler;

use crate::python::StackId;

/// The bits of a hash that a trace keeps.
pub const HASH_MASK: u32 = (1 << 28) - 1;

/// A floating-point type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it")]
pub enum Float {
    F64,
    F32,
    F16,
    Bf16,
    Fp8,
}

impl Float {
    /// In the order of a tensor's counts.
    pub const ALL: [Self; 5] = [Self::F64, Self::F32, Self::F16, Self::Bf16, Self::Fp8];

    /// Its usual short name.
    pub fn name(self) -> &'static str {
        ["f64", "f32", "f16", "bf16", "fp8"][self as usize]
    }

    /// The size of one number.
    pub fn bytes(self) -> u64 {
        [8, 4, 2, 2, 1][self as usize]
    }
}

/// A set of [`Float`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Floats(pub u8);

impl Floats {
    /// Whether a type is in it.
    pub fn has(self, float: Float) -> bool {
        self.0 >> float as u8 & 1 != 0
    }

    /// Its types.
    pub fn iter(self) -> impl Iterator<Item = Float> {
        Float::ALL.into_iter().filter(move |float| self.has(*float))
    }

    /// Whether it has no type.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl FromIterator<Float> for Floats {
    fn from_iter<I: IntoIterator<Item = Float>>(floats: I) -> Self {
        let bits = floats.into_iter().map(|float| 1 << float as u8);
        Self(bits.fold(0, |all, bit| all | bit))
    }
}

/// Something for NaNs, and the same for infinities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Specials<T> {
    pub nans: T,
    pub infinities: T,
}

/// What kind of work was scanned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Action {
    /// A kernel, launched by itself or in a graph.
    #[default]
    Launch,
    /// A copy from the host. Its tensor is the destination.
    ToDevice,
    /// A copy to the host. Its tensor is the source.
    ToHost,
    /// A copy within the device. Its tensors are the source and the destination.
    OnDevice,
}

/// What had happened to a tensor since its last scan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum History {
    /// Nothing, so it was not scanned again before this work.
    #[default]
    Unchanged,
    /// It is a block that nothing has used yet, so its bytes are stale.
    New,
    /// A recorded copy or memset wrote part of it, or its bounds are new.
    Rewritten,
    /// Work that was not scanned may have written it.
    Unseen,
}

/// The NaNs and infinities of a tensor, if it is read as one type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Those among the bytes that changed, or that were not compared.
    pub written: Specials<u32>,
    /// Those among the bytes that stayed the same.
    pub kept: Specials<u32>,
    /// The offset of the first written NaN.
    pub first: u32,
}

impl Counts {
    /// All its NaNs.
    pub fn nans(&self) -> u32 {
        self.written.nans.saturating_add(self.kept.nans)
    }
}

/// How some work changed a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// The hash of the whole tensor afterwards.
    pub hash: u32,
    /// The hash of the words that changed, or that were not compared.
    pub written: u32,
    /// A hash of 14 bits of which words changed.
    pub places: u32,
    /// For a piece, the offset after the last byte that changed.
    pub end: u32,
    /// By type.
    pub counts: [Counts; 5],
    /// The types for which the written bytes hold a NaN that no arithmetic gives. A 16-bit type
    /// then has no counts.
    pub odd: Floats,
    /// Whether the written bytes hold 16 ones in a row, as a negative integer or an f32 NaN does.
    pub has_ones: bool,
    /// Whether it starts with what look like device addresses.
    pub has_addresses: bool,
    /// Whether `written` may cover bytes behind the last one that was written.
    pub is_rough: bool,
}

/// Memory that some work was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tensor {
    /// Which 8-byte word of the kernel's parameters points to it.
    pub word: u32,
    /// Its first byte.
    pub address: u64,
    /// Its size.
    pub bytes: u64,
    /// Whether its bounds are unknown. It then starts at the pointer, and may take in other arrays.
    pub is_piece: bool,
    /// What had happened to it.
    pub history: History,
    /// Its hash before the work, if it was scanned then.
    pub before: Option<u32>,
    /// The types for which it held NaNs and infinities before the work. Nothing for a new block
    /// that was changed, or for the destination of a copy.
    pub held: Specials<Floats>,
    /// What the work did to it, if anything.
    pub change: Option<Change>,
}

impl Tensor {
    /// Its addresses.
    pub fn range(&self) -> std::ops::Range<u64> {
        self.address..self.address.saturating_add(self.bytes)
    }
}

/// Why some work was not scanned in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// It changed memory near the end of a piece that the budget cut short.
    Budget,
    /// It has no results, or only some.
    Results,
}

/// One launch or copy, with its tensors.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// What it is.
    pub action: Action,
    /// The number of the thread that made its call.
    pub thread: u32,
    /// The number of its call in that thread.
    pub call: u64,
    /// Its place among a graph's kernels, from 1, or 0.
    pub node: u32,
    /// Its kernel's id in the catalog, or 0.
    pub kernel: u32,
    /// Which launch of its kernel's name it is, or which copy of its kind, from 1.
    pub number: u64,
    /// The Python stack of its call. In a graph, that of the launch that was captured.
    pub python: StackId,
    /// What is missing.
    pub lack: Option<Lack>,
    /// In the order of the parameters.
    pub tensors: Vec<Tensor>,
}
