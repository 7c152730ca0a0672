//! Repeats a traced program's launches on a second driver, in a helper process.
//!
//! The recorder sends the path of a capsule and a NUL over a socket, which is the helper's
//! standard input. The helper replays it and sends back one [`trace_format::capsule::Answer`] as a line of JSON.

mod helper;
mod second_driver;
mod spawn;

pub use helper::serve;
pub use second_driver::SecondDriver;

/// An answer that the log can tell from the remarks on the first driver. `differs` is `None` if
/// nothing was compared.
fn answer(
    differs: Option<bool>,
    remarks: impl IntoIterator<Item = String>,
) -> trace_format::capsule::Answer {
    let marked = |remark: String| format!("side by side: {}", cuda_api::text::escape(&remark));
    trace_format::capsule::Answer {
        differs: differs == Some(true),
        compared: differs.is_some(),
        remarks: remarks.into_iter().map(marked).collect(),
    }
}
