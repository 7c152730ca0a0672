//! The `LD_AUDIT` library that puts the recorder in front of whichever driver the loader finds.
//!
//! It is loaded into every process under `cutape run`, in a namespace of its own. So it uses no C
//! library and no thread storage, and has no hooks for symbols or calls. The loader calls it with its
//! own lock held, or before there are threads.
//!
//! `cli/build.rs` compiles it with `--cfg auditor`. Other crates use only [`protocol`], [`families`],
//! [`stand_in`] and the machine code of thunks.

#![no_std]
#![allow(unexpected_cfgs, reason = "cargo never sets `auditor`")]

mod elf;
mod environment;
pub mod families;
pub mod hooks;
mod libraries;
#[cfg_attr(target_arch = "aarch64", path = "processor/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "processor/x86_64.rs")]
mod processor;
pub mod protocol;
mod redirect;
pub mod stand_in;
mod static_tls;
mod symbols;
mod system;
mod thunks;

pub use processor::THUNK_BYTES;
