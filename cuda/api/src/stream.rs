//! Finds the stream that a call works on. The header's types say where it is.

use crate::schema::{Count, Field, Shape};
use crate::{Argument, Call, FUNCTIONS, Function};
use std::sync::LazyLock;

/// `CU_STREAM_LEGACY`.
pub const LEGACY_STREAM: u64 = 1;
/// `CU_STREAM_PER_THREAD`.
pub const PER_THREAD_STREAM: u64 = 2;

/// Where a function takes its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamOperand {
    /// Nowhere: any work goes to the default stream.
    Default,
    /// In an argument.
    Argument(Argument),
    /// At an offset in the struct that an argument points to.
    InStruct(Argument, usize),
    /// At an offset in each struct of an array: the array, the offset, and a struct's size.
    InEachItem(Argument, usize, usize),
}

fn is_stream(field: &Field) -> bool {
    matches!(field.shape, Shape::Handle("CUstream"))
}

impl Function {
    /// Where it takes its stream.
    #[inline]
    pub fn stream_operand(&self) -> StreamOperand {
        static ALL: LazyLock<Vec<StreamOperand>> =
            LazyLock::new(|| FUNCTIONS.iter().map(Function::find_stream).collect());
        ALL[usize::from(self.id)]
    }

    fn find_stream(&self) -> StreamOperand {
        if let Some(index) = self.parameters.iter().position(is_stream) {
            return StreamOperand::Argument(Argument(index));
        }
        // Launches take their struct first.
        let in_struct = || {
            let Shape::Pointer(pointer) = self.parameters.first()?.shape else {
                return None;
            };
            let Shape::Struct(layout) = pointer.item else {
                return None;
            };
            let offset = layout.fields.iter().find(|field| is_stream(field))?.offset;
            Some(match pointer.count {
                Count::One => StreamOperand::InStruct(Argument(0), offset),
                _ => StreamOperand::InEachItem(Argument(0), offset, layout.size),
            })
        };
        in_struct().unwrap_or(StreamOperand::Default)
    }

    /// Whether it is a variant in which the null stream is the calling thread's own.
    #[inline]
    pub fn per_thread(&self) -> bool {
        self.name.ends_with("_ptsz") || self.name.ends_with("_ptds")
    }

    /// The stream that a handle means here: null becomes one of the two default streams.
    #[inline]
    pub fn explicit_stream(&self, handle: u64) -> u64 {
        match handle {
            0 if self.per_thread() => PER_THREAD_STREAM,
            0 => LEGACY_STREAM,
            _ => handle,
        }
    }
}

impl Call<'_> {
    /// The stream that it works on, never null. Of several, the first.
    #[inline]
    pub fn stream(&self) -> u64 {
        let handle = match self.function.stream_operand() {
            StreamOperand::Default => None,
            StreamOperand::Argument(argument) => Some(self.word(argument)),
            StreamOperand::InStruct(argument, offset)
            | StreamOperand::InEachItem(argument, offset, _) => self
                .value(argument)
                .and_then(|value| value.bytes().get(offset..)?.first_chunk().copied())
                .map(u64::from_le_bytes),
        };
        self.function.explicit_stream(handle.unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id;
    use cuda_types::{CUDA_LAUNCH_PARAMS, CUlaunchConfig};
    use std::mem::offset_of;

    #[test]
    fn each_launch_route_has_its_stream() {
        let operand = |id: u16| FUNCTIONS[usize::from(id)].stream_operand();
        assert_eq!(operand(id::cuLaunchGrid), StreamOperand::Default);
        assert_eq!(
            operand(id::cuLaunchKernel),
            StreamOperand::Argument(Argument(8))
        );
        assert_eq!(
            operand(id::cuGraphLaunch_ptsz),
            StreamOperand::Argument(Argument(1))
        );
        assert_eq!(
            operand(id::cuLaunchKernelEx),
            StreamOperand::InStruct(Argument(0), offset_of!(CUlaunchConfig, hStream))
        );
        assert_eq!(
            operand(id::cuLaunchCooperativeKernelMultiDevice),
            StreamOperand::InEachItem(
                Argument(0),
                offset_of!(CUDA_LAUNCH_PARAMS, hStream),
                size_of::<CUDA_LAUNCH_PARAMS>()
            )
        );
    }
}
