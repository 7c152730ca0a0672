//! Machine code that stands in for functions whose signatures are unknown.
//!
//! A thunk saves the argument registers, calls a handler, restores them and jumps to the real
//! function. The stack is as the caller left it, so any number of arguments arrive intact. The
//! return goes straight to the caller, and is not seen.

pub const COUNT: usize = 4096;
/// The length of each.
pub const BYTES: usize = 11;

/// Defines `thunks`, the address of the first thunk, and `EXPORTS`, the names under which the first
/// few are exported. The handler takes a thunk's index and returns the address to go on to.
macro_rules! define {
    (handler: $handler:ident; $($index:literal $name:ident)*) => {
        const EXPORTS: &[&str] = &[$(stringify!($name)),*];
        const _: extern "C" fn(usize) -> usize = $handler;
        $(
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            unsafe extern "C" fn $name() {
                std::arch::naked_asm!("jmp {} + {}", sym thunks, const $index * $crate::os::thunks::BYTES)
            }
        )*

        #[unsafe(naked)]
        unsafe extern "C" fn thunks() {
            std::arch::naked_asm!(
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
                "call {record}",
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
                count = const $crate::os::thunks::COUNT,
                record = sym $handler,
            )
        }
    };
}

pub(crate) use define;
