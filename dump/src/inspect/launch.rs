//! Counts each kernel's launches, and runs the options that chose one before and after it.

use super::Visit;
use super::capture::{self, Purpose};
use super::snapshot;
use super::stream::{Halt, Handle};
use crate::kernels::Kernel;
use crate::shelter::{self, lock};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

const OPTIONS: usize = 3;

/// What is known of each kernel name that was launched.
#[derive(Default)]
pub struct Tally(Mutex<HashMap<String, Tallied>>);

#[derive(Clone, Copy)]
struct Tallied {
    /// Whether it matches each of the options' choices.
    matches: [bool; OPTIONS],
    launches: u64,
}

/// A launch that an option chose.
pub struct Launch {
    pub kernel: Arc<Kernel>,
    /// The `CUfunction` or `CUkernel`.
    pub handle: u64,
    /// Which of its kernel's launches it is, from 1.
    pub number: u64,
    pub arguments: Vec<u8>,
    pub stream: Handle,
}

/// The work that awaits the end of a launch.
pub struct Pending {
    launch: Launch,
    snapshot: Option<snapshot::Before>,
    capsule: Option<capture::Before>,
}

fn kernel_handle(visit: &Visit) -> Option<u64> {
    match visit.call.named("launchParamsList") {
        Some(list) => list.items().next()?.field("function")?.number(),
        None => visit.call.named("f")?.number(),
    }
}

/// Counts the launch, and says which options want it. A launch that cannot be looked into, for
/// the `obstacle` or for a reason found here, gets a remark from each option that would.
fn choose(visit: &mut Visit, obstacle: Option<&str>) -> Option<(Launch, [bool; OPTIONS])> {
    let (handle, process) = (kernel_handle(visit)?, visit.thread.process);
    let kernel = visit.thread.kernels.get(process, handle, false)?.clone();
    let (name, choices) = (&kernel.entry.name, process.settings.inspect.choices());
    let capturing = visit.inspector.gate.pass().is_none();

    let mut tally = lock(&visit.inspector.tally.0);
    if !tally.contains_key(name) {
        let matches = shelter::deep(|| {
            let names = [name, &*cuda_api::demangle(name)];
            choices.map(|(choice, _)| {
                choice.is_some_and(|choice| names.iter().any(|name| choice.kernels.is_match(name)))
            })
        });
        tally.insert(
            name.clone(),
            Tallied {
                matches,
                launches: 0,
            },
        );
    }
    let tallied = tally.get_mut(name)?;
    let (matches, number) = (tallied.matches, tallied.launches + 1);
    tallied.launches += u64::from(!capturing);
    drop(tally);

    let chosen = std::array::from_fn(|index| {
        let range = choices[index]
            .0
            .filter(|_| matches[index])
            .map(|choice| &choice.launches);
        range.is_some_and(|range| range.contains(&number) || (capturing && number < *range.start()))
    });
    if !chosen.contains(&true) {
        return None;
    }
    let arguments = visit
        .call
        .kernels()
        .next()
        .map(|kernel| kernel.bytes)
        .unwrap_or_default();
    let unreadable =
        arguments.is_empty() && (kernel.layout.size > 0 || kernel.entry.params.is_none());
    let obstacle = match obstacle {
        _ if capturing => Halt::Capturing.to_string(),
        Some(obstacle) => obstacle.to_owned(),
        None if visit.call.kernels().count() > 1 => "the launch spans devices".to_owned(),
        None if unreadable => "the kernel's arguments could not be read".to_owned(),
        None => {
            let (arguments, stream) = (arguments.to_vec(), Handle::of(visit.call));
            return Some((
                Launch {
                    kernel,
                    handle,
                    number,
                    arguments,
                    stream,
                },
                chosen,
            ));
        }
    };
    for ((_, what), _) in choices.iter().zip(chosen).filter(|(_, chosen)| *chosen) {
        visit.remark(&format!("no {what}: {obstacle}"));
    }
    None
}

pub fn before(visit: &mut Visit) -> Option<Pending> {
    let (launch, [snapshot, keep, compare]) = choose(visit, None)?;
    shelter::deep(|| {
        Some(Pending {
            snapshot: snapshot.then(|| snapshot::before(visit, &launch)).flatten(),
            capsule: capture::before(visit, &launch, Purpose { keep, compare }),
            launch,
        })
    })
}

pub fn after(visit: &mut Visit, pending: Option<Pending>) {
    let succeeded = visit.call.succeeded();
    if visit.open.unknown_kernel && succeeded {
        choose(
            visit,
            Some("the kernel's handle was not seen before this launch"),
        );
    }
    let Some(Pending {
        launch,
        snapshot,
        capsule,
    }) = pending
    else {
        return;
    };
    shelter::deep(|| {
        if let Some(before) = snapshot.filter(|_| succeeded) {
            snapshot::after(visit, &launch, before);
        }
        if let Some(before) = capsule {
            capture::after(visit, &launch, before);
        }
    });
}
