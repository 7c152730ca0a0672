//! The work of a graph, with its nested graphs laid out in one list.

use super::bounds::Marks;
use crate::{CallKey, Event, Transfer};
use foldhash::HashMap;
use rpds::Vector;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::{Arc, Weak};

/// Stands for a graph. Unlike its handle, it exists before a capture ends and is never reused.
pub(super) type GraphKey = u64;
/// A node's graph, and its number there.
pub(super) type NodeKey = (GraphKey, usize);

/// One piece of work.
#[derive(Clone, Debug)]
pub enum Work {
    /// A launch: the kernel's id in the catalog, and its parameter bytes.
    Kernel(u32, Arc<[u8]>),
    /// Copies or memsets.
    Transfers(Arc<[Transfer]>),
}

/// The call that put a piece of work in a graph, or last replaced it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// Its key.
    pub call: CallKey,
    /// Where in a Python program it was made.
    pub python: trace_format::python::StackId,
}

impl Origin {
    pub(crate) fn of(event: &Event) -> Self {
        Self {
            call: event.key(),
            python: event.raw.python,
        }
    }
}

/// A piece of work in its place.
#[derive(Clone, Debug)]
pub struct Step {
    /// What it does.
    pub work: Work,
    /// Where it came from.
    pub origin: Origin,
    /// Whether it lies in a conditional node, and so may run any number of times.
    pub conditional: bool,
    pub(super) enabled: bool,
    pub(super) node: NodeKey,
    /// The number of the outermost graph's node that it is, or lies in.
    pub(super) top: usize,
}

/// What all revisions of an executable graph share.
#[derive(Debug, Default)]
struct Identity {
    id: u64,
    source: GraphKey,
    /// The steps that each node gave. Most graphs are never changed, and so never need this.
    steps_of: OnceLock<HashMap<NodeKey, Range<usize>>>,
}

/// Tells when what was learnt of an executable graph can be forgotten.
#[derive(Clone, Debug)]
pub struct Lifetime(Weak<Identity>);

impl Lifetime {
    /// Whether the graph was destroyed or replaced, and no reader holds a revision of it.
    pub fn has_ended(&self) -> bool {
        self.0.strong_count() == 0
    }
}

/// An executable graph. A copy shares its steps, so a change costs little while others hold one.
#[derive(Clone, Debug)]
pub struct Executable {
    /// Whether a node was changed that could not be identified for sure.
    pub uncertain: bool,
    pub(super) marks: Option<Arc<Marks>>,
    identity: Arc<Identity>,
    steps: Vector<Step>,
    /// How many kernels are turned on.
    kernel_count: usize,
    revision: u64,
    /// The step that each of the last revisions changed.
    changes: Vector<usize>,
}

/// An iterator that knows its length.
struct Counted<I>(I, usize);

impl<I: Iterator> Iterator for Counted<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.1 = self.1.checked_sub(1)?;
        self.0.next()
    }

    fn count(self) -> usize {
        self.1
    }
}

impl Step {
    /// The place of the outermost graph's node that it is or lies in, counting from 1.
    pub fn outer_node(&self) -> usize {
        self.top + 1
    }

    fn launches(&self) -> bool {
        self.enabled && matches!(self.work, Work::Kernel(..))
    }
}

impl Executable {
    pub(super) fn new(id: u64, source: GraphKey, steps: Vec<Step>, uncertain: bool) -> Self {
        Self {
            uncertain,
            marks: None,
            identity: Arc::new(Identity {
                id,
                source,
                steps_of: OnceLock::new(),
            }),
            kernel_count: steps.iter().filter(|step| step.launches()).count(),
            steps: steps.into_iter().collect(),
            revision: 0,
            changes: Vector::new(),
        }
    }

    /// Tells it from all others of its process. Changing a node keeps it; a whole update does not.
    pub fn id(&self) -> u64 {
        self.identity.id
    }

    /// How long its id is in use.
    pub fn lifetime(&self) -> Lifetime {
        Lifetime(Arc::downgrade(&self.identity))
    }

    /// How many changes its steps have had.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The index of the step of each change after a revision, unless that is too long ago.
    pub fn changed_since(&self, revision: u64) -> Option<impl Iterator<Item = usize>> {
        let count = usize::try_from(self.revision.checked_sub(revision)?).ok()?;
        let first = self.changes.len().checked_sub(count)?;
        Some((first..self.changes.len()).map(|change| self.changes[change]))
    }

    /// How many steps it has, turned on or off.
    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    /// The step at an index, if it is turned on.
    pub fn step(&self, index: usize) -> Option<&Step> {
        self.steps.get(index).filter(|step| step.enabled)
    }

    /// The work that is turned on, in the order in which it was added.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.enabled)
    }

    pub(super) fn every_step(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter()
    }

    /// The id and parameter bytes of each kernel. Counting them takes no time.
    pub fn kernels(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let kernels = self.steps().filter_map(|step| match &step.work {
            Work::Kernel(kernel, bytes) => Some((*kernel, &**bytes)),
            Work::Transfers(_) => None,
        });
        Counted(kernels, self.kernel_count)
    }

    /// The steps that a node gave.
    pub(super) fn steps_of(&self, node: NodeKey) -> Option<Range<usize>> {
        let source = self.identity.source;
        let all = self.identity.steps_of.get_or_init(|| {
            let mut all = HashMap::default();
            for (index, step) in self.steps.iter().enumerate() {
                for node in [step.node, (source, step.top)] {
                    all.entry(node).or_insert(index..index).end = index + 1;
                }
            }
            all
        });
        (all.get(&node).cloned()).or((node.0 == source).then_some(0..0))
    }

    pub(super) fn change(&mut self, index: usize, change: impl FnOnce(&mut Step)) {
        // Whoever is further behind may as well look at every step.
        if self.changes.len() > self.steps.len() {
            self.changes = Vector::new();
        }
        if let Some(step) = self.steps.get_mut(index) {
            self.kernel_count -= usize::from(step.launches());
            change(step);
            self.kernel_count += usize::from(step.launches());
            self.changes.push_back_mut(index);
            self.revision += 1;
        }
    }

    /// With another graph's work. Nodes keep their identity and marks, and stay on or off.
    pub(super) fn updated(&self, mut new: Self) -> Self {
        // A node that could not be identified may have been turned off.
        new.uncertain |= self.uncertain;
        if new.steps.len() != self.steps.len() {
            return new;
        }
        let steps = new.steps.iter().zip(&self.steps).map(|(new, old)| Step {
            work: new.work.clone(),
            origin: new.origin,
            conditional: new.conditional,
            ..*old
        });
        let (source, steps) = (self.identity.source, steps.collect());
        Self {
            marks: self.marks.clone(),
            ..Self::new(new.id(), source, steps, new.uncertain)
        }
    }
}
