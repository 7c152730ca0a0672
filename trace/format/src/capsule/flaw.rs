//! What can be wrong with the contents of a capsule's record.

use super::limits::{BUFFER_BYTES, BUFFERS, CODE_BYTES};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("a record makes no sense ({0})")]
    Json(#[from] serde_json::Error),
    #[error("a record is out of place")]
    Misplaced,
    #[error("the module is over {CODE_BYTES} bytes")]
    ModuleSize,
    #[error("there are more than {BUFFERS} buffers")]
    BufferCount,
    #[error("a buffer has {0} bytes, not 1 to {BUFFER_BYTES}")]
    BufferSize(u64),
    #[error("there are {0} {1}; the limit is {2}")]
    TooMany(usize, &'static str, usize),
    #[error("{0}")]
    Impossible(&'static str),
}
