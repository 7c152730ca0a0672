//! Decides whether a recorded call is made again.

use cuda_api::schema::Shape;
use cuda_api::{Call, Function, Role, Status};
use cuda_types::CUresult;
use trace_model::{Concerns, Event, State};

/// The starts of the names of functions that leave nothing behind which later calls need. Many
/// take pointers or paths that meant something only to the program.
const NEEDLESS: [&str; 12] = [
    "cuCoredump",
    "cuDeviceRegisterAsyncNotification",
    "cuDeviceUnregisterAsyncNotification",
    "cuEventElapsedTime",
    "cuGetError",
    "cuGetExportTable",
    "cuGetProcAddress",
    "cuGraphDebugDotPrint",
    "cuLogs",
    "cuPointer",
    "cuProfiler",
    "cuTensorMap",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    Skip,
    Make,
    /// Nothing depends on it, so it is skipped if its arguments cannot be had.
    Try,
    /// The run cannot go on as recorded, for this reason.
    Refuse(&'static str),
}

/// What a function's name and parameters say, worked out once.
#[derive(Clone, Copy)]
struct Traits {
    is_needless: bool,
    is_question: bool,
    obstacle: Option<&'static str>,
}

fn traits(function: &Function) -> Traits {
    static ALL: std::sync::LazyLock<Vec<Traits>> = std::sync::LazyLock::new(|| {
        let of = |function: &Function| {
            let has = |part: &str| function.name.contains(part);
            let is_question = function.does(Role::Query) || has("Get") || has("Occupancy");
            let is_address = |shape: &Shape| matches!(shape, Shape::Address | Shape::Device(_));
            let takes_address = function.parameters.iter().any(|one| is_address(&one.shape));
            let gives_alias = function
                .roles
                .iter()
                .any(|role| matches!(role, Role::DeviceAlias(..)));
            Traits {
                // The replay's memory is not of the kind that the program asked about.
                is_needless: NEEDLESS
                    .iter()
                    .any(|start| function.name.starts_with(start))
                    || (is_question && takes_address && !gives_alias),
                is_question,
                obstacle: function.obstacle(),
            }
        };
        cuda_api::FUNCTIONS.iter().map(of).collect()
    });
    ALL[usize::from(function.id)]
}

pub fn is_question(function: &Function) -> bool {
    traits(function).is_question
}

pub fn is_wait(function: &Function) -> bool {
    let waits = |role: &Role| {
        matches!(
            role,
            Role::WaitForContext | Role::WaitForStream | Role::WaitForEvent(_)
        )
    };
    function.roles.iter().any(waits)
}

/// Whether its success shows that all earlier work of a stream has ended. An event may be an old one.
pub fn drains(function: &Function) -> bool {
    function.does(Role::WaitForContext) || function.does(Role::WaitForStream)
}

/// Whether a call makes the GPU compute or copy now.
pub fn is_work(event: &Event, call: &Call, state: &State) -> bool {
    event.concerns.works() && !state.is_captured(event, call)
}

fn is_of_a_library(function: &str) -> bool {
    (cuda_api::library::FAMILIES.iter()).any(|family| function.starts_with(family.prefix))
}

pub fn of(event: &Event, call: Option<&Call>, state: &State) -> Treatment {
    let Some(call) = call else {
        return match event.function {
            Some(_) => Treatment::Refuse("its record is damaged"),
            // A library's driver calls are in the trace.
            None if event.name().contains('[') || is_of_a_library(&event.name()) => Treatment::Skip,
            None => Treatment::Refuse("this cutape does not know its arguments"),
        };
    };
    let (function, traits) = (call.function, traits(call.function));
    let is_paused = state.windows.is_paused;
    if traits.is_needless
        || event.is_not_yet_made()
        || (is_paused && (is_work(event, call, state) || is_wait(function) || event.failed()))
    {
        return Treatment::Skip;
    }
    // Whether memory runs out depends on the machine, and such a call does nothing.
    let is_chance = |status: Status| {
        status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) || Concerns::of(function).allocations
    };
    match (call.status, traits.obstacle) {
        (Some(Status::SUCCESS), Some(why)) => Treatment::Refuse(why),
        (Some(Status::SUCCESS), None) if traits.is_question => Treatment::Try,
        (Some(Status::SUCCESS), None) => Treatment::Make,
        // Other threads went on beside it, so the wait is made at the end.
        (None, None) if event.concerns.launches => Treatment::Try,
        (None, _) | (_, Some(_)) => Treatment::Skip,
        _ if event.is_injected() || event.failed_routinely() => Treatment::Skip,
        (Some(_), _) if function.does(Role::EndCapture) => Treatment::Try,
        (Some(status), _) if is_chance(status) && !event.shows_fault() => Treatment::Skip,
        // The recorder saves no data for a copy that is refused.
        (Some(_), _) if event.concerns.transfers && !event.shows_fault() => Treatment::Skip,
        _ => Treatment::Try,
    }
}
