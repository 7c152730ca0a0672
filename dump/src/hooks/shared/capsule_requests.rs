//! Chooses the launches whose capsules the running program asks for.

use crate::hooks::shared::Shared;
use crate::hooks::shared::launches::{Chooser, EVERY_LAUNCH, Launch};
use crate::os::{NoWaitOnce, lock};
use crate::record::hook::Visit;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;
use trace_options::value::LaunchChoice;

pub struct CapsuleRequests {
    shared: &'static Shared,
    product: &'static str,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By regex. Choosers are never freed, so a request in a loop must find its own again.
    choosers: HashMap<String, &'static Chooser>,
    /// The newest comes last, and only it counts.
    requests: Vec<Request>,
}

struct Request {
    text: String,
    chooser: &'static Chooser,
    launches: RangeInclusive<u64>,
    /// By kernel: the number of its first launch since the request began.
    first_numbers: HashMap<String, u64>,
}

static OF_PROCESS: NoWaitOnce<CapsuleRequests> = NoWaitOnce::new();

impl CapsuleRequests {
    /// Prepares for requests, if the program may make any. Only at start-up.
    pub fn expect(shared: &'static Shared, product: &'static str) -> Option<&'static Self> {
        shared.tracker.settings.expects_requests.then_some(())?;
        // What a chooser needs must be followed from the start.
        shared.chooser(None, EVERY_LAUNCH, product);
        OF_PROCESS.forget();
        Some(OF_PROCESS.get_or_make(|| Self {
            shared,
            product,
            state: Mutex::default(),
        }))
    }

    /// Those of this process, if it expects any.
    pub fn of_process() -> Option<&'static Self> {
        OF_PROCESS.get()
    }

    /// Adds a request. `wake` runs before any other request can begin or end.
    pub fn begin(&self, mut choice: LaunchChoice, wake: impl FnOnce()) {
        let (text, launches) = (choice.text.clone(), choice.launches.take());
        let state = &mut *lock(&self.state);
        let chooser = state.choosers.entry(choice.kernels.as_str().to_owned());
        let chooser = *chooser.or_insert_with(|| {
            let choice = Some(&*Box::leak(Box::new(choice)));
            &*Box::leak(Box::new(self.shared.chooser(
                choice,
                EVERY_LAUNCH,
                self.product,
            )))
        });
        state.requests.push(Request {
            text,
            chooser,
            launches: launches.unwrap_or(EVERY_LAUNCH),
            first_numbers: HashMap::new(),
        });
        wake();
    }

    /// Ends the newest request for this choice. If no other is left, `rest` runs as `wake` did.
    pub fn end(&self, text: &str, rest: impl FnOnce()) {
        let requests = &mut lock(&self.state).requests;
        if let Some(index) = requests.iter().rposition(|request| request.text == text) {
            requests.remove(index);
        }
        requests.is_empty().then(rest);
    }

    /// The chooser of the request that counts.
    pub fn chooser(&self) -> Option<&'static Chooser> {
        Some(lock(&self.state).requests.last()?.chooser)
    }

    /// Whether the request's `@N-M` takes a launch that its chooser wants. Asking again is harmless.
    fn is_due(&self, launch: &Launch) -> bool {
        let mut state = lock(&self.state);
        state.requests.last_mut().is_some_and(|request| {
            let first = request
                .first_numbers
                .entry(launch.kernel.entry.name.clone());
            let number = (launch.number + 1).saturating_sub(*first.or_insert(launch.number));
            request.launches.contains(&number)
        })
    }

    /// Whether a kernel of a graph is asked for, and `chooses` agrees.
    pub fn take(&self, launch: &Launch, chooses: impl FnOnce(&Chooser) -> bool) -> bool {
        (self.chooser()).is_some_and(|one| one.wants(launch) && self.is_due(launch) && chooses(one))
    }

    /// Like [`Chooser::before`].
    pub fn before(&self, visit: &mut Visit) -> Option<Launch> {
        (self.chooser()?.before(visit)).filter(|launch| self.is_due(launch))
    }
}
