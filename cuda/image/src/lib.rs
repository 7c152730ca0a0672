//! Reads fatbins, cubins and the host binaries that hold them.
//!
//! - [`locate`] finds the extent of an image in memory from a bare pointer.
//! - [`classify`] says what kind of image some bytes are.
//! - [`split`] cuts a host binary or an archive into its fatbins.
//! - [`members`] lists the PTX, cubins and LTO IR in any of these.
//! - [`kernels`] reads kernel signatures from a cubin, and [`variables`] the names of its variables.
//! - [`ParameterLoads`] says which bytes of its parameters a kernel in a cubin reads.
//!
//! The recorder calls this crate inside traced programs. So nothing here panics on any input,
//! and no size that an image states is allocated before the data has borne it out.

#![forbid(unsafe_code)]

mod assemble;
mod classify;
mod compression;
mod cubin;
mod early_trigger;
mod elf_extent;
mod error;
mod fatbin;
mod group;
mod host_sections;
mod kernels;
mod launch_bounds;
pub mod limits;
mod locate;
mod member;
mod memory;
pub mod module_dump;
mod nv_info;
mod parameter_loads;
mod split;

pub use assemble::fatbin_of;
pub use classify::{ImageKind, classify};
pub use error::Error;
pub use kernels::{Kernel, kernels, variables};
pub use launch_bounds::LaunchBounds;
pub use locate::{Located, locate};
pub use member::{Member, MemberKind, Members, members};
pub use memory::Memory;
pub use parameter_loads::ParameterLoads;
pub use split::{Split, split};
pub use trace_format::catalog::Param;
