//! `libcuda.so.1`: forwards every Driver API call to the real driver, and records it.
//!
//! This code lives in another's process, and keeps these rules:
//!
//! 1. The real function is called exactly once, with the program's own arguments. Its status,
//!    outputs and `errno` go back unchanged, unless an option says otherwise. (`record::call`)
//! 2. No lock is held across a driver call. The hot path takes no lock, allocates nothing and makes
//!    no system call, except to get more space. (`store::writer`)
//! 3. Inputs and images reach the file before the real call, and outputs after it. Threads write to
//!    their own parts of a shared mapping whose disk space is reserved. (`store::calls_file`)
//! 4. A fault of ours costs a record, is reported once, and never reaches the program. (`record::thread`)
//!    Nor does a lack of memory or stack. (`os::pages`, `os::stack`)
//! 5. One module reads the program's memory. No signal handler is installed. (`os::memory`)
//! 6. The real driver answers `cuGetProcAddress`. Its answer is mapped by address. (`entry::look_up`)
//! 7. Private tables keep their addresses, and the self-check is left alone. (`entry::private_tables`)
//! 8. Nothing happens at load time, and a forked child starts afresh. (`entry::start`)
//! 9. Only an option makes us wait for the GPU, and never during a graph capture. (`hooks`)
//!
//! Its layers are `os`, `store`, `track`, `record`, `fast`, `hooks` and `entry`. Each imports only
//! those before it.

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_env = "gnu"
)))]
compile_error!("the recorder supports x86-64 and aarch64 Linux with glibc");

mod entry;
mod fast;
mod hooks;
mod os;
mod record;
mod store;
mod track;
