"""`--checksums`: planted NaNs and differences are found, and healthy programs show none."""

import json
import re

from case import case_named, require, same
from toolchain import python_program
from traces import Trace


def origins(trace):
    lines = trace.lines("nan", status=None)
    same("what was not scanned", [line for line in lines if line["kind"] == "incomplete"], [])
    return lines


def expect_origin(found, expected):
    require(found, "no origin was found")
    first = found[0]
    brief = {key: first.get(key) for key in ("kernel", "launch", "type", "count", "offset")}
    require(re.search(expected["kernel"], first.get("kernel", "")), f"the first answer is {brief}")
    for key in expected.keys() & {"type", "count", "offset", "launch", "node", "argument"}:
        same(f"the {key} of {brief}", first.get(key), expected[key])
    require(first["spreads"] and "to_host" in first, f"{brief} does not reach the host")
    if pattern := expected.get("infinity"):
        source = first.get("infinity", {}).get("kernel", "")
        require(re.search(pattern, source), f"the infinity comes from {source!r}")
    if expected.get("has_frames", True):
        functions = [frame["function"] for frame in first["python"]]
        require(expected["name"] in functions, f"its stack is {functions}")


@case_named("nan-pytorch")
def planted_in_pytorch(case):
    trace = Trace(case)
    command = python_program(case, "torch_nans", "torch", "triton")
    process = trace.start(command, "--checksums").wait()
    plants = [json.loads(line) for line in process.stdout.splitlines()]
    folders = {
        json.loads(path.read_text())["pid"]: path.parent.name
        for path in trace.folder.glob("*/meta.json")
    }
    found = origins(trace)
    for plant in plants:
        with case.step(plant["name"]):
            expect_origin([one for one in found if one["process"] == folders[plant["pid"]]], plant)
    same(f"the plants that ran ({process.stderr[-600:]})", len(plants), 19)
    case.notes.append(f"{len(plants) - len(case.failures)} of {len(plants)} found first")
    trace.verdict("nan")


@case_named("nan-jax", "jax")
@case_named("nan-cupy", "cupy")
def planted_in_arrays(case, package):
    command = [*python_program(case, "array_nans", package), package]
    kernels = {"logarithm": "log", "division": "div", "none": None}
    traces = {how: Trace(case, how) for how in kernels}
    small = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.05"}
    for run in [
        t.start([*command, how], "--checksums", environment=small) for how, t in traces.items()
    ]:
        run.wait()
    for how, kernel in kernels.items():
        with case.step(how):
            if kernel is None:
                expect_healthy(case, traces[how])
            else:
                expected = {"kernel": kernel, "type": "f32", "count": 1, "offset": 4 * 21}
                expect_origin(origins(traces[how]), expected | {"name": "<module>"})


def expect_healthy(case, trace):
    found = origins(trace)
    same("the origins that spread", [one for one in found if one["spreads"]], [])
    trace.verdict("ok")
    case.notes.append(f"{len(found)} harmless origins")
    return found


@case_named("checksums-training", "torch_training", "torch")
@case_named("checksums-operations", "torch_operations", "torch")
@case_named("checksums-graph", "torch_graph", "torch")
@case_named("checksums-triton", "triton_softmax", "triton")
@case_named("checksums-transformers", "transformers_training", "transformers")
@case_named("checksums-jax", "jax_gradient", "jax")
@case_named("checksums-cupy", "cupy_arrays", "cupy")
@case_named("checksums-numba", "numba_histogram", "numba")
def healthy(case, program, package):
    trace = Trace(case)
    trace.start(python_program(case, program, package), "--checksums").wait()
    expect_healthy(case, trace)


@case_named("checksums-divergence")
def divergence(case):
    command = python_program(case, "torch_divergence", "transformers", "triton")
    changes = {"plain": [], "litter": ["litter"], "flip": ["litter", "flip"]}
    changes |= {"atomics": ["atomics"], "atomics-again": ["atomics", "litter"]}
    traces = {name: Trace(case, name) for name in changes}
    flags = ["--checksums", "--skip-functions", "^cuMemsetD32_v2$"]
    runs = {name: traces[name].start([*command, *words], *flags) for name, words in changes.items()}
    untraced = case.execute(*command).stdout
    printed = {name: run.wait().stdout for name, run in runs.items()}

    def outputs(a, b):
        lines = traces[a].lines("diff", traces[b].folder, status=None)
        require(lines[-1]["checksums"] > 500, f"the summary is {lines[-1]}")
        return [line for line in lines if line["kind"] in ("output", "buffer")]

    with case.step("results"):
        same("what the program printed", printed["plain"], untraced)
        same("what it printed among other stale bytes", printed["litter"], untraced)
    with case.step("loss scaler"):
        require("nan" in untraced or "inf" in untraced, f"no step overflowed: {untraced}")
        expect_healthy(case, traces["plain"])
        expect_healthy(case, traces["litter"])
    with case.step("equal"):
        same("the differences", outputs("plain", "litter"), [])
    for a, b, kernel in [
        ("plain", "flip", "flip_a_bit"),
        ("atomics", "atomics-again", "indexFunc"),
    ]:
        with case.step(kernel):
            require(printed[a] != printed[b], "the runs printed the same")
            first = [*outputs(a, b), {}][0]
            require(
                first.get("kind") == "output" and kernel in first["kernel"], f"the first is {first}"
            )
