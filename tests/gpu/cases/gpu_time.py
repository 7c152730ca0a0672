"""--gpu-time agrees with torch.profiler, and leaves CUPTI to a program that wants it."""

import ctypes
import json
import re
from collections import Counter

from case import case_named, require, same
from machine import PROGRAMS
from toolchain import AXPY_OUTPUT, axpy, nvcc, python_program, with_kernels
from traces import Trace, kernel_name, record, untraced_output

# timed_kernels.py repeats each kind of launch this often, and ends with launches of its own.
REPEATS, UNPROFILED = 8, 20
# After this long, a launch call's stream is no longer held.
HOLD_NS = 1_000_000


def expect_all_timed(calls, by_events=False):
    """Events can give no time to a kernel whose launch call outlasted its hold."""
    bare = [call for call in calls if not call.get("gpu")]
    bare = [call for call in bare if not (by_events and call["duration_ns"] >= HOLD_NS)]
    require(calls and not bare, f"{len(bare)} of {len(calls)} have no GPU time: {bare[:1]}")


@case_named("gpu-time-profiler")
def same_durations_as_profiler(case):
    """The program takes CUPTI half way, and events take over."""
    listed = case.folder / "durations.json"
    command = [*python_program(case, "timed_kernels", "torch"), listed]
    trace, process = record(case, command, "--gpu-time")
    with case.step("not serialised"):
        share = float(process.stdout)
        require(share < 0.25, f"launching took {share:.0%} of the time that the kernels ran")
    expect_all_timed(trace.launches, by_events=True)
    by_events = trace.summary()[0]["timed_by_events"]
    require(0 < by_events < len(trace.launches), f"events timed {by_events} launches")
    profiled = json.loads(listed.read_text())
    ours = trace.launches[:-UNPROFILED][-len(profiled) :]
    same(
        "where the spinning kernels are",
        ["spin_kernel" in kernel_name(call) for call in ours],
        ["spin_kernel" in name for _, name, _ in profiled],
    )
    times = [call.get("gpu", {}).get("duration_ns", 0) / 1000 for call in ours]
    pairs = [(mine, theirs[2]) for mine, theirs in zip(times, profiled, strict=True)]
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


@case_named("gpu-time-blocking", {"CUTAPE_NO_CUPTI": "1"})
@case_named("gpu-time-launch-blocking", {"CUTAPE_NO_CUPTI": "1", "CUDA_LAUNCH_BLOCKING": "1"})
@case_named("gpu-time-blocking-cupti", {})
def launches_that_wait_go_through(case, environment):
    program = nvcc(case, "blocking_launches", PROGRAMS / "blocking_launches.cu")
    trace, process = record(case, [program], "--gpu-time", environment=environment)
    same("output", process.stdout, untraced_output(case, [program]))
    same("parts that succeeded", process.stdout.count(": cudaSuccess"), 7)
    expect_all_timed(trace.launches, by_events="CUTAPE_NO_CUPTI" in environment)


@case_named("gpu-time-graph")
@case_named("gpu-time-graph-events", "--no-cupti")
def capture_is_undisturbed(case, *flags):
    command = python_program(case, "torch_graph", "torch")
    trace, process = record(case, command, "--gpu-time", "--backtrace", "failed|Launch", *flags)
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
@case_named("gpu-time-runtime-events", "--no-cupti")
def times_of_a_short_program(case, *flags):
    trace, process = record(case, [axpy(case)], "--gpu-time", *flags)
    same("output", process.stdout, AXPY_OUTPUT)
    expect_all_timed(trace.launches, by_events=bool(flags))
    timed = [call for call in trace.launches if "gpu" in call]
    require(len(timed) >= 4, f"only {len(timed)} of 5 launches have a time")
    same("timed by events", trace.summary()[0]["timed_by_events"], len(timed) * len(flags))
    case.notes.append(f"{[call['gpu']['duration_ns'] for call in timed]} ns")
    for call in timed:
        require(call["gpu"]["start_ns"] + 5000 >= call["start_ns"], f"ran before launch: {call}")


def demangled(symbol):
    """As torch.profiler has it."""
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_char_p
    return (function(symbol.encode(), None, None, None) or symbol.encode()).decode()


def kernel_totals(summary):
    runs, totals = Counter(), Counter()
    for kernel in summary["kernels"]:
        if kernel["gpu"]:
            runs[demangled(kernel["name"])] += kernel["gpu"]["launches"]
            totals[demangled(kernel["name"])] += kernel["gpu"]["total_ns"]
    return runs, totals


def expect_same_runs(runs, profiled):
    theirs = Counter(profiled["runs"])
    pairs = [(runs[name], theirs[name], name[:80]) for name in runs | theirs]
    same("kernels whose runs differ", [pair for pair in pairs if pair[0] != pair[1]], [])


def find_misses(case, what, found, profiled, names):
    """Those of these kernels whose totals are over 5% off the profiler's."""
    theirs, runs = profiled["totals"], profiled["runs"]
    shares = sorted(found[name] / theirs[name] - 1 for name in names)
    misses = {name for name in names if abs(found[name] / theirs[name] - 1) > 0.05}
    within = len(names) - len(misses)
    whole = sum(found[name] for name in names) / sum(theirs[name] for name in names)
    spread = f"{shares[0]:+.1%} to {shares[-1]:+.1%}"
    case.notes.append(f"{what}: {within} of {len(names)} within 5%, {spread}, sum {whole:.3f}")
    case.log.append(str([(theirs[n] // runs[n], found[n] // runs[n]) for n in names]))
    return misses


@case_named("gpu-time-totals")
def totals_equal_the_profilers(case):
    """The profiler's own totals can move by over 5%, so a miss must show in both comparisons."""
    command = python_program(case, "timed_steps", "transformers")
    traces = Trace(case, "twice"), Trace(case, "cupti"), Trace(case, "events")
    processes = [case.start(*command, "profile") for _ in range(2)]
    processes += [
        traces[0].start([*command, "twice"], "--gpu-time", "--from-profiler"),
        traces[1].start(command, "--gpu-time"),
        traces[2].start(command, "--gpu-time", "--no-cupti"),
    ]
    first, second, own = map(json.loads, [process.wait().stdout for process in processes][:3])
    in_window, ours, by_events = (trace.summary()[0] for trace in traces)
    theirs = first["totals"]
    frequent = [name for name in theirs if first["runs"][name] >= 20 and name in own["runs"]]

    find_misses(case, "control", second["totals"], first, frequent)
    with case.step("CUPTI"):
        misses = []
        for what, summary, profiled in (("one process", in_window, own), ("two", ours, first)):
            runs, totals = kernel_totals(summary)
            misses.append(find_misses(case, what, totals, profiled, frequent))
            expect_same_runs(runs, profiled)
            same("copies", summary["copies_gpu"]["launches"], profiled["copies"])
            same("timed by events", summary["timed_by_events"], 0)
        same("kernels that are over 5% off in both", misses[0] & misses[1], set())
    with case.step("events"):
        runs, totals = kernel_totals(by_events)
        # A kernel's first launch may have no time.
        eager = [name for name in frequent if first["runs"][name] - runs[name] in (0, 1)]
        find_misses(case, "events", totals, first, eager)
        ranks = [sorted(eager, key=found.get, reverse=True)[:5] for found in (totals, theirs)]
        order = sorted(eager, key=totals.get, reverse=True)
        case.notes.append(f"their first five: {[order.index(name) + 1 for name in ranks[1]]}")
        for found, right in zip(*ranks, strict=True):
            require(abs(theirs[found] / theirs[right] - 1) < 0.1, f"{found} ranks as {right}")


@case_named("gpu-time-second-cupti")
def program_brings_another_copy(case):
    trace, process = record(case, python_program(case, "other_cupti", "triton"), "--gpu-time")
    same("output", process.stdout, "499500\n499500\n")
    require("reduce" in (case.folder / "profile.hatchet").read_text(), "the profile has no kernel")
    expect_all_timed(trace.launches, by_events=True)
    timed = sum("gpu" in call for call in trace.launches)
    same("timed by events", trace.summary()[0]["timed_by_events"], max(timed, 1))


@case_named("gpu-time-jax", "jax_gradient", "jax")
@case_named("gpu-time-cupy", "cupy_arrays", "cupy")
@case_named("gpu-time-triton", "triton_softmax", "triton")
@case_named("gpu-time-numba", "numba_histogram", "numba")
def cupti_is_found(case, program, package):
    command = python_program(case, program, package)
    trace, process = record(case, command, "--gpu-time")
    same("output", process.stdout, untraced_output(case, command))
    summary = trace.summary()[0]
    timed = sum(row["gpu"]["launches"] for row in summary["kernels"] if row["gpu"])
    ran = sum("gpu" in call for call in trace.launches) + summary["graph_kernel_launches"]
    same("kernels timed, and by events", (timed, summary["timed_by_events"]), (ran, 0))
    require(timed and summary["copies_gpu"], f"{timed} kernels, {summary['copies_gpu']}")


@case_named("gpu-time-fault")
def fault_ends_as_without(case):
    command = with_kernels(case, "planted_bugs", "overrun")
    runs = [record(case, command, *f, status=None, name=f"t{len(f)}") for f in ([], ["--gpu-time"])]
    same("the ending", *((one.child.returncode, one.stdout) for _, one in runs))
    timed = sum("gpu" in call for call in runs[1][0].launches)
    case.notes.append(f"{timed} of {len(runs[1][0].launches)} launches timed")
    require(timed, "no launch before the fault has a time")


@case_named("gpu-time-sanitizer")
def under_another_tool(case):
    trace, tool = Trace(case), case.tool("compute-sanitizer")
    command = trace.run_command([tool, axpy(case)])
    with case.machine.lock("compute-sanitizer"):
        output = case.execute(*command, environment={"CUTAPE_GPU_TIME": "1"}).stdout
    require(AXPY_OUTPUT in output and re.search(r"SUMMARY: 0 errors", output), output)
