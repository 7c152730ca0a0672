//! The forms in which a trace is sent to someone else: bundles and text logs.

#![forbid(unsafe_code)]

pub mod bundle;
pub mod packed;
pub mod sharing;
pub mod text_log;
