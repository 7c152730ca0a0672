"""Whole runs replay without their programs, and the comparison can fail."""

import json
import re
from pathlib import Path

from case import case_named, require, same
from cases import core_dumps
from cases.graphs import kind, scenario
from cases.replay import scenario as captured
from machine import PROGRAMS
from toolchain import axpy, nvcc, python_program, with_kernels
from traces import Trace, record

HOST_MEMORY = PROGRAMS / "host_memory.cu"


def replay(trace, *flags, status=None):
    process = trace.read("replay", "--json", *flags, status=status)
    require(process.stdout.startswith("{"), process.stderr[-600:])
    return json.loads(process.stdout)


def expect_faithful(case, trace, *flags, results=("identical", "non-deterministic")):
    found = replay(trace, *flags)
    require(found["result"] in results, f"{found['message']}; {found['unsupported']}")
    counts = [found[key] for key in ("launches", "graph_launches", "copies_compared", "relocated")]
    case.notes.append(
        "{}: {} launches, {} graphs, {} copies, {} moved".format(found["result"], *counts)
    )
    return found


def recorded(case, command, *flags, **options):
    trace, process = record(case, command, "--replayable", *flags, **options)
    require("cannot be replayed" not in process.stderr, process.stderr[-400:])
    return trace


@case_named("run-pytorch", "torch_training", "torch")
@case_named("run-loaders-and-graph", "torch_graph", "torch")
@case_named("run-triton", "triton_softmax", "triton")
@case_named("run-jax", "jax_gradient", "jax")
@case_named("run-cupy", "cupy_arrays", "cupy")
@case_named("run-numba", "numba_histogram", "numba")
def framework(case, program, package):
    found = expect_faithful(case, recorded(case, python_program(case, program, package)))
    same("relocated allocations", found["relocated"], 0)


@case_named("run-nvcc", lambda case: [axpy(case)])
@case_named("run-driver-api", lambda case: with_kernels(case, "workloads", "steady", "3"))
@case_named(
    "run-textures",
    lambda case: [nvcc(case, "captured", "-lineinfo", PROGRAMS / "captured.cu"), "textures"],
)
@case_named("run-allocating-graph", lambda case: kind(case, "allocating"))
@case_named("run-graph-changes", lambda case: scenario(case, "changes"))
def native(case, program):
    expect_faithful(case, recorded(case, program(case)), results=("identical", "not-compared"))


@case_named("run-operations")
def operations(case):
    """The program copies nothing back, so checksums compare each launch."""
    trace = recorded(case, python_program(case, "torch_operations", "torch"), "--checksums")
    found = replay(trace, "--driver", case.machine.device["driver"])
    same("the first difference", (found["first_difference"], found["unsupported"]), (None, []))
    output = (found["first_output"] or {}).get("kernel", "none")
    require(re.search("^none$|index|scatter|atomic", output, re.I), f"{output} differs")
    case.notes.append(f"{found['launches']} launches; first output: {output[:50]}")


@case_named("run-every-node")
def every_node(case):
    """A host node of its graph changes the data."""
    found = replay(recorded(case, kind(case, "every-node")), "--tries", "1", status=1)
    same("what differs", (found["first_difference"]["kind"], found["unsupported"]), ("data", []))
    require("host functions" in " ".join(found["remarks"]), f"the remarks are {found['remarks']}")


@case_named("run-host-memory")
def host_memory(case):
    trace = recorded(case, [nvcc(case, "host_memory", HOST_MEMORY)], "--checksums")
    for flags in [(), ("--addresses", "fresh")]:
        with case.step(" ".join(flags)):
            found = expect_faithful(case, trace, *flags, results=["identical"])
            require(found["copies_compared"] >= 24, found["message"])
    ptx = nvcc(case, "host_memory.ptx", "-ptx", HOST_MEMORY).read_text()
    changed = case.folder / "changed.ptx"
    changed.write_text(ptx.replace("0f40400000", "0f40800000"))
    found = replay(trace, "--module", f"1={changed}", "--tries", "2", status=1)
    same("with another constant", found["result"], "differs")
    same("the first launch that differs", (found["first_output"] or {}).get("kernel"), "scale")


@case_named("run-under-sanitizer")
def under_the_sanitizer(case):
    trace = recorded(case, [axpy(case)])
    command = [case.tool("compute-sanitizer"), case.machine.cutape, "replay", trace.folder]
    with case.machine.lock("compute-sanitizer"):
        output = case.execute(*command).stdout
    require("identical" in output and "0 errors" in output, output)


@case_named("run-under-ncu")
def under_ncu(case):
    trace = recorded(case, [axpy(case)])
    tool = [case.tool("ncu"), "--clock-control", "none", "--metrics", "launch__grid_size"]
    output = case.execute(*tool, case.machine.cutape, "replay", trace.folder).stdout
    require("identical" in output, output)
    same("kernels profiled", len(re.findall(r"launch__grid_size\s+4\b", output)), 5)


@case_named("run-under-cuda-gdb")
def under_the_debugger(case):
    trace = recorded(case, [axpy(case)])
    commands = ["set cuda break_on_launch application", "run", "info cuda kernels"]
    commands += ["set cuda break_on_launch none", "continue"]
    tool = [case.tool("cuda-gdb"), "-q", "-batch", *(w for one in commands for w in ("-ex", one))]
    output = case.execute(*tool, "--args", case.machine.cutape, "replay", trace.folder).stdout
    require(re.search(r"Active.*axpy", output) and "identical" in output, output[-900:])


@case_named("run-core")
def core_of_an_old_fault(case):
    trace, again = (
        recorded(case, core_dumps.program(case, "store"), status=None),
        Trace(case, "new"),
    )
    trace.read("replay", "--core", "--out", again.folder, status=1)
    verdict = again.verdict("gpu-fault")
    core_dumps.expect_suspect(verdict, "guilty", "launch", core_dumps.SOURCE, "// store")


@case_named("run-new-questions")
def new_questions(case):
    trace = recorded(case, [axpy(case)])
    for flags in ["--sync", "--gpu-time", "--snapshot=axpy", "--capture=axpy", "--checksums"]:
        with case.step(flags):
            again = Trace(case, flags.strip("-").partition("=")[0])
            found = replay(trace, flags, "--out", again.folder, status=0)
            same("the result", (found["result"], len(again.launches)), ("identical", 5))
            same("timed", ["gpu" in call for call in again.launches], 5 * [flags == "--gpu-time"])


@case_named("run-second-driver")
def second_driver(case):
    """It rests on a copy of the real driver under another name, so no recorder is in between."""
    copy = case.folder / "libcudb.so.1"
    real = Path(case.machine.device["driver"]).read_bytes()
    copy.write_bytes(real.replace(b"\0libcuda.so.1\0", b"\0libcudb.so.1\0", 1))
    driver = case.folder / "libaltering.so"
    linking = [
        word
        for one in ("--no-as-needed", copy, f"-rpath={case.folder}")
        for word in ("-Xlinker", one)
    ]
    options = ["--cudart=none", "--no-device-link", "-shared", "-Xcompiler", "-fPIC"]
    case.execute(
        case.tool("nvcc"), *options, "-o", driver, PROGRAMS / "altering_driver.c", *linking
    )
    trace = recorded(case, captured(case, "steps"), "--checksums")
    same("on the copy", replay(trace, "--driver", copy, status=0)["first_output"], None)
    found = replay(trace, "--driver", driver, status=1)
    output = found["first_output"] or {}
    same("the launch", [output.get(key) for key in ("kernel", "launch")], ["add_constant", 3])


def training(case, *words):
    return [*python_program(case, "torch_long_training", "transformers"), *words]


@case_named("run-generation-and-training")
def generation_and_training(case):
    found = expect_faithful(case, recorded(case, training(case)))
    require(found["copies_compared"] > 50, found["message"])


@case_named("run-window")
def window(case):
    found = expect_faithful(case, recorded(case, training(case), "--from-profiler"))
    require(50 < found["launches"] < 500, f"{found['launches']} launches")


@case_named("run-fault")
def fault(case):
    trace = recorded(case, training(case, "fault"), status=None)
    again, small = Trace(case, "again"), Trace(case, "small")
    found = replay(trace, "--marks", "all", "--out", again.folder, status=1)
    require(found.get("recurs"), found["message"])
    with case.step("the launch"):
        [suspect] = again.verdict("gpu-fault")["suspects"]
        require(re.search("cos_kernel", suspect["kernel"]), f"the suspect is {suspect['kernel']}")
        require("torch_long_training" in suspect["python"][0]["file"], str(suspect["python"]))
    reporter = next(c for c in trace.lines("show", "--failed") if "ILLEGAL" in c["status"])
    found = replay(trace, "--reduce", reporter["id"], "--out", small.folder, status=0)
    require(
        10 * found["launches"] < found["reduced_from"], f"it keeps {found['launches']} launches"
    )
    case.notes.append(f"reduced to {found['launches']} of {found['reduced_from']} launches")
