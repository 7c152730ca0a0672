//! The recorder's assembly: one file for each processor, and each has the same items.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod chosen;

pub use chosen::*;
