//! Words the answer on one launch for the recorder's log.

use trace_format::capsule::Answer;

/// An answer that the log can tell from the remarks on the first driver. `differs` is `None` if
/// nothing was compared.
pub fn answer(differs: Option<bool>, remarks: impl IntoIterator<Item = String>) -> Answer {
    let marked = |remark: String| format!("side by side: {}", cuda_api::text::escape(&remark));
    Answer {
        differs: differs == Some(true),
        compared: differs.is_some(),
        remarks: remarks.into_iter().map(marked).collect(),
    }
}
