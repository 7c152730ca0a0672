//! What is known of the cause of one failure.

use crate::verdict::next::Next;

pub struct Explanation {
    pub cause: String,
    pub evidence: Vec<String>,
    pub next: Option<Next>,
}

impl Explanation {
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            evidence: Vec::new(),
            next: None,
        }
    }

    pub fn then(self, next: Next) -> Self {
        Self {
            next: Some(next),
            ..self
        }
    }
}

/// Such as `a, b and c`.
pub fn listed(items: &[String]) -> String {
    match items {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}
