//! Short paths for queries, launches and other frequent calls. They write what `record` would.
//!
//! Between two launches the driver and the program push our code and tables out of the caches, so
//! what counts is how few lines a call touches. A path leaves anything unusual to `record`.

mod calls;
mod glances;
mod launch;
mod launch_config;
mod launch_lines;
mod launch_parts;
mod ledger;
pub mod marks;
mod path;
mod paused;
mod pytorch;
mod query;
mod recent_launches;

pub use calls::{any, function_of_kernel, integers, text};
pub use launch::{launch, launch_ex};
pub use path::{attach, close_for_hooks, open};
pub use query::query;
