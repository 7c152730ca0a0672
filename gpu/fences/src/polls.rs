//! Finds accesses that run only if a thread happens to see a flag, since it polls without waiting.
//!
//! If every run misses the flag, no block touches the data, and the sender's fence looks needless.

use crate::calls::{callee, flatten};
use crate::effect::{Effect, has, is_address};
use crate::layout::{LISTENS, LOAD, PLAIN, WRITES};
use crate::sites::{Hook, Poll};
use ptx_parser::ast::{Function, Instruction, Operand, Statement, StatementKind};
use std::collections::{BTreeSet, HashMap, HashSet};

/// Stands among the registers for all of shared memory, through which one thread tells the rest.
const SHARED: &str = "shared memory";
/// The same for a thread's own stack, where `-G` keeps variables.
const STACK: &str = "the stack";

/// What a function does, with those that it calls.
#[derive(Clone, Default, PartialEq)]
struct Deeds {
    listens: bool,
    /// The number of a plain access.
    data: Option<u32>,
    fences: BTreeSet<usize>,
}

/// A statement of a function.
struct Node<'t> {
    instruction: Option<&'t Instruction<'t>>,
    hook: Option<&'t Hook>,
    /// The node after the last stands for the function's end. A trap leads nowhere.
    next: Vec<usize>,
}

impl<'t> Node<'t> {
    fn fence(&self) -> Option<usize> {
        let hook = self.hook?;
        matches!(hook.effect, Effect::Fence(_)).then_some(hook.number as usize)
    }

    fn called<'d>(&self, deeds: &'d HashMap<&str, Deeds>) -> Option<&'d Deeds> {
        deeds.get(callee(self.instruction?)?)
    }

    /// The address, if it accesses global memory in one of these ways.
    fn address(&self, kinds: u32) -> Option<(&str, i64)> {
        match &self.hook?.effect {
            Effect::Access { address, kind, .. } if kind & kinds != 0 => {
                Some((&address.base, address.offset))
            }
            _ => None,
        }
    }
}

fn names<'t>(operand: &'t Operand<'t>) -> Vec<&'t str> {
    match operand {
        Operand::Name(name) => vec![&**name],
        _ => operand.children().iter().flat_map(names).collect(),
    }
}

/// The polls of the functions that can run.
pub fn find<'t>(functions: &[&'t Function<'t>], hooks: &'t HashMap<u32, Hook>) -> Vec<Poll> {
    let nodes = |function: &&'t Function<'t>| {
        let statements = flatten(function.body.as_deref().unwrap_or_default());
        (&*function.name, graph(&statements, hooks))
    };
    let graphs: Vec<_> = functions.iter().map(nodes).collect();
    let deeds = deeds(&graphs);
    let told = told_functions(&graphs, &deeds);
    let polls = |(name, nodes): &(&str, Vec<Node>)| {
        in_function(
            nodes,
            &heard_registers(nodes, &deeds, told.contains(name)),
            &deeds,
        )
    };
    graphs.iter().flat_map(polls).collect()
}

/// The functions that some call gives the value of a flag.
fn told_functions<'t>(
    graphs: &[(&'t str, Vec<Node<'t>>)],
    deeds: &HashMap<&str, Deeds>,
) -> HashSet<&'t str> {
    let mut told = HashSet::new();
    loop {
        let known = told.len();
        for (name, nodes) in graphs {
            let heard = heard_registers(nodes, deeds, told.contains(name));
            for call in nodes.iter().filter_map(|node| node.instruction) {
                let mut given = call.operands.iter().skip(1).flat_map(names);
                told.extend(callee(call).filter(|_| given.any(|name| heard.contains(name))));
            }
        }
        if told.len() == known {
            return told;
        }
    }
}

fn deeds<'t>(graphs: &[(&'t str, Vec<Node>)]) -> HashMap<&'t str, Deeds> {
    let mut all = HashMap::<_, Deeds>::new();
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (name, nodes) in graphs {
            let mut own = all.get(name).cloned().unwrap_or_default();
            for node in nodes {
                let called = node.called(&all).cloned().unwrap_or_default();
                let data = node.address(PLAIN).and(node.hook).map(|hook| hook.number);
                own.listens |= called.listens || node.address(LISTENS).is_some();
                own.data = own.data.or(data).or(called.data);
                own.fences
                    .extend(called.fences.into_iter().chain(node.fence()));
            }
            has_changed |= all.insert(name, own.clone()) != Some(own);
        }
    }
    all
}

fn in_function(nodes: &[Node], heard: &HashSet<&str>, deeds: &HashMap<&str, Deeds>) -> Vec<Poll> {
    if heard.is_empty() {
        return Vec::new();
    }
    let (joins, mut flags, mut polls) = (joins(nodes), HashSet::new(), Vec::new());
    for (index, node) in nodes.iter().enumerate() {
        let guard = node.instruction.and_then(|it| it.guard.as_deref());
        if guard.is_some_and(|guard| names(guard).iter().any(|name| heard.contains(name))) {
            // All that lies between here and the place where the paths meet again.
            let (mut decided, mut seen) = (vec![index], HashSet::from([index, joins[index]]));
            let mut done = 0;
            while let Some(node) = decided.get(done).and_then(|at| nodes.get(*at)) {
                let fresh = |to: &&usize| **to < nodes.len() && seen.insert(**to);
                decided.extend(node.next.iter().filter(fresh));
                done += 1;
            }
            let decided = || decided.iter().map(|at| &nodes[*at]);
            // A loop that waits reads only the flag again.
            let data = |node: &Node| match node.address(LOAD | LISTENS | WRITES) {
                Some(address) if flags.contains(&address) => None,
                Some(_) => node.hook.map(|hook| hook.number),
                None => node.called(deeds)?.data,
            };
            let called = decided().filter_map(|node| node.called(deeds));
            let fences = (decided().filter_map(Node::fence))
                .chain(called.flat_map(|called| called.fences.iter().copied()));
            polls.extend(decided().find_map(data).map(|access| Poll {
                access,
                fences: fences.collect(),
            }));
        }
        flags.extend(node.address(LISTENS));
    }
    polls
}

fn graph<'t>(statements: &[&'t Statement<'t>], hooks: &'t HashMap<u32, Hook>) -> Vec<Node<'t>> {
    let mut labels: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, statement) in statements.iter().enumerate() {
        if let StatementKind::Label(name) = &statement.kind {
            labels.entry(name).or_default().push(index);
        }
    }
    let node = |(index, statement): (usize, &&'t Statement<'t>)| {
        let instruction: Option<&Instruction> = match &statement.kind {
            StatementKind::Instruction(instruction) => Some(instruction),
            _ => None,
        };
        let target = || labels.get(instruction?.operands.first()?.first_text()?);
        let mut next = match instruction.map(Instruction::opcode) {
            Some("bra") => target().cloned().unwrap_or_default(),
            Some("brx") => labels.values().flatten().copied().collect(),
            Some("ret" | "exit") => vec![statements.len()],
            Some("trap") => Vec::new(),
            _ => vec![index + 1],
        };
        next.extend(
            instruction
                .and_then(|it| it.guard.as_ref())
                .map(|_| index + 1),
        );
        Node {
            instruction,
            hook: instruction.and(hooks.get(&statement.span.start)),
            next,
        }
    };
    statements.iter().enumerate().map(node).collect()
}

/// The registers whose values come from an atomic or volatile read of global memory. If the function
/// `is_told` such a value, any of its parameters may be that.
fn heard_registers<'t>(
    nodes: &[Node<'t>],
    deeds: &HashMap<&str, Deeds>,
    is_told: bool,
) -> HashSet<&'t str> {
    let (mut feeds, mut pending) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for node in nodes {
        let Some(instruction) = node.instruction else {
            continue;
        };
        let Some((first, rest)) = instruction.operands.split_first() else {
            continue;
        };
        let mut addresses = instruction.operands.iter().filter(|one| is_address(one));
        let is_stack = has(instruction, "local") || addresses.any(|one| names(one) == ["%SP"]);
        let memory = (has(instruction, "shared").then_some(SHARED)).or(is_stack.then_some(STACK));
        let results = match is_address(first) && !has(instruction, "param") {
            true => memory.into_iter().collect(),
            false => names(first),
        };
        for source in rest.iter().flat_map(names).chain(memory) {
            feeds
                .entry(source)
                .or_default()
                .extend(results.iter().copied());
        }
        if node.address(LISTENS).is_some()
            || node.called(deeds).is_some_and(|one| one.listens)
            || (is_told && instruction.opcode() == "ld" && has(instruction, "param"))
        {
            pending.extend(results);
        }
    }
    let mut heard = HashSet::new();
    while let Some(name) = pending.pop() {
        if heard.insert(name) {
            pending.extend(feeds.remove(name).unwrap_or_default());
        }
    }
    heard
}

/// For each node, the first through which all its paths to the end pass: its post-dominator.
fn joins(nodes: &[Node]) -> Vec<usize> {
    let end = nodes.len();
    let mut previous = vec![Vec::new(); end + 1];
    for (index, node) in nodes.iter().enumerate() {
        node.next.iter().for_each(|to| previous[*to].push(index));
    }
    // In a search from the end, a node comes after all that post-dominate it.
    let (mut order, mut rank, mut pending) = (Vec::new(), vec![usize::MAX; end + 1], vec![end]);
    while let Some(index) = pending.pop() {
        if rank[index] == usize::MAX {
            rank[index] = order.len();
            order.push(index);
            pending.extend(&previous[index]);
        }
    }
    let mut joins = vec![None; end + 1];
    joins[end] = Some(end);
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for &index in &order[1..] {
            let meet = |mut one: usize, mut other: usize| {
                while one != other {
                    let later = if rank[one] > rank[other] {
                        &mut one
                    } else {
                        &mut other
                    };
                    *later = joins[*later].unwrap_or(end);
                }
                one
            };
            let known = nodes[index].next.iter().filter(|to| joins[**to].is_some());
            let join = known.copied().reduce(meet);
            has_changed |= std::mem::replace(&mut joins[index], join) != join;
        }
    }
    joins.into_iter().map(|join| join.unwrap_or(end)).collect()
}
