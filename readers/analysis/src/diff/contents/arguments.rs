//! Compares the memory behind the arguments of one launch.
//!
//! A trace says at most where a tensor's block ends. So in memory that tensors share or reuse, and in
//! memory that nothing has filled, a byte counts only if the launch, a copy or a memset wrote it.

use super::bytes::{Comparer, Differing, Start, Wanted};
use super::launches::Memory;
use trace_format::buffers::{Buffer, ReadError};

/// How many pointers below one are tried as the start of the tensor that it lies in.
const ENCLOSING: usize = 8;

/// A pointer, in the buffers that both runs saved at one moment.
pub struct Tensor<'a> {
    pub starts: [Start<'a>; 2],
    /// After the launch, the same buffers before it.
    pub before: Option<[&'a Buffer; 2]>,
    pub memory: Memory,
}

impl Tensor<'_> {
    pub fn shares_buffer(&self, other: &Self, side: usize) -> bool {
        std::ptr::eq(self.starts[side].buffer, other.starts[side].buffer)
    }
}

/// All the tensors of a launch at one moment.
pub struct Arguments<'a> {
    pub tensors: &'a [Tensor<'a>],
    pub bytes: &'a Comparer<'a>,
}

impl Arguments<'_> {
    /// The bytes from a tensor's start to the next pointer into its buffer.
    fn room(&self, tensor: &Tensor, side: usize) -> u64 {
        let others = self
            .tensors
            .iter()
            .filter(|other| other.shares_buffer(tensor, side));
        let distance = |other: &Tensor| {
            other.starts[side]
                .offset
                .checked_sub(tensor.starts[side].offset)
        };
        let distances = others.filter_map(distance).filter(|distance| *distance > 0);
        distances.min().unwrap_or(u64::MAX)
    }

    /// What the launch changed in one run, and the other does not hold.
    fn changed(
        &self,
        tensor: &Tensor,
        side: usize,
        since: &Buffer,
    ) -> Result<Differing, ReadError> {
        let (room, wanted) = (self.room(tensor, side), Wanted::Changed { side, since });
        let differing = self.bytes.compare(tensor.starts, room, wanted)?;
        if differing.count == 0 {
            return Ok(differing);
        }
        // It may be an old pointer, in the middle of a tensor that was placed differently.
        let mut below: Vec<_> = (self.tensors.iter())
            .filter(|other| other.shares_buffer(tensor, side) && !std::ptr::eq(*other, tensor))
            .filter_map(|other| {
                let inside = tensor.starts[side]
                    .offset
                    .checked_sub(other.starts[side].offset)?;
                Some((inside, other.starts.map(|start| start.plus(inside))))
            })
            .filter(|(_, starts)| starts[1 - side].left() > 0)
            .collect();
        below.sort_by_key(|(inside, _)| *inside);
        for (_, starts) in below.into_iter().take(ENCLOSING) {
            if self.bytes.compare(starts, room, wanted)?.count == 0 {
                return Ok(Differing::default());
            }
        }
        Ok(differing)
    }

    /// The differing bytes that are known to have been written.
    pub fn written(&self, tensor: &Tensor) -> Result<Differing, ReadError> {
        let stretch = |from: u64, to: u64| {
            let starts = tensor.starts.map(|start| start.plus(from));
            self.bytes.compare(starts, to - from, Wanted::All)
        };
        let mut found = Differing::default();
        match &tensor.memory {
            Memory::Whole { only_written: None } => return stretch(0, u64::MAX),
            Memory::Whole {
                only_written: Some(ranges),
            } => {
                for range in ranges {
                    found.add(stretch(range.start, range.end)?);
                }
            }
            Memory::Shared { written } => found = stretch(0, self.room(tensor, 0).min(*written))?,
        }
        for (side, since) in tensor.before.into_iter().flatten().enumerate() {
            found.unite(self.changed(tensor, side, since)?);
        }
        Ok(found)
    }

    /// The first differing bytes of any kind that may be the tensor's.
    pub fn any(&self, tensor: &Tensor) -> Result<Differing, ReadError> {
        let room = self.room(tensor, 0).min(self.room(tensor, 1));
        self.bytes.compare(tensor.starts, room, Wanted::AnyOne)
    }
}
