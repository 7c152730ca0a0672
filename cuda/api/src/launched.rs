//! Finds which kernel a launch put in which stream, at a fraction of the cost of decoding it.

use crate::{Argument, Function, Role, StreamOperand};
use trace_format::record::{self, PieceKind, Spot};

/// What a successful launch of one kernel did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launched {
    /// The kernel's id in the catalog.
    pub kernel: u32,
    /// As [`crate::Call::stream`] gives it.
    pub stream: u64,
}

impl Launched {
    /// Takes the bodies of a call and its return. The function must have [`Role::Launch`]. Gives
    /// nothing for an unusual launch, such as one that failed or whose kernel was named late.
    #[inline(always)]
    pub fn of(function: &Function, call: &[u8], outcome: &[u8]) -> Option<Self> {
        debug_assert!(function.does(Role::Launch));
        (outcome == record::SUCCESS).then_some(())?;
        let count = function.parameters.len();
        let (handle, mut pieces) = match function.stream_operand() {
            StreamOperand::Argument(Argument(index)) => record::read_word(call, index, count)?,
            StreamOperand::InStruct(Argument(index), offset) => {
                let (_, mut pieces) = record::read_word(call, index, count)?;
                let config = pieces.next().filter(|first| {
                    (first.kind, first.spot) == (PieceKind::Memory, Spot::argument(index))
                })?;
                let handle = config.bytes.get(offset..)?.first_chunk()?;
                (u64::from_le_bytes(*handle), pieces)
            }
            _ => return None,
        };
        loop {
            let piece = pieces.next()?;
            if piece.kind == PieceKind::Kernel {
                let (kernel, stream) = (piece.numbered()?.0, function.explicit_stream(handle));
                return pieces.0.is_empty().then_some(Self { kernel, stream });
            }
        }
    }
}
