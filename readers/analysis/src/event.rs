//! A call together with the process that made it.

use cuda_api::{Call, FUNCTIONS, Function, Role, Status, id};
use cuda_types::CUresult;
use std::borrow::Cow;
use trace_format::read::{Calls, Process, RawCall, What, start_ns};
use trace_format::record;
use trace_model::Site;

/// One call of a trace. Its function and status are known at once; its arguments on request.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// The call as it was read.
    pub raw: RawCall<'a>,
    /// The process that made it.
    pub process: &'a Process,
    /// The function, unless it was forwarded blind or is from a later release.
    pub function: Option<&'static Function>,
    /// What it returned, if that was seen.
    pub status: Option<Status>,
}

impl<'a> Event<'a> {
    /// Looks at a call that was read from `processes`.
    #[inline(always)]
    pub fn new(processes: &'a [Process], raw: RawCall<'a>) -> Self {
        let (function, status) = match raw.what {
            What::Known { call, outcome } => (
                record::function_id(call).and_then(|id| FUNCTIONS.get(usize::from(id))),
                outcome
                    .and_then(record::read_return)
                    .map(|(status, _)| Status(status)),
            ),
            What::Blind { .. } => (None, None),
        };
        Self {
            raw,
            process: &processes[raw.process],
            function,
            status,
        }
    }

    /// The function's name. A name that the program gave is not escaped.
    #[inline]
    pub fn name(&self) -> Cow<'a, str> {
        match (self.function, self.raw.what) {
            (Some(function), _) => Cow::Borrowed(function.name),
            (None, What::Blind { name }) => String::from_utf8_lossy(name),
            (None, What::Known { call, .. }) => {
                format!("function#{}", record::function_id(call).unwrap_or(0)).into()
            }
        }
    }

    /// Decodes the arguments, if the function is known and the record is whole.
    #[inline]
    pub fn call(&self) -> Option<Call<'a>> {
        match self.raw.what {
            What::Known { call, outcome } => Call::decode(call, outcome),
            What::Blind { .. } => None,
        }
    }

    /// When it returned. If that is unknown, when it began.
    #[inline]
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

    pub(crate) fn site(&self, call: &Call) -> Site {
        Site {
            function: call.function.id,
            tid: self.raw.tid,
            at: self.raw.at_ns,
        }
    }

    /// Whether it was forwarded without seeing its arguments or its return.
    pub fn is_blind(&self) -> bool {
        matches!(self.raw.what, What::Blind { .. })
    }

    /// Whether it returned an error.
    #[inline]
    pub fn failed(&self) -> bool {
        self.status.is_some_and(|status| status != Status::SUCCESS)
    }

    /// Whether its error comes from `--inject`, and not from the driver.
    pub fn is_injected(&self) -> bool {
        (self.raw.remarks.iter()).any(|remark| *remark == cuda_api::injection::REMARK)
    }

    /// Whether the driver returned an error that programs that work get too.
    pub fn failed_routinely(&self) -> bool {
        let failure = self.function.zip(self.status);
        failure.is_some_and(|(function, status)| is_routine(function, status))
            && !self.is_injected()
    }

    /// Whether the driver returned an error that comes from code that ran on the GPU.
    pub fn shows_fault(&self) -> bool {
        self.status.is_some_and(crate::fault::is_fault) && !self.is_injected()
    }

    /// Whether it had not returned when the trace ended.
    #[inline]
    pub fn is_unfinished(&self) -> bool {
        self.status.is_none() && !self.is_blind()
    }
}

/// Hands over all calls in time order. `progress` is told now and then what share is done.
#[inline]
pub fn read_all(processes: &[Process], progress: impl FnMut(f64), mut take: impl FnMut(&Event)) {
    read_into(
        processes,
        progress,
        &mut take,
        |take, event| take(event),
        |_, _, _| false,
    );
}

/// Like [`read_all`]. Repeated queries that succeed may first be offered to `count`, by process and
/// function id, a little before their time. One that it accepts is not handed to `take`.
#[inline]
pub fn read_into<R>(
    processes: &[Process],
    mut progress: impl FnMut(f64),
    reader: &mut R,
    take: impl Fn(&mut R, &Event),
    count: impl Fn(&mut R, usize, u16) -> bool,
) {
    const PROGRESS_CALLS: u64 = 1 << 20;
    let first = start_ns(processes);
    let ends = processes
        .iter()
        .map(|process| process.header.latest.wall_ns);
    let span = ends.max().unwrap_or(0).saturating_sub(first).max(1);
    let mut calls = Calls::new(processes);
    let mut taken = 0u64;
    while let Some(raw) = calls.next_call() {
        take(reader, &Event::new(processes, raw));
        taken += 1;
        if taken.is_multiple_of(PROGRESS_CALLS) {
            progress(raw.at_ns.saturating_sub(first) as f64 / span as f64);
        }
        calls.take_repeats(|process, function| count(reader, process, function));
    }
}

/// Whether programs that work get this error all the time: from polling, probing or exiting.
pub fn is_routine(function: &Function, status: Status) -> bool {
    let is_probe = |role: &Role| {
        matches!(
            role,
            Role::LookUp(..) | Role::ExportTable(..) | Role::DeviceAttribute(..)
        )
    };
    match CUresult(status.0) {
        CUresult::CUDA_ERROR_NOT_READY
        | CUresult::CUDA_ERROR_DEINITIALIZED
        | CUresult::CUDA_ERROR_NOT_FOUND => true,
        CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => true,
        // PyTorch and NCCL try fabric handles this way, and then do without.
        CUresult::CUDA_ERROR_NOT_PERMITTED | CUresult::CUDA_ERROR_NOT_SUPPORTED
            if function.id == id::cuMemCreate =>
        {
            true
        }
        CUresult::CUDA_ERROR_INVALID_CONTEXT | CUresult::CUDA_ERROR_NOT_INITIALIZED => {
            function.does(Role::Query)
        }
        CUresult::CUDA_ERROR_INVALID_VALUE | CUresult::CUDA_ERROR_NOT_SUPPORTED => {
            function.roles.iter().any(is_probe)
                || [
                    id::cuPointerGetAttribute,
                    id::cuFuncGetParamInfo,
                    id::cuKernelGetParamInfo,
                ]
                .contains(&function.id)
        }
        _ => false,
    }
}
