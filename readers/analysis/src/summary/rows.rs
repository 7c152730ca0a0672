//! What a summary holds.

use super::collectives::Collectives;
use super::failures::Course;
use super::function_row::FunctionRow;
use super::libraries::{LibraryRow, OperationRow};
use super::places::{LineRow, RangeRow};
use crate::ending::{Ending, Endings};
use crate::fault::Fault;
use crate::gpu_times::{GpuTotal, GpuTotals};
use crate::notable::Notable;
use crate::stacks::CallerRow;
use crate::suspects::Suspects;
use crate::traffic::Memory;
use serde::Serialize;
use trace_format::meta::{Device, Driver, Options};

/// One process. This is a line of `summary --json`.
#[derive(Debug, Serialize)]
pub struct Summary {
    /// The name of its folder.
    pub process: String,
    /// Its process id.
    pub pid: u32,
    /// Its host.
    pub host: String,
    /// Its rank in a job.
    pub rank: Option<u32>,
    /// The program and its arguments.
    pub command_line: Vec<String>,
    /// The real driver.
    pub driver: Driver,
    /// The GPUs.
    pub devices: Vec<Device>,
    /// How it was recorded.
    pub options: Options,
    /// Whether it is still running, on this host.
    pub running: bool,
    /// Whether it is of another host, and left no word of its end.
    pub end_unknown: bool,
    /// Whether calls were left out by a filter.
    pub filtered: bool,
    /// Its windows of recording, at the end.
    #[serde(skip_serializing_if = "trace_model::Windows::are_unused")]
    pub windows: trace_model::Windows,
    /// Whether the oldest calls were dropped.
    pub cut: bool,
    /// How many calls could not be recorded.
    pub lost: u64,
    /// The recorder's warnings.
    pub warnings: Vec<String>,
    /// How many threads made the calls.
    pub threads: usize,
    /// The calls in the trace.
    pub calls: u64,
    /// Those that returned an error.
    pub failed: u64,
    /// Kernel launches that the driver did not refuse, outside graphs or captured into one.
    pub launches: u64,
    /// Launches of graphs.
    pub graph_launches: u64,
    /// The kernels that those ran, as far as the trace shows. Conditional ones are not counted.
    pub graph_kernel_launches: u64,
    /// What it allocated and copied.
    pub memory: Memory,
    /// Its first GPU fault.
    pub fault: Option<Fault>,
    /// From the start of recording to the end of the last call.
    pub span_ns: u64,
    /// By function, most time first.
    pub functions: Vec<FunctionRow>,
    /// By function and status, most frequent first.
    pub errors: Vec<ErrorRow>,
    /// By kernel: most GPU time first, then most launches.
    pub kernels: Vec<KernelRow>,
    /// The GPU time of graphs and copies, if it was measured.
    #[serde(flatten)]
    pub gpu: GpuTotals,
    /// Launches by the library that made them, if they have stacks.
    pub callers: Vec<CallerRow>,
    /// By line of Python: most GPU time first, then most launches.
    pub lines: Vec<LineRow>,
    /// By NVTX range, in the same order.
    pub ranges: Vec<RangeRow>,
    /// The libraries' functions that were called, by library and name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<LibraryRow>,
    /// What they computed: most GPU time first, then most launches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operations: Vec<OperationRow>,
    /// In the order of loading.
    pub modules: Vec<ModuleRow>,
    /// The first failure that is not routine, or else the first of all.
    pub first_failure: Option<Notable>,
    /// The calls that had not returned.
    pub unfinished: Vec<Notable>,
    /// How the program of its run ended, if `cutape run` saw that.
    pub ending: Option<Ending>,
    /// What `--side-by-side` found, if it compared any launch.
    pub side_by_side: Option<SideBySide>,
    /// The launches that were still to be waited for at the end, unless there is a fault.
    #[serde(skip)]
    pub(crate) in_flight: Suspects,
    #[serde(skip)]
    pub(crate) course: Course,
    #[serde(skip)]
    pub(crate) collectives: Collectives,
    #[serde(skip)]
    pub(crate) core: Option<crate::core_fault::CoreFault>,
    #[serde(skip)]
    pub(crate) endings: Endings,
}

impl Summary {
    /// Whether some of the calls that the process has made are not in the trace.
    pub fn lacks_calls(&self) -> bool {
        self.filtered || self.cut || self.lost > 0
    }
}

/// The launches that were repeated on a second driver.
#[derive(Debug, Serialize)]
pub struct SideBySide {
    /// How many were compared.
    pub compared: u64,
    /// How many gave other results.
    pub differed: u64,
    /// The first of those that is in the trace.
    pub first: Option<Notable>,
}

impl std::fmt::Display for SideBySide {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "{} of {} launches gave other results on the second driver",
            self.differed, self.compared
        )
    }
}

/// The calls of one function that returned one error.
#[derive(Debug, Serialize)]
pub struct ErrorRow {
    /// The function.
    pub function: String,
    /// The error.
    pub status: String,
    /// How many there were.
    pub calls: u64,
    /// Whether programs that work get it too.
    pub routine: bool,
    /// Whether it comes from `--inject`.
    pub injected: bool,
}

/// The launches of one kernel.
#[derive(Debug, Serialize)]
pub struct KernelRow {
    /// Its id in the catalog.
    #[serde(skip)]
    pub id: u32,
    /// Its symbol.
    pub name: String,
    /// Its name in the source.
    pub demangled: String,
    /// Its module's number.
    pub module: Option<u32>,
    /// Registers a thread.
    pub registers: Option<u32>,
    /// How often it was launched.
    pub launches: u64,
    /// How often graphs ran it.
    pub graph_launches: u64,
    /// Its time on the GPU, if that was measured. Events do not time it inside graphs.
    pub gpu: Option<GpuTotal>,
}

impl KernelRow {
    /// Sorts kernels by most GPU time, then by most launches.
    pub fn order(&self) -> impl Ord + use<> {
        let launches = self.launches + self.graph_launches;
        std::cmp::Reverse((self.gpu.map(|gpu| gpu.total_ns), launches))
    }
}

/// One module.
#[derive(Debug, Serialize)]
pub struct ModuleRow {
    /// Its number.
    pub number: u32,
    /// The kind of its image.
    pub kind: String,
    /// The size of its image.
    pub bytes: u64,
    /// What loading it returned, if that is in the trace.
    pub status: Option<String>,
    /// Why its image is broken or missing.
    pub problem: Option<String>,
}

impl ModuleRow {
    /// Whether it is whole and was seen to load.
    pub fn is_sound(&self) -> bool {
        self.problem.is_none() && self.status.as_deref() == Some("CUDA_SUCCESS")
    }
}
