//! The assembly that every stub jumps to, and the frame in which it saves the caller's arguments.

use super::{Ticket, arrive, depart};
use std::mem::offset_of;

/// The first words come in registers, and the rest on the stack.
const REGISTERS: usize = 6;

/// It lies just below the saved frame pointer, the return address and the caller's stack arguments.
#[repr(C, align(16))]
struct Saved {
    words: [usize; REGISTERS],
    /// `xmm0` and `xmm1`: arguments on the way in, and results on the way out.
    floats: [u64; 2],
    result: usize,
    ticket: Ticket,
    /// Room for integers that had to be widened.
    integers: [i64; 8],
}

/// A call in progress.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Frame(*mut Saved);

/// What the assembly does next.
#[repr(C)]
pub struct Next {
    /// The function that takes the call; with 0 it is done, and the frame holds the results.
    pub function: usize,
    /// With 0, jump there. Otherwise call it with this many words from the stack, then `depart`.
    pub stack_words: usize,
}

impl Next {
    pub const RETURN: Self = Self::jump(0);

    pub const fn jump(function: usize) -> Self {
        Self {
            function,
            stack_words: 0,
        }
    }

    pub fn call(function: usize, words: usize) -> Self {
        Self {
            function,
            stack_words: words.saturating_sub(REGISTERS).max(1),
        }
    }
}

// Only the assembly makes a frame, and nothing keeps one beyond the call, so its memory is there.
impl Frame {
    /// Where the return address lies.
    #[inline]
    pub fn base(self) -> usize {
        self.0 as usize + size_of::<Saved>() + 8
    }

    #[inline]
    pub fn caller(self) -> usize {
        // SAFETY: the caller's `call` wrote it.
        unsafe { *(self.base() as *const usize) }
    }

    /// How far into the frame a word lies.
    pub const fn offset(index: usize) -> usize {
        match index.checked_sub(REGISTERS) {
            None => 8 * index,
            Some(beyond) => size_of::<Saved>() + 16 + 8 * beyond,
        }
    }

    fn place(self, index: usize) -> *mut usize {
        (self.0 as usize + Self::offset(index)) as *mut usize
    }

    #[inline]
    pub fn word_at(self, offset: usize) -> usize {
        // SAFETY: offsets come from the table of routines, so the caller passed that many words.
        unsafe { *((self.0 as usize + offset) as *const usize) }
    }

    pub fn word(self, index: usize) -> usize {
        self.word_at(Self::offset(index))
    }

    pub fn set_word(self, index: usize, value: usize) {
        // SAFETY: as above, and a function owns its stack arguments.
        unsafe { *self.place(index) = value }
    }

    /// Keeps an integer until the call ends, and gives its address.
    pub fn keep(self, nth: usize, value: i64) -> usize {
        // SAFETY: the frame is alive.
        unsafe {
            (*self.0).integers[nth] = value;
            &raw const (*self.0).integers[nth] as usize
        }
    }

    pub fn float(self, index: usize) -> u64 {
        // SAFETY: the frame is alive.
        unsafe { (*self.0).floats[index] }
    }

    pub fn set_floats(self, floats: [u64; 2]) {
        // SAFETY: the frame is alive.
        unsafe { (*self.0).floats = floats }
    }

    /// The integer that the program's routine returned.
    pub fn result(self) -> usize {
        // SAFETY: the frame is alive.
        unsafe { (*self.0).result }
    }

    pub fn set_result(self, value: usize) {
        // SAFETY: the frame is alive.
        unsafe { (*self.0).result = value }
    }

    pub fn set_ticket(self, ticket: Ticket) {
        // SAFETY: the frame is alive.
        unsafe { (&raw mut (*self.0).ticket).write(ticket) }
    }

    /// # Safety
    /// One must have been set.
    pub unsafe fn ticket(self) -> Ticket {
        // SAFETY: the frame is alive.
        unsafe { (&raw const (*self.0).ticket).read() }
    }
}

/// Takes the entry's number in `r11`. Its unwinding tables let an exception from `xerbla` pass.
#[unsafe(naked)]
pub unsafe extern "C" fn dispatch() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, {size}",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "movq [rsp + {floats}], xmm0",
        "movq [rsp + {floats} + 8], xmm1",
        "mov rdi, rsp",
        "mov esi, r11d",
        "call {arrive}",
        "mov r11, rax",
        "mov r10, rdx",
        "test r11, r11",
        "jz 4f",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]",
        "mov r8, [rsp + 32]",
        "mov r9, [rsp + 40]",
        "movq xmm0, [rsp + {floats}]",
        "movq xmm1, [rsp + {floats} + 8]",
        "test r10, r10",
        "jnz 2f",
        ".cfi_remember_state",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "jmp r11",
        ".cfi_restore_state",
        "2:",
        "sub rsp, 128",
        "3:",
        "mov rax, [rbp + 8 + 8 * r10]",
        "mov [rsp - 8 + 8 * r10], rax",
        "dec r10",
        "jnz 3b",
        "call r11",
        "add rsp, 128",
        "mov [rsp + {result}], rax",
        "movq [rsp + {floats}], xmm0",
        "movq [rsp + {floats} + 8], xmm1",
        "mov rdi, rsp",
        "call {depart}",
        "4:",
        "mov rax, [rsp + {result}]",
        "movq xmm0, [rsp + {floats}]",
        "movq xmm1, [rsp + {floats} + 8]",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
        size = const size_of::<Saved>(),
        floats = const offset_of!(Saved, floats),
        result = const offset_of!(Saved, result),
        arrive = sym arrive,
        depart = sym depart,
    )
}
