//! Repeats a traced program's launches on a second driver, in a helper process.
//!
//! The recorder sends the path of a capsule and a NUL over a socket, which is the helper's
//! standard input. The helper replays it and sends back one [`trace_format::capsule::Answer`] as a line of JSON.

mod answer;
mod helper;
mod second_driver;
mod spawn;

pub use helper::serve;
pub use second_driver::SecondDriver;
