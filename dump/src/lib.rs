//! `libcuda.so.1`: forwards every Driver API call to the real driver, and records it.
//!
//! This code lives in another's process, and keeps these rules:
//!
//! 1. The real function is called exactly once, with the program's own arguments. Its status,
//!    outputs and `errno` go back unchanged, unless an option says otherwise. (`forward`)
//! 2. No lock is held across a driver call. The hot path takes no lock, allocates nothing and makes
//!    no system call, except to get more space. (`writer`)
//! 3. Inputs and images reach the file before the real call, and outputs after it. Threads write to
//!    their own parts of a shared mapping whose disk space is reserved. (`calls_file`)
//! 4. A fault of ours costs a record, is reported once, and never reaches the program. (`thread`)
//! 5. One module reads the program's memory. No signal handler is installed. (`memory`)
//! 6. The real driver answers `cuGetProcAddress`. Its answer is mapped by address. (`look_up`)
//! 7. Private tables keep their addresses, and the self-check is left alone. (`private_tables`)
//! 8. Nothing happens at load time, and a forked child starts afresh. (`process`)
//! 9. Only an option makes us wait for the GPU, and never during a graph capture. (`inspect`)

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
compile_error!("the recorder supports x86-64 Linux with glibc");

mod bases;
mod blind;
mod calls_file;
mod clock;
mod descriptors;
mod driver;
mod encode;
mod folder;
mod forward;
mod hot;
mod identity;
mod inspect;
mod kernel_layout;
mod kernels;
mod known_kernels;
mod lanes;
mod launch_order;
mod launch_parts;
mod launches;
mod lines;
mod linker;
mod log;
mod look_up;
mod memory;
mod modules;
mod private_tables;
mod process;
mod query;
mod region;
mod roles;
mod settings;
mod shelter;
mod stubs;
mod thread;
mod writer;
