//! Tells from a graph's progress marks which of its kernels may be running.

use super::bounds::Marks;
use super::executable::{Executable, Step, Work};
use trace_format::graph_marks::{Bounds, fingerprint};

fn kernel_id(step: &Step) -> Option<u32> {
    match step.work {
        Work::Kernel(id, _) => Some(id),
        Work::Transfers(_) => None,
    }
}

impl Marks {
    /// Gives nothing unless the recorder saw the kernels that the calls show, in the same order.
    pub fn new(graph: &Executable, [kernels, conditionals, expected]: [u64; 3]) -> Option<Self> {
        let plain = graph.every_step().filter(|step| !step.conditional);
        let ids: Vec<_> = plain.filter_map(kernel_id).collect();
        let agrees = ids.len() as u64 == kernels && fingerprint(ids.iter().copied()) == expected;
        (agrees && conditionals <= crate::limits::GRAPH_NODES as u64).then(|| Self {
            kernels: ids.len(),
            conditionals: conditionals as usize,
            bounds: Vec::new(),
        })
    }
}

impl Executable {
    /// Whether its marks show that the launch which is under way has not come to its end.
    pub fn is_unfinished(&self, word: impl Fn(u32) -> Option<u32>) -> bool {
        (self.marks.iter().flat_map(|marks| &marks.bounds)).any(|bounds| bounds.is_ahead(&word))
    }

    /// For each of [`Self::kernels`], whether it may have started and not finished in the launch
    /// that is under way. `word` gives the marks' values. A graph without marks gives nothing.
    pub fn may_be_running(&self, word: impl Fn(u32) -> Option<u32>) -> Option<Vec<bool>> {
        let marks = self.marks.as_ref()?;
        (marks.bounds.len() == marks.kernels + marks.conditionals).then_some(())?;
        let is_open = |bounds: &Bounds| bounds.may_be_running(&word);
        let (plain, conditionals) = marks.bounds.split_at(marks.kernels);
        // An empty conditional node has no step, and then it is unknown which bounds are whose.
        let conditional = self.every_step().filter(|step| step.conditional);
        let mut owners: Vec<_> = conditional.map(|step| step.top).collect();
        owners.dedup();
        let is_any_open = conditionals.is_empty() || conditionals.iter().any(is_open);
        let is_owner_open = |step: &Step| match owners.binary_search(&step.top) {
            Ok(place) if owners.len() == conditionals.len() => is_open(&conditionals[place]),
            _ => is_any_open,
        };
        let (mut plain, mut open) = (plain.iter(), Vec::new());
        for step in self.every_step().filter(|step| kernel_id(step).is_some()) {
            let is_open = match step.conditional {
                true => is_owner_open(step),
                false => is_open(plain.next()?),
            };
            open.extend(step.enabled.then_some(is_open));
        }
        Some(open)
    }
}
