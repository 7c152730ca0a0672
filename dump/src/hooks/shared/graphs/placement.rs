//! Chooses where a graph gets its progress marks, and works out what each then says of its nodes.
//!
//! A mark goes only where the nodes on its two sides could not overlap anyway, so it adds no order.
//! Most run beside a kernel, which costs a third of what a mark between two kernels does.

use crate::hooks::shared::graphs::outline::{Node, Outline};

/// The most kernels of one path that the marks leave in doubt.
const STRETCH: usize = trace_format::marks::GROUP;

/// The marks of one node, each by its number in the graph.
#[derive(Clone, Copy, Default)]
pub struct Place {
    /// One that runs after all that the node needs, and that the node waits for.
    pub before: Option<usize>,
    /// One that runs after all that the node needs, and that all who need the node wait for.
    pub beside: Option<usize>,
    /// One that waits for the node, and that all who need the node wait for.
    pub after: Option<usize>,
    /// The node cannot start before this one has run. Without one, it may start with the graph.
    pub start: Option<usize>,
    /// This one cannot run before the node has finished. Without one, only the graph's end tells.
    pub finish: Option<usize>,
}

pub struct Placement {
    /// One for each node.
    pub places: Vec<Place>,
    pub marks: usize,
}

/// What a path holds since its last mark.
#[derive(Clone, Copy, Default)]
struct Stretch {
    kernels: usize,
    /// It has a node that should be alone between marks.
    has_single: bool,
    /// The last node that a mark may follow, and the kernels up to there.
    after: Option<(usize, usize)>,
    /// The last node that a mark may run beside, and the kernels before it.
    beside: Option<(usize, usize)>,
}

impl Stretch {
    /// Drops the kernels that a new mark shows to have finished.
    fn shorten(&mut self, finished: usize) {
        self.kernels -= finished;
        self.has_single &= self.kernels > 0;
        for spot in [&mut self.after, &mut self.beside] {
            *spot = (spot.filter(|spot| spot.1 > finished)).map(|spot| (spot.0, spot.1 - finished));
        }
    }
}

/// What a node amounts to, with all that lies in it.
#[derive(Clone, Copy, Default)]
struct Weight {
    kernels: usize,
    is_single: bool,
}

fn weights(outline: &Outline, is_single: impl Fn(usize) -> bool) -> Vec<Weight> {
    let mut weights = vec![Weight::default(); outline.nodes.len()];
    for (index, node) in outline.nodes.iter().enumerate().rev() {
        let own = &mut weights[index];
        own.kernels += usize::from(node.is_kernel() || node.is_conditional());
        own.is_single |= node.is_conditional()
            || (node.is_kernel() && is_single(index))
            || own.kernels > STRETCH;
        let own = *own;
        if let Some(parent) = node.parent {
            weights[parent].kernels += own.kernels;
            weights[parent].is_single |= own.is_single;
        }
    }
    weights
}

impl Placement {
    /// `is_single` says which kernel nodes should be alone between two marks.
    pub fn new(outline: &Outline, order: &[usize], is_single: impl Fn(usize) -> bool) -> Self {
        let mut this = Self {
            places: vec![Place::default(); outline.nodes.len()],
            marks: 0,
        };
        let (weights, predecessors) = (weights(outline, is_single), outline.predecessors(order));
        let top = || outline.level(None).map(|node| weights[node]);
        let kernels: usize = top().map(|weight| weight.kernels).sum();
        if kernels > STRETCH || (kernels > 1 && top().any(|weight| weight.is_single)) {
            let mut successors = vec![None; outline.nodes.len()];
            for (node, predecessor) in predecessors.iter().enumerate() {
                predecessor.inspect(|&one| successors[one] = Some(node));
            }
            this.place(outline, order, &weights, [&predecessors, &successors]);
            this.find_starts(outline, order, &predecessors);
            this.find_finishes(outline, order, &successors);
        }
        this
    }

    fn next_mark(&mut self) -> Option<usize> {
        self.marks += 1;
        Some(self.marks - 1)
    }

    /// Ends a stretch with a mark behind a node, as late as one may go, if one may go anywhere.
    fn cut(&mut self, stretch: &mut Stretch) {
        if let Some((node, kernels)) = stretch.after {
            self.places[node].after = self.next_mark();
            stretch.shorten(kernels);
        }
    }

    /// Ends a stretch in the cheapest way that makes room for more kernels.
    fn make_room(&mut self, stretch: &mut Stretch, more: usize) {
        match stretch.beside {
            Some((node, kernels)) if stretch.kernels - kernels + more <= STRETCH => {
                self.places[node].beside = self.next_mark();
                stretch.shorten(kernels);
            }
            _ => self.cut(stretch),
        }
    }

    fn place(
        &mut self,
        outline: &Outline,
        order: &[usize],
        weights: &[Weight],
        [predecessors, successors]: [&[Option<usize>]; 2],
    ) {
        let nodes = &outline.nodes;
        let level = |node: &Node| node.parent.map_or(0, |parent| parent + 1);
        let mut last_nodes = vec![0; nodes.len() + 1];
        for node in nodes.iter().filter(|node| node.is_last()) {
            last_nodes[level(node)] += 1;
        }
        let mut stretches = vec![Stretch::default(); nodes.len()];
        // The kernels of short paths that end in each node, and have no mark of their own.
        let mut joining = vec![0; nodes.len()];
        for &index in order {
            let (node, weight) = (&nodes[index], weights[index]);
            if node.parent.is_some_and(|parent| !weights[parent].is_single) {
                continue;
            }
            let kernels = weight.kernels + joining[index];
            let mut stretch = predecessors[index].map_or_else(Stretch::default, |at| stretches[at]);
            if weight.is_single {
                self.cut(&mut stretch);
            } else if kernels > 0 && stretch.kernels + kernels > STRETCH {
                self.make_room(&mut stretch, kernels);
            }
            let [starts_early, releases_early] =
                [&node.needs, &node.needed_by].map(|edges| edges.iter().any(|edge| edge.overlaps));
            let is_gated = match node.needs[..] {
                [] => true,
                [only] => predecessors[index].is_some() || self.places[only.node].after.is_some(),
                _ => false,
            };
            if weight.is_single && !is_gated && !starts_early {
                self.places[index].before = self.next_mark();
            }
            let adds_no_order =
                !starts_early || (!releases_early && node.needs.iter().all(|edge| edge.completes));
            if weight.kernels > 0 && stretch.kernels > 0 && adds_no_order {
                stretch.beside = Some((index, stretch.kernels));
            }
            stretch.kernels += kernels;
            stretch.has_single |= weight.is_single;
            if node.is_last() && last_nodes[level(node)] == 1 {
                continue;
            }
            if stretch.kernels > 0 && !releases_early {
                stretch.after = Some((index, stretch.kernels));
            }
            let is_short = stretch.kernels <= STRETCH / 2 && !stretch.has_single;
            match (successors[index], node.needed_by.first()) {
                (Some(_), _) if !stretch.has_single => {}
                (None, Some(join)) if is_short => joining[join.node] += stretch.kernels,
                _ => self.cut(&mut stretch),
            }
            stretches[index] = stretch;
        }
    }

    fn find_starts(&mut self, outline: &Outline, order: &[usize], predecessors: &[Option<usize>]) {
        for &index in order {
            let node = &outline.nodes[index];
            let behind = |one: usize| {
                let place = self.places[one];
                place.after.or(place.beside).or(place.start)
            };
            let latest = || node.needs.iter().filter_map(|edge| behind(edge.node)).max();
            let inherited = predecessors[index].map_or_else(latest, behind);
            let outer = node.parent.and_then(|parent| self.places[parent].start);
            self.places[index].start = self.places[index].before.or(inherited).or(outer);
        }
    }

    fn find_finishes(&mut self, outline: &Outline, order: &[usize], successors: &[Option<usize>]) {
        for &index in order.iter().rev() {
            let ahead = |one: usize| {
                let place = self.places[one];
                place.before.or(place.beside).or(place.finish)
            };
            let waiting = outline.nodes[index].needed_by.iter();
            let completing = waiting.filter(|edge| edge.completes);
            let earliest = || completing.filter_map(|edge| ahead(edge.node)).min();
            let inherited = successors[index].and_then(ahead).or_else(earliest);
            self.places[index].finish = self.places[index].after.or(inherited);
        }
        for &index in order {
            let parent = outline.nodes[index].parent;
            let outer = parent.and_then(|parent| self.places[parent].finish);
            self.places[index].finish = self.places[index].finish.or(outer);
        }
    }
}
