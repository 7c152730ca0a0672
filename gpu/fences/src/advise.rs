//! Applies advice to the PTX, and leaves every other byte and each line's number as it was.

use crate::{Finding, Survey, Verdict};

/// The module with the advice applied, and how many fences it changed. Variant 1 is applied only
/// with `include_variant_1`.
pub fn apply(survey: &Survey, findings: &[Finding], include_variant_1: bool) -> (String, usize) {
    let source = survey.module.source;
    let (mut edits, mut count) = (Vec::new(), 0);
    for (fence, finding) in survey.fences.iter().zip(findings) {
        let narrowed = fence
            .instruction
            .replace(".gl", ".cta")
            .replace(".gpu", ".cta");
        let replacement = match finding.verdict {
            Verdict::Remove => None,
            Verdict::Narrow => Some(narrowed),
            Verdict::OnlyStrongAccesses if include_variant_1 => Some(narrowed),
            _ => continue,
        };
        count += 1;
        edits.extend(fence.copies.iter().map(|copy| (*copy, replacement.clone())));
    }
    edits.sort_by_key(|(copy, _)| copy.span.start);
    let (mut out, mut done) = (String::with_capacity(source.len()), 0);
    for (copy, replacement) in edits {
        let range = copy.span.range();
        out += &source[done..range.start];
        if let Some(instruction) = replacement {
            out += &format!("{}{instruction};", &source[copy.guard.range()]);
        }
        out.extend(source[range.clone()].matches('\n'));
        done = range.end;
    }
    (out + &source[done..], count)
}
