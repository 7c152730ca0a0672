//! What the auditor needs to know of x86-64, and in place of a C library there.

/// `e_machine` in an ELF header.
pub const ELF_MACHINE: u32 = 62;
/// glibc aligns static thread storage to this, whatever its reserve.
pub const TLS_ALIGNMENT: u64 = 64;
/// A relocation that needs static thread storage, if linkers do not flag the library for it.
pub const UNFLAGGED_TLS_RELOCATION: Option<u32> = None;

/// Of each system call.
pub mod number {
    pub const CLOSE: usize = 3;
    pub const EXECVE: usize = 59;
    pub const EXIT_GROUP: usize = 231;
    pub const FSTAT: usize = 5;
    pub const FSTATAT: usize = 262;
    pub const GETCWD: usize = 79;
    pub const MMAP: usize = 9;
    pub const OPENAT: usize = 257;
    pub const PREAD: usize = 17;
    pub const WRITE: usize = 1;
}

/// What differs in the [auditor for 32-bit children](crate::stand_in).
pub mod stand_in {
    /// What the loader puts for `$PLATFORM` in a 64-bit process.
    pub const PLATFORMS: [&str; 3] = ["x86_64", "haswell", "xeon_phi"];
    /// And in a 32-bit process.
    pub const PLATFORMS_32: [&str; 2] = ["i586", "i686"];
    /// `EM_386`.
    pub const MACHINE: u32 = 3;
    pub const FLAGS: u32 = 0;
    pub const PAGE: u32 = 4 << 10;
    /// `xor eax, eax` and `ret`.
    pub const RETURN_ZERO: &[u8; 4] = b"\x31\xc0\xc3\0";
    /// Added to a function's address.
    pub const CODE_MARK: u32 = 0;
}

/// # Safety
/// The arguments must be right for the system call with this number.
pub unsafe fn system_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    let result;
    // SAFETY: the caller's obligation.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// The length of a thunk.
pub const THUNK_BYTES: usize = 11;

/// The body of a naked function that is so many thunks.
///
/// A thunk saves the argument registers, calls the handler with its index, restores them and jumps to
/// the address that the handler gave. So any number of arguments arrive intact.
#[macro_export]
macro_rules! row_of_thunks {
    ($count:expr, $handler:ident) => {
        core::arch::naked_asm!(
            ".set thunk_index, 0",
            ".rept {count}",
            // `mov r11d, index` and `jmp 2f`, spelled out so that every thunk has the same length.
            ".byte 0x41, 0xbb",
            ".long thunk_index",
            ".byte 0xe9",
            ".long 2f - . - 4",
            ".set thunk_index, thunk_index + 1",
            ".endr",
            "2:",
            "push rbp",
            "mov rbp, rsp",
            ".irp register, rdi, rsi, rdx, rcx, r8, r9, r10, rax",
            "push \\register",
            ".endr",
            "sub rsp, 128",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups [rsp + 16 * \\n], xmm\\n",
            ".endr",
            "mov edi, r11d",
            "call {handler}",
            "mov r11, rax",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups xmm\\n, [rsp + 16 * \\n]",
            ".endr",
            "add rsp, 128",
            ".irp register, rax, r10, r9, r8, rcx, rdx, rsi, rdi",
            "pop \\register",
            ".endr",
            "pop rbp",
            "jmp r11",
            count = const $count,
            handler = sym $handler,
        )
    };
}

#[cfg(auditor)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it ends the process.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}

#[cfg(auditor)]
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
