//! Makes the calls of a recorded run again, without the program.
//!
//! `survey` reads the trace once, and refuses what cannot be replayed before anything runs. `player`
//! reads it again and makes each call, which `arguments` builds from the tables that the recorder
//! follows too. `arena` puts device memory at the recorded addresses, and `host` gives the GPU what
//! the host gave it and compares what comes back.

mod adoption;
mod arena;
mod arguments;
mod attachments;
mod drivers;
mod error;
mod handles;
mod host;
mod images;
mod making;
mod memory;
mod options;
mod places;
mod player;
mod reduction;
mod report;
mod survey;
mod threads;
mod treatment;
mod watch;

pub use error::Error;
pub use options::{CallId, Options, Reduce};
pub use report::{Difference, Ending, Kind, Place, Report, Unsupported};
pub use survey::is_replayable;
pub use watch::replay;
