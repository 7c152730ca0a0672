//! Works out the memory beside a capsule's blocks, for a kernel that strays a little outside them.

use crate::hooks::capture::source::Source;
use crate::hooks::shared::span::Span;

/// The parts of `wanted` that no source holds, each once.
pub fn uncovered(mut wanted: Vec<Span>, sources: &[Source]) -> Vec<Span> {
    let range = |source: &Source| {
        let start = source.buffer().address()?;
        Some((start, start + source.bytes()))
    };
    let mut held: Vec<_> = sources.iter().filter_map(range).collect();
    held.sort_unstable();
    wanted.sort_by_key(|span| span.address);
    let (mut held, mut done) = (held.into_iter().peekable(), 0);
    let mut found = Vec::<Span>::new();
    for span in wanted {
        let end = span.address + span.bytes;
        done = span.address.max(done);
        while done < end {
            if let Some((_, held_end)) = held.next_if(|(start, _)| *start <= done) {
                done = held_end.max(done);
                continue;
            }
            let stop = held.peek().map_or(end, |(start, _)| end.min(*start));
            match found.last_mut() {
                Some(last)
                    if last.address + last.bytes == done && last.allocation == span.allocation =>
                {
                    last.bytes += stop - done
                }
                _ => found.push(span.between(done - span.address, stop - span.address)),
            }
            done = stop;
        }
    }
    found
}
