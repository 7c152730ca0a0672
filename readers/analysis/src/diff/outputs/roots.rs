//! Follows differences from tensor to tensor, to tell where they begin from where they only show.

use super::evidence::{self, Evidence, Output, agree};
use crate::checksums::{Place, ranges::Ranges};
use std::cell::Cell;
use std::rc::Rc;
use trace_format::checksums::{Action, History, Tensor, Work};

/// The most roots that are kept, besides those that prove to matter.
const KEPT: usize = 10_000;

/// Where a difference begins.
pub struct Root {
    /// In each run.
    pub places: [Place; 2],
    pub hashes: [Option<u32>; 2],
    /// How many pairs of works came before.
    pub order: u64,
    /// The tensor already differed when this work got it.
    pub is_earlier: bool,
    /// The first of its inputs that stale bytes kept from being compared.
    pub doubted: Option<Place>,
    evidence: Evidence,
    /// Another output of the launch is not known to differ, so this may be its scratch memory.
    is_aside: bool,
    /// Work that read it gave other results.
    is_confirmed: Cell<bool>,
    /// Work that read it gave the same results.
    is_cleared: Cell<bool>,
    /// Any work has read it, and so had the chance to confirm it.
    is_read: Cell<bool>,
}

impl Root {
    fn is_established(&self) -> bool {
        self.is_confirmed.get() || (self.evidence == Evidence::Sure && !self.is_aside)
    }

    pub fn is_difference(&self) -> bool {
        self.is_established()
            || (self.evidence == Evidence::Likely
                && !self.is_aside
                && !self.is_read.get()
                && !self.is_cleared.get())
    }

    /// Whether it could be a difference, although nothing shows that it matters.
    pub fn is_remark(&self) -> bool {
        !self.is_difference() && !self.is_earlier && !self.is_cleared.get()
    }
}

#[derive(Default)]
pub struct Roots {
    /// By the addresses of the first run.
    differing: Ranges<Rc<Root>>,
    /// What scanned work has written, by the same addresses.
    written: Ranges<()>,
    /// One may be here twice.
    pub all: Vec<Rc<Root>>,
    pub compared: u64,
}

/// A root that an input goes back to, and whether the work only reads that input.
type Input = (Rc<Root>, bool);

impl Roots {
    fn root(&self, [a, b]: [&Work; 2], tensor: &Tensor, hashes: [Option<u32>; 2]) -> Root {
        Root {
            places: [a, b].map(|work| Place::new(work, tensor)),
            hashes,
            order: self.compared,
            is_earlier: false,
            doubted: None,
            evidence: Evidence::Doubtful,
            is_aside: false,
            is_confirmed: Cell::new(false),
            is_cleared: Cell::new(false),
            is_read: Cell::new(false),
        }
    }

    fn keep(&mut self, root: Root) -> Rc<Root> {
        let root = Rc::new(root);
        if self.all.len()
            < if root.is_established() {
                2 * KEPT
            } else {
                KEPT
            }
        {
            self.all.push(root.clone());
        }
        root
    }

    fn confirm(&mut self, root: &Rc<Root>) {
        if !root.is_confirmed.replace(true) && self.all.len() < 2 * KEPT {
            self.all.push(root.clone());
        }
    }

    fn inputs(&mut self, works @ [a, _]: [&Work; 2]) -> Vec<Input> {
        let mut inputs = Vec::new();
        let is_input = |tensor: &&Tensor| a.action == Action::Launch || tensor.word == 0;
        for tensor in a.tensors.iter().filter(is_input) {
            let hashes = [
                tensor.before,
                evidence::partner(tensor, works).and_then(|other| other.before),
            ];
            if tensor.history == History::New || agree(hashes) {
                self.differing.set(tensor.range(), None);
                continue;
            }
            let (count, is_read) = (inputs.len(), tensor.change.is_none());
            let earliest = |root: &Rc<Root>| (!root.is_established(), root.order);
            self.differing.merge_many(tensor.range(), earliest);
            let found = self.differing.overlapping(tensor.range());
            // A piece takes in its neighbours.
            let own = found.filter(|(start, root)| {
                !tensor.is_piece || *start <= tensor.address || root.is_established()
            });
            inputs.extend(own.map(|(_, root)| (root.clone(), is_read)));
            // A memset or the host has written what no scanned work did.
            let has_other_writer = tensor.history == History::Unseen
                || (is_read && self.written.at(tensor.address).is_none());
            if inputs.len() == count && has_other_writer && hashes.iter().all(Option::is_some) {
                let root = Root {
                    is_earlier: true,
                    ..self.root(works, tensor, hashes)
                };
                inputs.push((Rc::new(root), true));
            }
        }
        inputs.sort_by_key(|(root, _)| root.order);
        inputs
    }

    fn copy_to_host(&mut self, works @ [a, _]: [&Work; 2]) {
        let earlier = a.tensors.iter().flat_map(|tensor| {
            Vec::from_iter(
                self.differing
                    .overlapping(tensor.range())
                    .map(|found| found.1.clone()),
            )
        });
        let earlier: Vec<_> = earlier.collect();
        let hashes = |tensor: &Tensor| {
            [
                tensor.before,
                evidence::partner(tensor, works).and_then(|other| other.before),
            ]
        };
        let differs = |tensor: &&Tensor| matches!(hashes(tensor), [Some(a), Some(b)] if a != b);
        let Some(tensor) = a.tensors.iter().find(differs) else {
            return earlier.iter().for_each(|root| root.is_cleared.set(true));
        };
        match self
            .inputs(works)
            .iter()
            .min_by_key(|(root, _)| !root.is_established())
        {
            Some((root, _)) => self.confirm(root),
            None => _ = self.keep(self.root(works, tensor, hashes(tensor))),
        }
    }

    pub fn take(&mut self, works: [&Work; 2]) {
        self.compared += 1;
        if works[0].action == Action::ToHost {
            return self.copy_to_host(works);
        }
        let (inputs, outputs) = (self.inputs(works), evidence::outputs(works));
        let best = outputs.iter().filter_map(|output| output.evidence).max();
        let has_equal = outputs.iter().any(|output| output.evidence.is_none());
        if best.is_none() && has_equal {
            (inputs.iter().filter(|input| input.1)).for_each(|input| input.0.is_cleared.set(true));
        }
        (inputs.iter().filter(|input| input.1)).for_each(|input| input.0.is_read.set(true));
        let is_aside = (outputs.iter()).any(|output| output.evidence < Some(Evidence::Likely));
        let explains = |(root, is_read): &&Input| {
            *is_read
                && (root.evidence > Evidence::Doubtful || root.is_earlier)
                && best > Some(Evidence::Doubtful)
        };
        let established = inputs.iter().find(|input| input.0.is_established());
        let cause = established
            .or(inputs.iter().find(explains))
            .map(|input| input.0.clone());
        if let Some(cause) = cause.as_ref().filter(|_| established.is_none()) {
            self.confirm(cause);
        }
        let mut own = None;
        for output in &outputs {
            let range = output.tensor.address..output.tensor.address.saturating_add(output.bytes);
            self.written.set(range.clone(), Some(()));
            let root = match output.evidence {
                None if agree(output.hashes) || output.tensor.is_piece => None,
                // What it did not write may still differ.
                None => continue,
                Some(_) if cause.is_some() => cause.clone(),
                Some(_) => Some(self.begin(works, output, &inputs, is_aside, &mut own)),
            };
            self.differing.set(range, root);
        }
    }

    /// The root of an output that no input is known to explain. All outputs of a launch share one,
    /// unless the evidence for a later one is better.
    fn begin(
        &mut self,
        works: [&Work; 2],
        output: &Output,
        inputs: &[Input],
        is_aside: bool,
        own: &mut Option<Rc<Root>>,
    ) -> Rc<Root> {
        let (tensor, evidence) = (output.tensor, output.evidence.unwrap_or(Evidence::Doubtful));
        let in_place = self
            .differing
            .overlapping(tensor.address..tensor.address.saturating_add(1))
            .next();
        let in_place = in_place
            .map(|found| found.1.clone())
            .filter(|_| works[0].action == Action::Launch);
        let doubtful = inputs
            .first()
            .map(|input| input.0.clone())
            .filter(|_| evidence == Evidence::Doubtful);
        let mut earlier = [in_place, doubtful, own.clone()].into_iter().flatten();
        if let Some(root) = earlier.find(|root| root.evidence >= evidence) {
            return root;
        }
        let doubted = inputs
            .iter()
            .find(|input| input.0.evidence == Evidence::Doubtful);
        let root = Root {
            evidence,
            is_aside,
            doubted: doubted.map(|input| input.0.places[0].clone()),
            ..self.root(works, tensor, output.hashes)
        };
        own.insert(self.keep(root)).clone()
    }
}
