//! A call together with the process that made it.

use crate::status::{is_fault, is_routine};
use crate::{Concerns, PythonStack, Site};
use cuda_api::{Call, FUNCTIONS, Function, Status, library};
use std::borrow::Cow;
use trace_format::read::{Process, RawCall, What};
use trace_format::record;

/// Tells a call from all others of one reading: its process's index, its thread, and its number.
pub type CallKey = (usize, u32, u64);

/// How a failed call to another library is stored when it is read from a text log: as a name alone.
pub fn name_with_failure(function: &str, status: &str) -> String {
    format!("{function} [{status}]")
}

/// One call of a trace. Its function and status are known at once; its arguments on request.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// The call as it was read.
    pub raw: &'a RawCall<'a>,
    /// The process that made it.
    pub process: &'a Process,
    /// The driver's function, unless only its name was recorded or it is from a later release.
    pub function: Option<&'static Function>,
    /// What that returned, if it was seen.
    pub status: Option<Status>,
    /// The function, if it is a library's.
    pub library: Option<&'static library::Function>,
    /// What its function matters for.
    pub concerns: &'static Concerns,
}

#[inline(always)]
fn returned(raw: &RawCall) -> Option<Status> {
    match raw.what {
        What::Known { outcome, .. } => Some(Status(record::read_return(outcome?)?.0)),
        What::NameOnly { .. } => None,
    }
}

impl<'a> Event<'a> {
    /// Looks at a call that was read from `processes`.
    #[inline(always)]
    pub fn new(processes: &'a [Process], raw: &'a RawCall<'a>) -> Self {
        let id = match raw.what {
            What::Known { call, .. } => record::function_id(call),
            What::NameOnly { .. } => None,
        };
        let function = id.and_then(|id| FUNCTIONS.get(usize::from(id)));
        let library = id
            .filter(|_| function.is_none())
            .and_then(cuda_libraries::function);
        Self {
            raw,
            process: &processes[raw.process],
            function,
            status: returned(raw).filter(|_| library.is_none()),
            library,
            concerns: function.map_or(Concerns::NONE, Concerns::of),
        }
    }

    /// Gives `work` a copy. If only copies reach rare paths, the [`RawCall`] can stay in registers,
    /// and the compiler can use what it knows of its fields.
    #[inline(always)]
    pub fn aside<R>(&self, work: impl FnOnce(&Event) -> R) -> R {
        work(&Event {
            raw: &{ *self.raw },
            ..*self
        })
    }

    /// The function's name. A name that the program gave is not escaped.
    #[inline]
    pub fn name(&self) -> Cow<'a, str> {
        match (
            self.function.or(self.library.map(|one| &one.signature)),
            self.raw.what,
        ) {
            (Some(function), _) => Cow::Borrowed(function.name),
            (None, What::NameOnly { name }) => match self.name_and_failure() {
                Some((function, _)) => function.into(),
                None => String::from_utf8_lossy(name),
            },
            (None, What::Known { call, .. }) => {
                format!("function#{}", record::function_id(call).unwrap_or(0)).into()
            }
        }
    }

    /// Undoes [`name_with_failure`].
    #[cold]
    fn name_and_failure(&self) -> Option<(&'a str, &'a str)> {
        match self.raw.what {
            What::NameOnly { name } if self.process.meta.from_log => str::from_utf8(name)
                .ok()?
                .strip_suffix(']')?
                .split_once(" ["),
            _ => None,
        }
    }

    /// The error of a library's call, or of one that a text log shows and that is known only by name.
    /// Not escaped.
    #[inline]
    pub fn named_failure(&self) -> Option<Cow<'a, str>> {
        let Some(function) = self.library else {
            return Some(
                self.is_name_only()
                    .then(|| self.name_and_failure())??
                    .1
                    .into(),
            );
        };
        let fails = |status: &Status| function.is_failure(*status);
        let status = returned(self.raw).filter(fails);
        let status = status.or_else(|| self.reported(function).filter(fails));
        status.map(|status| function.status_name(status))
    }

    /// The status of work in the background, if the call gave one.
    fn reported(&self, function: &library::Function) -> Option<Status> {
        function.roles.iter().find_map(|role| match *role {
            library::Role::Report(output) => {
                Some(Status(self.library_call()?.value(output)?.number()? as u32))
            }
            _ => None,
        })
    }

    /// The error that it gave in any way, or else what it returned. Not escaped.
    pub fn status_name(&self) -> Option<Cow<'a, str>> {
        self.named_failure().or_else(|| self.returned_name())
    }

    /// What it returned, whichever library it is of. Not escaped.
    pub fn returned_name(&self) -> Option<Cow<'a, str>> {
        let own = self.status.map(|status| status.to_string().into());
        own.or_else(|| Some(self.library?.status_name(returned(self.raw)?)))
            .or_else(|| self.named_failure())
    }

    /// Decodes the arguments, if the function is a library's and the record is whole.
    pub fn library_call(&self) -> Option<Call<'a>> {
        match self.raw.what {
            What::Known { call, outcome } => Call::of(&self.library?.signature, call, outcome),
            What::NameOnly { .. } => None,
        }
    }

    /// Decodes the arguments, if the function is the driver's and the record is whole.
    #[inline(always)]
    pub fn call(&self) -> Option<Call<'a>> {
        match self.raw.what {
            What::Known { call, outcome } => Call::decode(call, outcome),
            What::NameOnly { .. } => None,
        }
    }

    /// When it returned. If that is unknown, when it began.
    #[inline(always)]
    pub fn end_ns(&self) -> u64 {
        self.raw
            .at_ns
            .saturating_add(self.raw.duration_ns.unwrap_or(0))
    }

    /// Its stable name, as in `show --json`.
    pub fn id(&self) -> String {
        format!(
            "{}.{}.{}",
            self.process.name, self.raw.thread, self.raw.number
        )
    }

    /// Where in a Python program it was made, if that was recorded.
    pub fn python(&self) -> Option<PythonStack> {
        PythonStack::of(self.process, self.raw.python)
    }

    /// Its key.
    #[inline(always)]
    pub fn key(&self) -> CallKey {
        (self.raw.process, self.raw.thread, self.raw.number)
    }

    /// It as an entry in the history of an allocation or a handle.
    pub fn site(&self, call: &Call) -> Site {
        Site {
            function: call.function.id,
            tid: self.raw.tid,
            at: self.raw.at_ns,
        }
    }

    /// Whether it was forwarded without seeing its arguments or its return.
    pub fn is_name_only(&self) -> bool {
        matches!(self.raw.what, What::NameOnly { .. })
    }

    /// Whether it returned an error.
    #[inline(always)]
    pub fn failed(&self) -> bool {
        match self.status {
            Some(status) => status != Status::SUCCESS,
            None => self.aside(|event| event.named_failure().is_some()),
        }
    }

    /// Whether its error comes from `--inject`, and not from the driver.
    pub fn is_injected(&self) -> bool {
        (self.raw.remarks.iter()).any(|remark| *remark == cuda_api::injection::REMARK)
    }

    /// Whether the trace ends in the recorder's own work for it, before the driver was called.
    #[inline]
    pub fn is_not_yet_made(&self) -> bool {
        self.is_unfinished() && self.remarks_after(record::NOT_YET_MADE).next().is_some()
    }

    /// Whether it is a launch that the driver got, and did not refuse.
    #[inline(always)]
    pub fn launches(&self) -> bool {
        self.concerns.launches
            && !self.failed()
            && (self.status.is_some() || !self.aside(|event| event.is_not_yet_made()))
    }

    /// Whether the driver returned an error that programs that work get too.
    pub fn failed_routinely(&self) -> bool {
        if self.named_failure().is_some() {
            // The runtime tries the private tables' functions, and expects some to fail.
            let is_probe = self
                .library
                .is_some_and(|one| one.does(library::Role::Probe));
            return (is_probe && !self.is_injected()) || self.name().contains(['{', '[']);
        }
        let failure = self.function.zip(self.status);
        failure.is_some_and(|(function, status)| is_routine(function, status))
            && !self.is_injected()
    }

    /// Whether the driver returned an error that comes from code that ran on the GPU.
    pub fn shows_fault(&self) -> bool {
        self.status.is_some_and(is_fault) && !self.is_injected()
    }

    /// Whether it returned an error that programs that work do not get.
    #[inline]
    pub fn failed_really(&self) -> bool {
        let is_understood =
            self.function.is_some() || self.library.is_some() || self.is_name_only();
        self.failed() && is_understood && !self.failed_routinely()
    }

    /// The error that `--sync` pinned on this launch.
    pub fn pinned_error(&self) -> Option<&'a str> {
        let mut words = self.remarks_after("--sync: ").flat_map(|remark| {
            remark.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
        });
        words.find(|word| word.starts_with("CUDA_ERROR_"))
    }

    /// The place among its graph's kernels of the one that `--sync` pinned the error on.
    pub fn pinned_node(&self) -> Option<u64> {
        let mut remarks = self.remarks_after("--sync: waiting for kernel ");
        remarks.next()?.split(' ').next()?.parse().ok()
    }

    /// Whether the second driver of `--side-by-side` gave other results for this launch.
    pub fn differs_side_by_side(&self) -> bool {
        self.remarks_after("side by side: ")
            .any(|remark| remark.starts_with("differs") || remark.contains(", first at offset "))
    }

    /// The rest of each remark that starts with `prefix`. The trace holds these facts in no other form.
    fn remarks_after(&self, prefix: &'static str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.raw
            .remarks
            .iter()
            .filter_map(move |remark| remark.strip_prefix(prefix))
    }

    /// Whether it had not returned when the trace ended.
    #[inline]
    pub fn is_unfinished(&self) -> bool {
        self.status.is_none() && !self.is_name_only() && returned(self.raw).is_none()
    }
}
