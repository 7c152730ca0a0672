//! What lies behind each kind of handle.

use crate::graph_nodes::Graph;
use crate::handles::Handle;
use crate::jit_log::JitLog;
use std::ffi::CString;
use std::time::Instant;

pub struct Function {
    pub name: CString,
    /// The offset and size of each parameter.
    pub params: Vec<(usize, usize)>,
    pub module: Handle,
    /// Set by `cuFuncSetBlockShape`.
    pub block: [u32; 3],
}

#[derive(Default)]
pub struct Module {
    pub library: Option<Handle>,
    pub symbols: Vec<Symbol>,
    pub globals: Vec<(CString, usize, usize)>,
}

/// A kernel's name and both of its handles.
pub struct Symbol {
    pub name: CString,
    pub function: Handle,
    pub kernel: Handle,
}

pub struct Link {
    pub log: JitLog,
    pub entries: Vec<u8>,
    pub result: Vec<u8>,
}

/// The graph that a stream is recording.
#[derive(Default)]
pub struct Capture {
    pub graph: Graph,
    pub spoiled: bool,
}

/// When an event was last recorded.
pub type Event = Option<Instant>;
