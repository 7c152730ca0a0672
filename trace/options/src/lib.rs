//! The recording options: one table gives their flags, variables, validation, help and keys in `meta.json`.
//!
//! `cutape run` turns flags into variables, and the recorder reads [`Settings`] from those.

#![forbid(unsafe_code)]

pub mod environment;
mod row;
mod settings;
pub mod size;
mod table;
pub mod value;

pub use cuda_audit::families;
pub use row::{Mistake, Row, variable};
pub use settings::{Filter, MAJOR_ONLY_VARIABLE};
pub use table::{Settings, Stored, name};
