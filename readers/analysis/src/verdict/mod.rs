//! Decides what went wrong in a run, and puts it into words.
//!
//! `why`, the closing lines of `run`, `summary`, `report` and `bundle` only lay those words out.

mod cause;
mod collectives;
mod cores;
mod failed_calls;
mod faults;
mod focus;
mod json;
mod nans;
mod next;
mod pauses;
mod ranks;
mod stalls;
mod streams;
mod text;
mod trouble;
mod whole;

pub(crate) use focus::FocusSoFar;
pub use next::{Audience, Next};
pub(crate) use streams::whereabouts;
pub use text::{Line, Tone, suspect_lines, suspects_heading};
pub use trouble::{Kind, Trouble};
pub use whole::Verdict;
