//! Finds the fences that a barrier of the whole block precedes or follows with no access between.

use std::collections::HashMap;

/// A statement, as far as the question goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Step<'t> {
    /// It touches no memory that another thread can see.
    Quiet,
    Label(&'t str),
    /// A branch, and whether it can be passed.
    Branch(&'t str, bool),
    /// A barrier of the whole block that is not predicated.
    Barrier,
    /// An access, a call or a return; and whether the next statement can follow.
    Busy(bool),
    /// A branch through a table.
    Jump,
}

/// For each step of a function, whether every path to it or every path from it meets a barrier first.
pub fn beside_barrier(steps: &[Step]) -> Vec<bool> {
    let mut labels: HashMap<_, Vec<_>> = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        if let Step::Label(name) = step {
            labels.entry(name).or_default().push(index);
        }
    }
    // The last node stands for the function's end.
    let mut next = vec![Vec::new(); steps.len() + 1];
    let mut previous = next.clone();
    for (index, step) in steps.iter().enumerate() {
        if let Step::Branch(label, _) = step {
            next[index].extend(labels.get(label).into_iter().flatten());
        }
        if !matches!(step, Step::Branch(_, false) | Step::Busy(false)) {
            next[index].push(index + 1);
        }
        next[index]
            .iter()
            .for_each(|&to: &usize| previous[to].push(index));
    }
    // The steps that can be reached from these without passing a barrier.
    let spread = |edges: &[Vec<usize>], mut pending: Vec<usize>| {
        let mut is_exposed = vec![false; steps.len() + 1];
        while let Some(index) = pending.pop() {
            if steps.get(index) != Some(&Step::Barrier) && !is_exposed[index] {
                is_exposed[index] = true;
                pending.extend(&edges[index]);
            }
        }
        is_exposed
    };
    let has_table = steps.contains(&Step::Jump);
    let busy = (0..steps.len()).filter(|&index| match steps[index] {
        Step::Busy(_) | Step::Jump => true,
        Step::Label(_) => has_table,
        _ => false,
    });
    let after_access = spread(&next, busy.clone().chain([0]).collect());
    let before_access = spread(&previous, busy.chain([steps.len()]).collect());
    (0..steps.len())
        .map(|index| !after_access[index] || !before_access[index])
        .collect()
}
