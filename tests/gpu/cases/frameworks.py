"""Python frameworks print the same traced and untraced, and their launches are all there."""

import collections
import ctypes
import json
import re

from case import case_named, require, same
from toolchain import python_program
from traces import LAUNCH, compare_modes, kernel_name, record, untraced_output

# The driver carries out a graph's copy and fill nodes with kernels of its own, and so does the
# recorder its marks.
DRIVER_KERNEL = re.compile(r"mem(cpy|set)\d+(_post)?|cutape_graph_mark")


@case_named("pytorch", "torch_training", ["torch"], None)
@case_named("pytorch-graph", "torch_graph", ["torch"], None)
@case_named("triton", "triton_softmax", ["torch", "triton"], "row_softmax")
@case_named("jax", "jax_gradient", ["jax"], None)
@case_named("cupy", "cupy_arrays", ["cupy"], "add_index")
@case_named("numba", "numba_histogram", ["numba"], "count_values")
def framework(case, program, packages, own_kernel):
    trace = compare_modes(case, python_program(case, program, *packages))
    names = {kernel_name(call) or "" for call in trace.launches}
    case.notes.append(f"{len(trace.launches)} launches of {len(names)} kernels")
    if own_kernel:
        require(any(own_kernel in name for name in names), f"no launch of {own_kernel}")


def demangle(name):
    """Demangles as the profiler does, with the C++ library."""
    if not name or not name.startswith("_Z"):
        return name
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_char_p
    text = function(name.encode(), None, None, ctypes.byref(ctypes.c_int()))
    return text.decode() if text else name


def kernels_between_marks(trace):
    names = []
    for call in trace.launches_and_graphs:
        if call["status"] != "CUDA_SUCCESS":
            continue
        if LAUNCH.fullmatch(call["function"]):
            names.append(kernel_name(call))
        elif call["function"].startswith("cuGraphLaunch"):
            names += call.get("kernels") or ["(a graph with no list of kernels)"]
    marks = [place for place, name in enumerate(names) if "spin_kernel" in (name or "")]
    same("launches of the marking kernel", len(marks), 2)
    return names[marks[0] + 1 : marks[1]]


@case_named("profiler-pytorch", "torch_training", ["torch"])
@case_named("profiler-graph", "torch_graph", ["torch"])
@case_named("profiler-triton", "triton_softmax", ["torch", "triton"])
def same_kernels_as_profiler(case, program, packages):
    command = python_program(case, program, *packages)
    census = case.folder / "kernels.json"
    trace, process = record(case, [*command, census])
    with case.step("output"):
        same("with the profiler", process.stdout, untraced_output(case, command))
    names = [name for name in json.loads(census.read_text()) if not DRIVER_KERNEL.fullmatch(name)]
    profiled = collections.Counter(map(demangle, names))
    recorded = collections.Counter(map(demangle, kernels_between_marks(trace)))
    case.notes.append(f"{recorded.total()} recorded, {profiled.total()} profiled")
    require(profiled, "the profiler saw no kernel")
    same("only recorded, only profiled", (recorded - profiled, profiled - recorded), ({}, {}))


@case_named("pytorch-private-calls", "torch_training", ["--private-calls"])
@case_named("pytorch-sync-snapshot", "torch_graph", ["--sync", "--snapshot", "(?i)gelu"])
def options_change_no_result(case, program, flags):
    command = python_program(case, program, "torch")
    trace, process = record(case, command, *flags)
    same("output", process.stdout, untraced_output(case, command))
    trace.expect_whole()
    if "--snapshot" in flags:
        require(trace.lines("buffer"), "no buffer was saved")
    else:
        require(trace.calls(r"\[\d+\]"), "no private call was recorded")
