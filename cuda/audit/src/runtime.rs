//! What compiled Rust expects of a C library and a runtime.

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it ends the process.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}

core::arch::global_asm!(
    ".irp name, memcpy, memset, memcmp, bcmp, strlen",
    ".globl \\name",
    ".hidden \\name",
    ".endr",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "strlen: mov rax, -1",
    "2: inc rax; cmp byte ptr [rdi + rax], 0; jne 2b; ret",
    "memcmp: bcmp: xor eax, eax; xor ecx, ecx",
    "3: cmp rcx, rdx; je 4f",
    "movzx eax, byte ptr [rdi + rcx]; movzx r8d, byte ptr [rsi + rcx]",
    "inc rcx; sub eax, r8d; jz 3b",
    "4: ret",
);
