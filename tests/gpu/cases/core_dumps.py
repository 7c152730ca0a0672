"""The driver's core dump gives the line of a fault, and the trace its launch."""

import json

from case import case_named, require, same
from machine import PROGRAMS
from toolchain import nvcc, python_program
from traces import Trace, record

SOURCE = PROGRAMS / "dumped_faults.cu"
ABORTED = 134
ERRORS = {
    "store": "ILLEGAL_ADDRESS",
    "load": "ILLEGAL_ADDRESS",
    "assertion": "ASSERT",
    "trap": "LAUNCH_FAILED",
    "misaligned": "MISALIGNED_ADDRESS",
}


def line_of(path, comment):
    lines = path.read_text().split("\n")
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f" {comment}")]
    return number


def program(case, *arguments):
    return [nvcc(case, "dumped_faults", "-lineinfo", SOURCE), *arguments]


def expect_suspect(verdict, kernel, key, path, comment):
    (suspect,) = verdict["suspects"]
    same("the launch", [suspect[k] for k in ("kernel", key, "launches")], [kernel, 3, 1])
    source = f"{path.name}:{line_of(path, comment)}"
    same("the line", suspect["source"].rpartition("/")[2], source)
    same("other troubles", verdict.get("others"), None)


@case_named("core-store", "store")
@case_named("core-load", "load")
@case_named("core-assertion", "assertion")
@case_named("core-trap", "trap")
@case_named("core-misaligned", "misaligned")
@case_named("core-in-a-graph", "assertion", "graph")
def dumped(case, fault, *graph):
    trace, process = record(case, program(case, fault, *graph), "--core", status=ABORTED)
    same("output", process.stdout, "")
    verdict = trace.verdict("gpu-fault")
    same("the error", verdict["status"], f"CUDA_ERROR_{ERRORS[fault]}")
    expect_suspect(verdict, "guilty", "node" if graph else "launch", SOURCE, f"// {fault}")
    core = verdict["core"]
    if fault == "store":
        lines = [line_of(SOURCE, f"// {comment}") for comment in ("store", "its caller")]
        same("the frames", [frame["line"] for frame in core["frames"]], lines)
    elif fault in ("assertion", "trap") or "threads" in core:
        first, last = (37, 37) if fault in ("assertion", "trap") else (32, 63)
        expected = {"block": [2, 0, 0], "first": [first, 0, 0], "last": [last, 0, 0]}
        same("the threads", core["threads"], expected)
    require(any("103" in line for line in verdict["evidence"]), f"no arguments: {verdict}")


@case_named("core-healthy")
def healthy(case):
    trace, process = record(case, program(case, "none"), "--core")
    same("output", process.stdout, "cudaSuccess\n")
    trace.verdict("ok")


@case_named("core-drop-in")
def drop_in(case):
    trace = Trace(case, "100%p")
    trace.start_drop_in(program(case, "load"), {"CUTAPE_CORE": "1"}).wait(-6)
    expect_suspect(trace.verdict("gpu-fault"), "guilty", "launch", SOURCE, "// load")


@case_named("core-by-variables")
def by_variables(case):
    skipped = ("global", "shared", "local", "constbank")
    variables = {
        "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1",
        "CUDA_COREDUMP_GENERATION_FLAGS": ",".join(f"skip_{one}_memory" for one in skipped),
    }
    trace, _ = record(case, program(case, "load"), status=ABORTED, environment=variables)
    verdict = trace.verdict("gpu-fault")
    expect_suspect(verdict, "guilty", "launch", SOURCE, "// load")
    (dump,) = case.folder.glob("*.nvcudmp")
    alone = case.execute(case.machine.cutape, "why", dump, "--json", status=1).stdout
    same("the dump alone", json.loads(alone)["core"], verdict["core"])


@case_named("core-triton")
def triton(case):
    command = python_program(case, "triton_stray_store", "torch", "triton")
    trace, _ = record(case, command, "--core", status=ABORTED)
    expect_suspect(trace.verdict("gpu-fault"), "stray", "launch", command[1], "# store")
    (dump,) = trace.folder.rglob("core.nvcudmp")
    case.notes.append(f"{dump.stat().st_size >> 20} MiB")
