//! Names a launch or a copy that was scanned.

use crate::limits::LINE_CHARACTERS;
use cuda_api::text::clipped;
use serde::Serialize;
use std::fmt;
use trace_format::checksums::{Action, Tensor, Work};
use trace_format::read::Process;
use trace_model::PythonStack;

/// A launch or a copy, and one of its tensors. Its strings are not escaped.
#[derive(Clone, Debug, Serialize)]
pub struct Site {
    /// The id of its call, unless a filter left that out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// Its kernel's symbol.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// Its kernel's name for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub demangled: Option<String>,
    /// The `N` of `--capture KERNEL@N`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<u64>,
    /// Its place among a graph's kernels, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<u32>,
    /// The kernel's parameter that points to the tensor, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argument: Option<usize>,
    /// If that is a struct, where the pointer lies in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argument_offset: Option<usize>,
    /// Its Python stack.
    #[serde(flatten)]
    pub python: Option<PythonStack>,
    /// What it is.
    #[serde(skip)]
    pub action: Action,
}

/// What a [`Site`] is made from, without the names.
#[derive(Clone)]
pub(crate) struct Place {
    /// Without tensors.
    pub work: Work,
    word: u32,
}

impl Place {
    pub fn new(work: &Work, tensor: &Tensor) -> Self {
        Self {
            work: Work {
                tensors: Vec::new(),
                ..*work
            },
            word: tensor.word,
        }
    }

    pub fn site(&self, process: &Process) -> Site {
        let (work, at) = (&self.work, 8 * self.word as usize);
        let kernel = process.catalog.kernels.get(&work.kernel);
        let places = kernel.and_then(|kernel| kernel.params.as_ref());
        let parameter = (1..)
            .zip(places.into_iter().flatten())
            .find(|one| one.1.range().contains(&at));
        Site {
            call: (work.call != 0)
                .then(|| format!("{}.{}.{}", process.name, work.thread, work.call)),
            kernel: kernel.map(|kernel| kernel.name.clone()),
            demangled: kernel.map(cuda_api::names::shown),
            launch: (work.action == Action::Launch && work.number != 0).then_some(work.number),
            node: (work.node != 0).then_some(work.node),
            argument: parameter.map(|one| one.0),
            argument_offset: (parameter.filter(|one| one.1.size > 8))
                .map(|one| at - one.1.range().start),
            python: PythonStack::of(process, work.python),
            action: work.action,
        }
    }
}

impl Site {
    /// Such as `argument 3 (the pointer at its byte 8)`.
    pub fn tensor(&self) -> String {
        match (self.argument, self.argument_offset) {
            (Some(number), Some(at)) => format!("argument {number} (the pointer at its byte {at})"),
            (Some(number), None) => format!("argument {number}"),
            (None, _) => "the data".to_owned(),
        }
    }

    /// Such as `launch 7 of scale`.
    pub fn work(&self) -> String {
        let name = clipped(
            self.demangled.as_deref().unwrap_or("an unknown kernel"),
            LINE_CHARACTERS,
        );
        match (self.action, self.launch) {
            (Action::Launch, Some(number)) => format!("launch {number} of {name}"),
            (Action::Launch, None) => format!("a launch of {name}"),
            (Action::ToDevice, _) => "a copy from the host".to_owned(),
            (Action::ToHost, _) => "a copy to the host".to_owned(),
            (Action::OnDevice, _) => "a copy on the device".to_owned(),
        }
    }

    /// Its place in a graph, its Python line and its call.
    pub fn whereabouts(&self) -> String {
        let parts = [
            self.python.as_ref().map(ToString::to_string),
            self.node.map(|node| format!("kernel {node} of a graph")),
            self.call.as_ref().map(|call| format!("call {call}")),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.whereabouts() {
            place if place.is_empty() => f.write_str(&self.work()),
            place => write!(f, "{} ({place})", self.work()),
        }
    }
}
