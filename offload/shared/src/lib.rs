//! What `blas_offload` shares with `cutape`: the routines, their counters, and the files about objects.

#![deny(unsafe_code)]

pub mod naming;
pub mod objects;
pub mod options;
pub mod routines;
pub mod tally;
#[allow(unsafe_code, reason = "it maps memory")]
pub mod tally_memory;

/// The file name of the library that programs preload.
pub const LIBRARY: &str = "libblas_offload.so";
