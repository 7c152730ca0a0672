//! What a process holds and runs, worked out from its calls: allocations, contexts, graphs, streams.
//!
//! The recorder keeps a [`Model`] of allocations, or a [`Ledger`] of them. Readers call [`read`], which decodes a trace's calls,
//! advances each process's [`State`], and hands both to a [`Consumer`]. Memory grows with what a
//! process holds at one time, never with the length of the run.

#![forbid(unsafe_code)]

mod allocation;
mod arrays;
mod block_map;
mod blocks;
mod checkpoint;
mod concerns;
mod contexts;
mod coverage;
mod deferred;
mod effects;
mod event;
mod graphs;
mod holders;
mod in_flight;
mod indexes;
mod lane;
mod launch_events;
mod libraries;
pub mod limits;
mod model;
mod node;
mod node_blocks;
mod physical;
mod pointers;
mod progress;
mod python;
mod ranges;
mod reading;
mod state;
mod status;
mod transfer;
mod usage;
mod windows;

pub use allocation::{Allocation, Cause, End, Moment, Site};
pub use arrays::channel_bytes;
pub use blocks::{Block, Stamp};
pub use checkpoint::{Checkpoint, Frame, Ledger, Usual};
pub use concerns::Concerns;
pub use contexts::Stream;
pub use coverage::{Coverage, Gap};
pub use cuda_api::{MemoryKind, Place};
pub use deferred::DeferredModel;
pub use effects::ends_capture;
pub use event::{CallKey, Event, name_with_failure};
pub use graphs::{Executable, GraphWatch, Lifetime, Origin, Runs, Step, Work};
pub use holders::{Level, Share};
pub use in_flight::InFlight;
pub use libraries::{Libraries, LibraryCall};
pub use model::Model;
pub use node::{NodeWork, node_work};
pub use node_blocks::NodeBlock;
pub use pointers::{Pointer, words};
pub use progress::Progress;
pub use python::{Author, PythonFrame, PythonStack};
pub use ranges::{Range, RangeChange, Ranges};
pub use reading::{Consumer, Visit, feed, feed_note, read, read_one, read_part, results};
pub use state::State;
pub use status::{is_fault, is_left_out_by_lean, is_routine};
pub use trace_format::allocator::{BlockChange, BlockSource};
pub use transfer::{Direction, Region, Transfer, misses_transfers, transfers};
pub use usage::Usage;
pub use windows::Windows;
