//! The notes at the edges of a window of recording. Neither has integers.

use crate::note::Kind;

/// A window opened.
pub const OPENED: Kind = Kind(64);
/// The window closed, so recording is paused.
pub const CLOSED: Kind = Kind(65);
