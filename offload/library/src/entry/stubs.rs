//! The exported BLAS routines, and the assembly that they all jump to.

use super::frame::Saved;
use super::routing::{after_call, before_call};
use std::mem::offset_of;

macro_rules! stub {
    ($name:ident, $number:literal) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!("mov r11d, {}", "jmp {}", const $number, sym dispatch)
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));

/// Takes the entry's number in `r11`. Its unwinding tables let an exception from `xerbla` pass.
#[unsafe(naked)]
unsafe extern "C" fn dispatch() {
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
        "call {before_call}",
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
        "call {after_call}",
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
        before_call = sym before_call,
        after_call = sym after_call,
    )
}
