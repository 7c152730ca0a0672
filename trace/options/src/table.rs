//! The table of recording options. To add an option, add a row.
//!
//! A row `x_y: Type` gives the flag `--x-y`, the variable `CUTAPE_X_Y` and the field
//! [`Settings`]`::x_y`. Its comment is the help, and its [`Value`] type parses and validates it.
//! These may follow the type, in this order:
//!
//! - `default "TEXT"`: the value if none is given. Every type but `bool` and `Option` needs one.
//! - `bare "TEXT"`: the flag may stand without a value, and then has this one.
//! - `aliases [...]`: other variables, which count if `CUTAPE_X_Y` is not set.
//! - `stored TYPE`: it goes into `meta.json`, where readers find it as `meta.options.x_y`.

use crate::row::options;
use crate::value::{
    Capability, Folder, KeepSize, LaunchChoice, Library, LibraryChoice, MarkChoice, Size, Value,
};
use regex::Regex;

options! {
    None => {
        /// Where the trace goes; made if missing [default: a fresh ./cutape-N]
        out: Option<Folder>, aliases ["ZLUDA_DUMP_DIR", "ZLUDA_LOG_DIR"];

        /// The real driver [default: the libcuda.so.1 that the program would load]
        driver: Option<Library>, aliases ["ZLUDA_CUDA_LIB"];

        /// Also put the recorder in LD_PRELOAD; before glibc 2.35, a program with its own way to the driver needs it
        preload: bool;

        /// Also write log.txt and each module's PTX and cubins while the program runs
        text: Option<bool>;

        /// Also record calls through the driver's private export tables
        private_calls: bool, stored bool;

        /// Tell the program that the device has this compute capability, such as 8.6
        compute_capability: Option<Capability>, aliases ["ZLUDA_OVERRIDE_COMPUTE_CAPABILITY"],
            stored Option<String>;
    }

    Some("Recording libraries") => {
        /// Also record calls into these of cublas, cublasLt, cudnn, cufft, cusparse, nvml and nccl
        ///
        /// Without a list, all of them. `cublas` takes in cublasLt.
        libraries: Option<LibraryChoice>, bare "all", stored Option<String>;

        /// With --libraries, also record the calls that a library makes into itself
        library_internals: bool;
    }

    Some("Recording less") => {
        /// Record as cheaply as possible: no marks, Python stacks, ranges, tensors or pure queries
        ///
        /// A query that fails is still recorded.
        lean: bool, stored bool;

        /// Keep only the newest calls, SIZE a process, such as 64M; very many live threads take more
        keep: Option<KeepSize>, stored Option<u64>;

        /// The most disk space that the whole run may take [default: a fifth of what is free]
        max_size: Option<KeepSize>;

        /// Record launches, copies and waits only between cuProfilerStart and cuProfilerStop
        ///
        /// In Python, `with cutape.record():` opens such a window too. Modules, allocations, graphs
        /// and failed calls are recorded all the time.
        from_profiler: bool, stored bool;

        /// Record only the functions that match
        functions: Option<Regex>, stored Option<String>;

        /// Do not record the functions that match
        skip_functions: Option<Regex>, stored Option<String>;

        /// Of the launches, record only those of kernels that match by symbol, full name or short name
        kernels: Option<Regex>, stored Option<String>;

        /// Do not record the launches of kernels that match
        skip_kernels: Option<Regex>, stored Option<String>;

        /// Do not save module images
        no_modules: bool, stored bool;

        /// Do not record Python stacks
        no_python: bool, stored bool;

        /// Do not become the tool that NVTX reports ranges to
        no_nvtx: bool;
    }

    Some("Looking at launches") => {
        /// Have the GPU mark its progress at every launch, or at none [default: where it is cheap, and every 8 launches]
        marks: Option<MarkChoice>, stored Option<String>;

        /// Wait after each launch, so that a GPU fault is pinned on the launch that caused it
        sync: bool, stored bool;

        /// Have the driver write a core dump at a GPU fault, for the source line; the program ends there
        ///
        /// The driver aborts the process, which never sees the error. `cutape why` reads the dump.
        core: bool;

        /// Save the buffers that these launches refer to, before and after; see `cutape buffer`
        ///
        /// N counts each matching kernel's launches from 1. Without it, every launch is saved.
        snapshot: Option<LaunchChoice>, stored Option<String>;

        /// Save the data of copies between host and device
        copy_data: bool;

        /// The most disk space that those two may take, for each process
        snapshot_budget: Size, default "1G";

        /// Hash each launch's tensors on the GPU and count their NaNs, for `cutape nan` and `cutape diff`
        ///
        /// With a regex, only the launches of kernels that match are scanned.
        checksums: Option<Regex>, bare ".", stored Option<String>;

        /// Write these launches as capsules, which `cutape replay` runs by themselves
        ///
        /// N counts each matching kernel's launches from 1. Without it, the first is captured.
        capture: Option<LaunchChoice>, stored Option<String>;

        /// The most memory that one capsule may hold
        capture_budget: Size, default "4G";

        /// Put all live memory in each capsule, for kernels whose pointers cannot be followed
        capture_all_memory: bool;

        /// Also save what the GPU gets from the host, so that `cutape replay` can repeat the whole run
        ///
        /// The trace then holds the program's data. With --from-profiler, each window starts with a
        /// copy of the GPU's live memory.
        replayable: bool, stored bool;

        /// The most disk space that this data may take, for each process
        replay_budget: Size, default "64G";

        /// Repeat each launch on this second driver, and note those whose results differ
        side_by_side: Option<Library>, aliases ["ZLUDA_SIDE_BY_SIDE_LIB"];

        /// Repeat only these launches on it
        side_by_side_kernels: Option<LaunchChoice>;
    }

    Some("Asking more of each call") => {
        /// Record who made the calls whose function matches, such as Launch, or `failed` for failures
        ///
        /// Both together are 'failed|Launch'. `cutape show` prints the native stacks, and `cutape
        /// summary` groups launches by the library that made them.
        backtrace: Option<Regex>, stored Option<String>;

        /// Measure how long each kernel and copy runs on the GPU, without waiting for it
        ///
        /// This uses CUPTI, unless it is missing or another tool has it. Events then time each launch.
        gpu_time: bool, stored bool;

        /// The CUPTI for that, if the program has loaded none [default: the one that it would load]
        cupti: Option<Library>;

        /// Time launches with events, and leave CUPTI alone
        no_cupti: bool;

        /// Make calls fail without reaching the driver or a library, as in cuMemAlloc:OUT_OF_MEMORY@3
        ///
        /// N counts each process's calls of the function from 1: @3, @3-5, or @3- for all from the
        /// third. Without it, every call fails. Repeat the flag, or use commas, for more rules.
        inject: Option<Rules>, stored Option<String>;
    }
}
