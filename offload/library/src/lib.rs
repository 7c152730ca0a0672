//! `libblas_offload.so`: preloaded into a program, it runs BLAS calls on the GPU when that is faster.
//!
//! Rules for code that lives in another's process:
//!
//! 1. A call that stays on the CPU reaches the routine that it would have reached without us, with
//!    its registers and stack as they were and no Rust frame in between. So do all calls that we do
//!    not fully understand, which is how bad arguments reach the program's `xerbla`.
//! 2. A small call takes no lock, makes no system call and writes only its own thread's counters.
//! 3. A tile is written only once all of it is back on the host, and tiles are written in order. So
//!    after any error the program's BLAS can do the rest.
//! 4. `errno` goes back unchanged, and the floating-point flags gain only what the result shows. Only
//!    the driver keeps file descriptors, our threads take no signals, and our writes raise none.
//! 5. A forked child never touches the GPU, nor a lock that guards it, and no fork comes while
//!    another thread is inside CUDA.
//!
//! It is written for x86-64. For another processor, the crate is empty.
//!
//! Each layer imports only those before it: `os`, `settings`, `counters`, `call`, `host_blas`, `cost`,
//! `gpu`, `objects`, `offload`, `entry`.

#![cfg(target_arch = "x86_64")]
#![cfg_attr(test, allow(dead_code, unused_imports, reason = "`entry` is left out"))]

mod call;
mod cost;
mod counters;
// It would replace `malloc` in the test program.
#[cfg(not(test))]
mod entry;
mod gpu;
mod host_blas;
mod objects;
mod offload;
mod os;
mod settings;
