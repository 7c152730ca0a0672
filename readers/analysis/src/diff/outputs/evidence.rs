//! Compares what two runs of a launch or a copy wrote, whatever stale bytes lay around that.

use trace_format::checksums::{Action, Change, HASH_MASK, History, Tensor, Work};

/// How well the hashes show that written bytes differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// Stale bytes or addresses would explain it too.
    Doubtful,
    /// The same words were written with other values, or only one run changed what both had written.
    Likely,
    /// The tensors were equal before.
    Sure,
}

/// A tensor that either run changed.
pub struct Output<'a> {
    pub tensor: &'a Tensor,
    /// Nothing if the runs wrote the same.
    pub evidence: Option<Evidence>,
    /// Its hash afterwards in each run, if that is known.
    pub hashes: [Option<u32>; 2],
    /// How many of its bytes either run may have written.
    pub bytes: u64,
}

fn after(tensor: &Tensor) -> Option<u32> {
    tensor.change.map(|change| change.hash).or(tensor.before)
}

/// Whether two hashes are known, and equal.
pub fn agree(hashes: [Option<u32>; 2]) -> bool {
    hashes[0].is_some() && hashes[0] == hashes[1]
}

fn evidence(action: Action, [a, b]: [&Tensor; 2]) -> Option<Evidence> {
    let step = |tensor: &Tensor| Some(after(tensor)?.wrapping_sub(tensor.before?) & HASH_MASK);
    let changes = a.change.zip(b.change);
    let same_places = changes.is_some_and(|(a, b)| a.places == b.places);
    if agree([a, b].map(after))
        || agree([a, b].map(step))
        || (same_places && changes.is_some_and(|(a, b)| a.written == b.written))
    {
        return None;
    }
    let any =
        |holds: fn(Change) -> bool| [a, b].iter().any(|tensor| tensor.change.is_some_and(holds));
    let were_written = [a, b]
        .iter()
        .all(|tensor| tensor.history == History::Unchanged);
    Some(match () {
        _ if any(|change| change.has_addresses) => Evidence::Doubtful,
        _ if agree([a.before, b.before]) || (action == Action::ToDevice && !a.is_piece) => {
            Evidence::Sure
        }
        // A copy on the device moves unwritten bytes as well.
        _ if action == Action::OnDevice => Evidence::Doubtful,
        _ if were_written || (same_places && !any(|change| change.is_rough)) => Evidence::Likely,
        _ => Evidence::Doubtful,
    })
}

/// The tensor of the other run that the same pointer leads to.
pub fn partner<'a>(tensor: &Tensor, [own, other]: [&'a Work; 2]) -> Option<&'a Tensor> {
    let with_word = |work: &'a Work| {
        let start = work.tensors.partition_point(|one| one.word < tensor.word);
        work.tensors[start..]
            .iter()
            .take_while(|one| one.word == tensor.word)
    };
    with_word(other).nth(with_word(own).position(|one| one.address == tensor.address)?)
}

/// The outputs, each as the first run has it.
pub fn outputs<'a>([a, b]: [&'a Work; 2]) -> Vec<Output<'a>> {
    let is_changed = |tensor: &&Tensor| tensor.change.is_some();
    // An old pointer in a struct can stand for a tensor in one run only.
    let lone = |[own, other]: [&'a Work; 2]| {
        let has_none = |one: &&Tensor| partner(one, [own, other]).filter(is_changed).is_none();
        own.tensors
            .iter()
            .filter(is_changed)
            .filter(has_none)
            .collect::<Vec<_>>()
    };
    let (lone_a, lone_b) = (lone([a, b]), lone([b, a]));
    let mut pairs = Vec::new();
    for tensor in a.tensors.iter().filter(is_changed) {
        pairs.extend(
            partner(tensor, [a, b])
                .filter(is_changed)
                .map(|other| (tensor, Some(other))),
        );
    }
    let same_result = |tensor: &Tensor, work: &'a Work| {
        work.tensors
            .iter()
            .find(|one| agree([after(one), after(tensor)]))
    };
    let are_shifted = lone_a.len() == lone_b.len()
        && lone_a
            .iter()
            .all(|one| partner(one, [a, b]).is_none_or(|other| other.bytes != one.bytes));
    if are_shifted {
        pairs.extend(lone_a.into_iter().zip(lone_b.into_iter().map(Some)));
    } else {
        pairs.extend(
            lone_a
                .into_iter()
                .map(|one| (one, same_result(one, b).or(partner(one, [a, b])))),
        );
        pairs
            .extend((lone_b.into_iter()).filter_map(|one| {
                Some((same_result(one, a).or(partner(one, [b, a]))?, Some(one)))
            }));
    }
    let output = |(tensor, other): (&'a Tensor, Option<&Tensor>)| {
        let ends = [Some(tensor), other].map(|one| Some(u64::from(one?.change?.end)));
        Output {
            tensor,
            evidence: other.map_or(Some(Evidence::Doubtful), |other| {
                evidence(a.action, [tensor, other])
            }),
            hashes: [after(tensor), other.and_then(after)],
            bytes: (ends[0].max(ends[1]).filter(|_| tensor.is_piece)).unwrap_or(tensor.bytes),
        }
    };
    pairs.into_iter().map(output).collect()
}
