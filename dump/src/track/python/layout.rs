//! Where each version of CPython keeps what we read, in bytes from the start of a struct.
//!
//! The numbers are `offsetof` in that version's headers, for a 64-bit release build with the GIL.

/// `ob_type` of any object.
pub const TYPE: u64 = 8;
/// The length of a string or of bytes.
pub const LENGTH: u64 = 16;
/// `ob_sval` of bytes.
pub const BYTES: u64 = 32;
/// `state` of a string.
pub const TEXT_STATE: u64 = 32;
/// `tp_basicsize` of a type.
pub const BASIC_SIZE: u64 = 32;
/// `tp_dealloc` of a type.
pub const DEALLOCATOR: u64 = 48;
/// `_Py_DebugOffsets.runtime_state.finalizing`, with which `_PyRuntime` starts from 3.13 on.
pub const FINALIZING_OFFSET: u64 = 32;

/// All that a walk over the frames needs.
#[derive(Clone, Copy)]
pub struct Chain {
    /// In the thread's state: the innermost frame, or the `_PyCFrame` that has it.
    pub top: u8,
    /// In that `_PyCFrame`.
    pub in_c_frame: Option<u8>,
    /// In a frame: its caller.
    pub previous: u8,
    /// In a frame: its code object.
    pub code: u8,
    /// In a frame: the address of its instruction, or else that instruction's index.
    pub instruction: u8,
    pub has_index: bool,
}

/// What 3.11 brought: instructions inside the code object, and frames that `traceback` hides.
#[derive(Clone, Copy)]
pub struct Inline {
    /// `owner` in a frame.
    pub owner: u64,
    /// `_co_firsttraceable` in a code object.
    pub first_traceable: u64,
}

pub struct Layout {
    pub chain: Chain,
    pub inline: Option<Inline>,
    /// `_finalizing` in `_PyRuntime`, unless that tells by itself.
    pub finalizing: Option<u64>,
    /// The size of a code object. Any instructions inside it follow.
    pub code_bytes: u64,
    pub file: u64,
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
    /// The size of a string's head, if the string is ASCII and if it is not.
    pub text_heads: [u64; 2],
}

const fn inline(owner: u64, first_traceable: u64) -> Option<Inline> {
    Some(Inline {
        owner,
        first_traceable,
    })
}

const V3_10: Layout = Layout {
    chain: Chain {
        top: 24,
        in_c_frame: None,
        previous: 24,
        code: 32,
        instruction: 96,
        has_index: true,
    },
    inline: None,
    finalizing: Some(16),
    code_bytes: 176,
    file: 104,
    name: 112,
    first_line: 40,
    line_table: 120,
    text_heads: [48, 72],
};

const V3_11: Layout = Layout {
    chain: Chain {
        top: 56,
        in_c_frame: Some(8),
        previous: 48,
        code: 32,
        instruction: 56,
        has_index: false,
    },
    inline: inline(69, 168),
    finalizing: Some(24),
    code_bytes: 184,
    file: 112,
    name: 120,
    first_line: 72,
    line_table: 136,
    ..V3_10
};

const V3_12: Layout = Layout {
    chain: Chain {
        in_c_frame: Some(0),
        previous: 8,
        code: 0,
        ..V3_11.chain
    },
    inline: inline(70, 176),
    code_bytes: 192,
    first_line: 68,
    text_heads: [40, 56],
    ..V3_11
};

const V3_13: Layout = Layout {
    chain: Chain {
        top: 72,
        in_c_frame: None,
        ..V3_12.chain
    },
    inline: inline(70, 184),
    finalizing: None,
    code_bytes: 200,
    ..V3_12
};

const V3_14: Layout = Layout {
    inline: inline(74, 192),
    code_bytes: 208,
    ..V3_13
};

/// The layout of a final release, given as in `3.12.1`. Others may differ from it.
pub fn of(version: &str) -> Option<&'static Layout> {
    let (series, micro) = version.trim_end_matches('+').rsplit_once('.')?;
    micro.parse::<u8>().ok()?;
    match series {
        "3.10" => Some(&V3_10),
        "3.11" => Some(&V3_11),
        "3.12" => Some(&V3_12),
        "3.13" => Some(&V3_13),
        "3.14" => Some(&V3_14),
        _ => None,
    }
}
