//! A small simulated CUDA driver for tests and the demo. It runs no kernels, but acts out hangs and faults.
//!
//! Memory holds real bytes, handles are checked and reused, and images are read for their
//! kernels and globals. Work on a stream is done at once, unless the stream is being captured.
//! Device addresses are not readable by the host, as on a real GPU. Pure queries take no lock.

#![allow(non_snake_case)]

#[macro_use]
mod entry_point;

mod address_space;
mod arguments;
mod arithmetic;
mod context;
mod context_stack;
mod copy;
mod device;
mod effects;
mod error_texts;
mod errors;
mod execution;
mod export_table;
mod function;
mod graph;
mod graph_executable;
mod graph_nodes;
mod handles;
mod image;
mod jit_log;
mod kernel_arguments;
mod launch;
mod link;
mod memory;
mod module;
mod objects;
mod prepared;
mod proc_address;
mod scan;
mod stalls;
mod state;
mod stream;
mod virtual_memory;
