//! The exceptions that a GPU raises.

/// What stopped a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    /// A `trap` instruction.
    Trap,
    /// A `CUDBGException_t` other than 0.
    Numbered(u32),
}

impl Exception {
    /// Whether its thread stops right after the instruction, as for a trap or an assertion.
    pub(super) fn halts_its_thread(self) -> bool {
        matches!(self, Self::Trap | Self::Numbered(12))
    }

    /// Such as `warp illegal address`.
    pub fn name(self) -> String {
        let Self::Numbered(number) = self else {
            return "trap".to_owned();
        };
        let name = match number {
            4 => "warp illegal instruction",
            5 => "warp out-of-range address",
            6 => "warp misaligned address",
            7 => "warp invalid address space",
            8 => "warp invalid PC",
            9 => "warp hardware stack overflow",
            10 => "device illegal address",
            12 => "warp assert",
            14 => "warp illegal address",
            17 => "cluster out-of-range address",
            18 => "cluster block not present",
            19 => "warp stack canary",
            20 => "warp tensor memory access check",
            21 => "warp tensor memory leak",
            22 => "warp call requires a newer driver",
            23 => "warp misaligned PC",
            24 => "warp PC overflow",
            25 => "warp misaligned register",
            26 => "warp illegal instruction encoding",
            27 => "warp illegal instruction parameter",
            28 => "warp out-of-range register",
            29 => "warp invalid constant address",
            30 => "warp MMU fault",
            31 => "warp barrier arrival",
            32 => "cluster poison",
            33 => "warp API stack error",
            34 => "warp block not present",
            35 => "warp user stack overflow",
            _ => return format!("exception {number}"),
        };
        name.to_owned()
    }

    /// The error that a program gets for it when no dump is made, where that is known.
    pub fn status(self) -> Option<&'static str> {
        let Self::Numbered(number) = self else {
            return Some("CUDA_ERROR_LAUNCH_FAILED");
        };
        Some(match number {
            4 | 26 | 27 => "CUDA_ERROR_ILLEGAL_INSTRUCTION",
            5 | 10 | 14 | 30 => "CUDA_ERROR_ILLEGAL_ADDRESS",
            6 => "CUDA_ERROR_MISALIGNED_ADDRESS",
            7 => "CUDA_ERROR_INVALID_ADDRESS_SPACE",
            8 => "CUDA_ERROR_INVALID_PC",
            9 => "CUDA_ERROR_HARDWARE_STACK_ERROR",
            12 => "CUDA_ERROR_ASSERT",
            21 => "CUDA_ERROR_TENSOR_MEMORY_LEAK",
            _ => return None,
        })
    }
}
