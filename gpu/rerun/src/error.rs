//! Why a run could not be replayed.

use trace_format::size;

/// Why a run could not be replayed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The trace as a whole will not do.
    #[error("{0}")]
    Unfit(String),
    /// The trace lacks something that a call needs.
    #[error("{call} cannot be replayed: {why}{}", earlier.as_ref().map(|id| format!("; --until {id} replays the calls before it")).unwrap_or_default())]
    Call {
        /// Its function and id.
        call: String,
        /// The cause.
        why: String,
        /// The id of the call before it.
        earlier: Option<String>,
    },
    /// The run needs more memory than the device has.
    #[error("the run needs {} of GPU memory, and {device} has {} free", size::format(*needed), size::format(*free))]
    TooLarge {
        /// The most that the run held.
        needed: u64,
        /// What there is.
        free: u64,
        /// The device's name.
        device: String,
    },
    /// There is no driver, or some code will not do.
    #[error(transparent)]
    Replay(#[from] replay::Error),
}

impl From<String> for Error {
    fn from(why: String) -> Self {
        Self::Unfit(why)
    }
}
