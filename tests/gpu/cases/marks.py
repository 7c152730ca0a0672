"""Progress marks name planted faults and hangs in the first run, and the program notices none."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from case import case_named, require, same
from machine import PROGRAMS
from toolchain import nvcc, python_program
from traces import Trace, record

DEEDS = {"illegal": 1, "assert": 2, "hang": 3}
STATUSES = {"illegal": "CUDA_ERROR_ILLEGAL_ADDRESS", "assert": "CUDA_ERROR_ASSERT", "hang": None}
# `why` calls it a hang after 2 s.
HANG_SECONDS = 5
GROUP = 8
ALL = ("--marks", "all")
# The kernels of the streams in which nothing is planted.
ELSEWHERE = re.compile("bystander|exp_kernel|sigmoid_kernel")


def verdict_in_a_hang(case, trace, process):
    found = {}

    def hangs():
        if process.stdout:
            found.update(json.loads(trace.read("why", "--json", status=None).stdout))
        return found.get("kind") == "hang"

    case.wait_until("a hang", hangs, process)
    return found


def plant(case, program, deed, layout, seed, most, flags=()):
    """One planting. Its stream may have `most` suspects.

    Gives the fault that `why` names, the exit code, and the output after the first line.
    """
    trace = Trace(case, f"trace-{deed}-{seed}")
    process = trace.start([*program, DEEDS[deed], layout, seed, HANG_SECONDS], *flags)
    if deed == "hang":
        verdict, fault = verdict_in_a_hang(case, trace, process), None
        process.wait()
    else:
        process.wait(None)
        verdict = trace.verdict("gpu-fault")
        fault = verdict["status"]
    first, _, rest = process.stdout.partition("\n")
    guilty = json.loads(first)
    suspects = [one for one in verdict["suspects"] if not ELSEWHERE.search(one["kernel"])]
    listed = [(one["kernel"][:60], one.get("launch"), one["launches"]) for one in suspects]
    require(
        any(
            re.search(guilty["kernel"], one["kernel"])
            and 0 <= guilty["launch"] - one["launch"] < one["launches"]
            for one in suspects
        ),
        f"{guilty} is not among {listed}",
    )
    count = sum(one["launches"] for one in suspects)
    require(count <= most, f"{count} suspects, not at most {most}: {listed}")
    return fault, process.child.returncode, rest


def plant_all(case, program, layout, deeds, most, flags=()):
    """Plants each deed with a seed of its own, and compares the statuses with an untraced run's."""

    def untraced(deed, seed=0):
        process = case.execute(*program, DEEDS[deed], layout, seed, 0, status=None)
        return STATUSES[deed], process.child.returncode, process.stdout.partition("\n")[2]

    def one(number, deed):
        seed = sum(case.name.encode()) * 100 + number
        with case.step(f"{deed} {seed}"):
            found = plant(case, program, deed, layout, seed, most, flags)
            key = ("planted", *map(str, program), deed)
            expected = case.machine.once(key, lambda: untraced(deed))
            if found != expected and deed == "assert":
                # Traced or not, a busy driver now and then gives CUDA_ERROR_LAUNCH_FAILED for it.
                case.notes.append(f"tried again after {found} traced and {expected} untraced")
                found = plant(case, program, deed, layout, seed + 50, most, flags)
                expected = untraced(deed, seed + 50)
            same("the statuses", found, expected)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(one, range(len(deeds)), deeds))
    case.notes.append(f"{len(deeds)} plantings")


@case_named("marks-nvcc", "eager", 1)
@case_named("marks-nvcc-streams", "streams", 1)
@case_named("marks-nvcc-long", "long", GROUP)
@case_named("marks-nvcc-long-streams", "long-streams", GROUP)
@case_named("marks-nvcc-long-all", "long-streams", 1, ALL)
@case_named("marks-nvcc-graph", "graph", GROUP)
@case_named("marks-nvcc-graph-streams", "graph-streams", GROUP)
@case_named("marks-nvcc-graph-all", "graph-streams", 1, ALL)
def in_nvcc(case, layout, most, flags=()):
    program = [nvcc(case, "plantings", PROGRAMS / "plantings.cu")]
    plant_all(case, program, layout, ["hang", *["illegal", "assert"] * 5], most, flags)


@case_named("marks-triton", "triton", "eager", ["illegal", "assert", "hang"], 1)
@case_named("marks-triton-graph", "triton", "graph-streams", ["illegal", "assert"], 1)
@case_named("marks-triton-compiled", "triton", "compiled", ["illegal"], GROUP)
@case_named("marks-torch", "torch", "streams", ["illegal", "assert", "hang"], GROUP)
@case_named("marks-torch-graph", "torch", "graph", ["assert", "hang"], GROUP)
@case_named("marks-torch-all", "torch", "streams", ["illegal"], 1, ALL)
def in_torch(case, culprit, layout, deeds, most, flags=()):
    program = [*python_program(case, "torch_plantings", "torch", "triton"), culprit]
    plant_all(case, program, layout, deeds, most, flags)


# XLA launches the next kernel as a programmatic dependent, so no mark may come between the two.
@case_named("marks-jax", "eager", ["illegal", "hang"], 2)
@case_named("marks-jax-graph", "graph", ["assert"], GROUP)
def in_jax(case, layout, deeds, most):
    program = python_program(case, "jax_plantings", "jax")
    ask = [sys.executable, "-c", "import jax; print(jax.ffi.include_dir())"]
    headers = case.machine.once("xla", lambda: subprocess.check_output(ask, text=True).strip())
    options = ["-shared", "-w", "-std=c++17", "-Xcompiler=-fPIC", f"-I{headers}"]
    handler = nvcc(case, "planted_handler.so", *options, PROGRAMS / "planted_handler.cu")
    plant_all(case, [*program, handler], layout, deeds, most)


@case_named("marks-sigkill")
def after_sigkill(case):
    program = nvcc(case, "plantings", PROGRAMS / "plantings.cu")
    trace = Trace(case)
    process = trace.start_drop_in([program, DEEDS["hang"], "eager", 5, 30])
    verdict_in_a_hang(case, trace, process)
    process.kill()
    guilty = json.loads(process.wait(None).stdout.partition("\n")[0])
    suspects = trace.verdict("hang")["suspects"]
    found = [(one["kernel"], one["launch"], one["launches"]) for one in suspects]
    same("suspects", found, [("planted", guilty["launch"], 1)])


@case_named("marks-unnoticed", "unnoticed", {})
@case_named("marks-one-connection", "unnoticed", {"CUDA_DEVICE_MAX_CONNECTIONS": "1"})
@case_named("marks-dependent-launch", "dependents", {})
def unnoticed(case, variant, environment):
    source, driver = PROGRAMS / "unnoticed_marks.cu", case.machine.device["driver"]
    program = [nvcc(case, variant, f"-D{variant.upper()}", source, "-Xlinker", driver)]
    expected = case.execute(*program, environment=environment).stdout
    require("cudaError" not in expected, f"the program fails untraced: {expected}")
    for name, flags in [("default", ()), ("all", ALL)]:
        trace, process = record(case, program, *flags, name=name, environment=environment)
        same(f"the output with {name} marks", process.stdout, expected)
        require(any(trace.folder.rglob("marks.bin")), "no mark was placed")
    case.notes.append(expected.replace("\n", ", ").replace(" cudaSuccess", ""))


@case_named("marks-sanitizer")
def under_the_sanitizer(case):
    program = nvcc(case, "plantings", PROGRAMS / "plantings.cu")
    command = [case.tool("compute-sanitizer"), "--error-exitcode", "9", program, 0, "streams", 1, 0]
    leaks = [command[0], "--leak-check", "full", *command[3:]]
    summaries = [
        re.findall("LEAK SUMMARY.*", process.stdout)
        for process in (case.execute(*leaks), record(case, leaks, name="leaks")[1])
    ]
    same("the leaks", *summaries)
    trace, process = record(case, command, *ALL)
    require("ERROR SUMMARY: 0 errors" in process.stdout, process.stdout)
    require(any(trace.folder.rglob("marks.bin")), "no mark was placed")
