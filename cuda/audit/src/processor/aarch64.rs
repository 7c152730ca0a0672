//! What the auditor needs to know of aarch64, and in place of a C library there.

/// `e_machine` in an ELF header.
pub const ELF_MACHINE: u32 = 183;
/// glibc aligns static thread storage to this, whatever its reserve.
pub const TLS_ALIGNMENT: u64 = 32;
/// A relocation that needs static thread storage, if linkers do not flag the library for it.
pub const UNFLAGGED_TLS_RELOCATION: Option<u32> = Some(R_AARCH64_TLS_TPREL);
const R_AARCH64_TLS_TPREL: u32 = 1030;

/// Of each system call.
pub mod number {
    pub const CLOSE: usize = 57;
    pub const EXECVE: usize = 221;
    pub const EXIT_GROUP: usize = 94;
    pub const FSTAT: usize = 80;
    pub const FSTATAT: usize = 79;
    pub const GETCWD: usize = 17;
    pub const MMAP: usize = 222;
    pub const OPENAT: usize = 56;
    pub const PREAD: usize = 67;
    pub const WRITE: usize = 64;
}

/// What differs in the [auditor for 32-bit children](crate::stand_in).
pub mod stand_in {
    /// What the loader puts for `$PLATFORM` in a 64-bit process.
    pub const PLATFORMS: [&str; 1] = ["aarch64"];
    /// And in a 32-bit process.
    pub const PLATFORMS_32: [&str; 2] = ["v7l", "v8l"];
    /// `EM_ARM`.
    pub const MACHINE: u32 = 40;
    /// Version 5 of the EABI, with either convention for floats.
    pub const FLAGS: u32 = 5 << 24;
    /// The largest that there is.
    pub const PAGE: u32 = 64 << 10;
    /// `movs r0, #0` and `bx lr`.
    pub const RETURN_ZERO: &[u8; 4] = b"\x00\x20\x70\x47";
    /// Added to a function's address, to say that it is Thumb code.
    pub const CODE_MARK: u32 = 1;
}

/// # Safety
/// The arguments must be right for the system call with this number.
pub unsafe fn system_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    let result;
    // SAFETY: the caller's obligation.
    unsafe {
        core::arch::asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            clobber_abi("C"),
            options(nostack),
        );
    }
    result
}

/// The length of a thunk.
pub const THUNK_BYTES: usize = 8;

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
            "movz w17, thunk_index",
            "b 2f",
            ".set thunk_index, thunk_index + 1",
            ".endr",
            "2:",
            "stp x29, x30, [sp, -224]!",
            "mov x29, sp",
            "stp x0, x1, [sp, 16]",
            "stp x2, x3, [sp, 32]",
            "stp x4, x5, [sp, 48]",
            "stp x6, x7, [sp, 64]",
            // It says where a large result goes.
            "str x8, [sp, 80]",
            "stp q0, q1, [sp, 96]",
            "stp q2, q3, [sp, 128]",
            "stp q4, q5, [sp, 160]",
            "stp q6, q7, [sp, 192]",
            "mov w0, w17",
            "bl {handler}",
            // A function that guards its entry accepts a jump only through x16 or x17.
            "mov x16, x0",
            "ldp x0, x1, [sp, 16]",
            "ldp x2, x3, [sp, 32]",
            "ldp x4, x5, [sp, 48]",
            "ldp x6, x7, [sp, 64]",
            "ldr x8, [sp, 80]",
            "ldp q0, q1, [sp, 96]",
            "ldp q2, q3, [sp, 128]",
            "ldp q4, q5, [sp, 160]",
            "ldp q6, q7, [sp, 192]",
            "ldp x29, x30, [sp], 224",
            "br x16",
            count = const $count,
            handler = sym $handler,
        )
    };
}

#[cfg(auditor)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it ends the process.
    unsafe { core::arch::asm!("udf 0", options(noreturn)) }
}

#[cfg(auditor)]
core::arch::global_asm!(
    ".irp name, memcpy, memset, memcmp, bcmp, strlen",
    ".globl \\name",
    ".hidden \\name",
    ".type \\name, @function",
    ".endr",
    ".balign 4",
    "memcpy: cbz x2, 2f; sub x2, x2, 1; ldrb w3, [x1, x2]; strb w3, [x0, x2]; b memcpy",
    "memset: cbz x2, 2f; sub x2, x2, 1; strb w1, [x0, x2]; b memset",
    "2: ret",
    "strlen: mov x1, x0; mov x0, -1",
    "3: add x0, x0, 1; ldrb w2, [x1, x0]; cbnz w2, 3b; ret",
    "memcmp: bcmp: mov x3, x0; mov w0, 0",
    "4: cbz x2, 5f; sub x2, x2, 1",
    "ldrb w0, [x3], 1; ldrb w4, [x1], 1; subs w0, w0, w4; b.eq 4b",
    "5: ret",
);
