"""--gpu-time agrees with torch.profiler, --backtrace names callers, --inject reaches programs."""

import json
import re

from case import case_named, require, same
from machine import PROGRAMS
from toolchain import AXPY_OUTPUT, axpy, blas_caller, nvcc, python_program
from traces import kernel_name, record, untraced_output

# timed_kernels.py repeats each kind of launch this often, and ends with launches of its own.
REPEATS, UNPROFILED = 8, 20


def expect_all_timed(calls):
    bare = [call for call in calls if not call.get("gpu")]
    require(calls and not bare, f"{len(bare)} of {len(calls)} have no GPU time: {bare[:1]}")


@case_named("gpu-time-profiler")
def same_durations_as_profiler(case):
    listed = case.folder / "durations.json"
    command = [*python_program(case, "timed_kernels", "torch"), listed]
    trace, process = record(case, command, "--gpu-time")
    with case.step("not serialised"):
        share = float(process.stdout)
        require(share < 0.25, f"launching took {share:.0%} of the time that the kernels ran")
    expect_all_timed(trace.launches)
    profiled = json.loads(listed.read_text())
    ours = trace.launches[:-UNPROFILED][-len(profiled) :]
    same(
        "where the spinning kernels are",
        ["spin_kernel" in kernel_name(call) for call in ours],
        ["spin_kernel" in name for _, name, _ in profiled],
    )
    pairs = [(c["gpu"]["duration_ns"] / 1000, p[2]) for c, p in zip(ours, profiled, strict=True)]
    case.log.append(
        f"microseconds, ours and the profiler's: {[(a, round(b, 1)) for a, b in pairs]}"
    )
    errors = [mine / theirs - 1 for mine, theirs in pairs if theirs > 100]
    require(len(errors) >= 5 * REPEATS, f"only {len(errors)} kernels took over 100 microseconds")
    within = sum(abs(error) <= 0.1 for error in errors)
    case.notes.append(
        f"{within} of {len(errors)} within 10%, from {min(errors):+.1%} to {max(errors):+.1%}"
    )
    same("kernels that are more than 10% off", len(errors) - within, 0)


@case_named("gpu-time-blocking", {})
@case_named("gpu-time-launch-blocking", {"CUDA_LAUNCH_BLOCKING": "1"})
def launches_that_wait_go_through(case, environment):
    program = nvcc(case, "blocking_launches", PROGRAMS / "blocking_launches.cu")
    trace, process = record(case, [program], "--gpu-time", environment=environment)
    same("output", process.stdout, untraced_output(case, [program]))
    same("parts that succeeded", process.stdout.count(": cudaSuccess"), 7)
    expect_all_timed(trace.launches)


@case_named("gpu-time-graph")
def capture_is_undisturbed(case):
    command = python_program(case, "torch_graph", "torch")
    trace, process = record(case, command, "--gpu-time", "--backtrace", "failed|Launch")
    same("output", process.stdout, untraced_output(case, command))
    calls = trace.launches_and_graphs
    expect_all_timed([call for call in calls if call["function"].startswith("cuGraphLaunch")])
    timed = sum("gpu" in call for call in trace.launches)
    case.notes.append(f"{timed} of {len(trace.launches)} launches timed")
    require(0 < timed < len(trace.launches), "captured launches must have no time, and others one")
    callers = {row["library"]: row["launches"] for row in trace.summary()[0]["callers"]}
    case.notes.append(str(callers))
    require("libtorch_cuda.so" in callers, "PyTorch's library is not among the callers")
    trace.read("timeline", "--out", trace.folder / "timeline.pftrace")
    trace.read("report", "--out", trace.folder / "report.html")


@case_named("gpu-time-runtime")
def times_of_a_short_program(case):
    trace, process = record(case, [axpy(case)], "--gpu-time")
    same("output", process.stdout, AXPY_OUTPUT)
    expect_all_timed(trace.launches)
    durations = [call["gpu"]["duration_ns"] for call in trace.launches]
    case.notes.append(f"{durations} ns")
    for call in trace.launches:
        require(call["gpu"]["start_ns"] + 5000 >= call["start_ns"], f"ran before launch: {call}")


@case_named("backtrace-cublas")
def names_the_library_and_the_line(case):
    source = PROGRAMS / "blas_caller.cu"
    trace, process = record(case, blas_caller(case), "--backtrace", "Launch")
    same("output", process.stdout, "0 256\n")
    lines = dict(enumerate(source.read_text().splitlines(), 1))

    def line_in_main(call):
        frames = [frame for frame in call["stack"] if frame["function"] == "main"]
        require(frames, f"main is not in {call['stack']}")
        return lines.get(frames[0]["line"], f"no line in {frames[0]}")

    own, library = trace.launches[0], trace.launches[-1]
    with case.step("own launch"):
        require(line_in_main(own).endswith("// own launch"), line_in_main(own))
    with case.step("cuBLAS"):
        names = [frame["function"] for frame in library["stack"] if frame["function"]]
        case.notes.append(" < ".join(name[:30] for name in names[:6]))
        require(any(re.match("cublas", name) for name in names), f"not in {library['stack']}")
        require(line_in_main(library).endswith("// library launch"), line_in_main(library))
    callers = [row["library"] for row in trace.summary()[0]["callers"]]
    require("blas_caller" in callers and "libcublas" in str(callers), f"callers: {callers}")


@case_named("inject-runtime")
def runtime_reports_the_error(case):
    rule = "cuLaunchKernel:CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES@3"
    trace, process = record(case, [axpy(case)], "--inject", rule, status=1)
    # Four of the five launches reach the GPU.
    same("output", process.stdout, "sum 4999000, cudaErrorLaunchOutOfResources\n")
    marked = ["injected" in str(call.get("remarks")) for call in trace.launches]
    same("marked launches", marked, [False, False, True, False, False])


@case_named("inject-pytorch")
def pytorch_raises_out_of_memory(case):
    command = python_program(case, "torch_out_of_memory", "torch")
    # PyTorch tries again before it gives up, so one failure would not do.
    flags = ["--inject", "cuMemAlloc_v2:CUDA_ERROR_OUT_OF_MEMORY@3-", "--backtrace", "failed"]
    trace, process = record(case, command, *flags)
    calls = trace.calls("cuMemAlloc_v2")
    case.log.append(str([(call["args"], call["status"]) for call in calls]))
    same("output", process.stdout, "out of memory at 3\nout of memory at 4\n2 allocated\n")
    failed = [call for call in calls if call["status"] != "CUDA_SUCCESS"]
    require("libc10_cuda" in str(failed[0]["stack"]), f"no allocator in {failed[0]['stack']}")
