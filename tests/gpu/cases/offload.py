"""cutape offload gives the answers of the program's own BLAS with the real GPU and cuBLAS."""

import importlib.util
import itertools
import json
import os
import sys
from pathlib import Path

from case import SkipError, case_named, require, same
from machine import PROGRAMS
from toolchain import python_program
from traces import Trace

# Debian's libblas-test and libblas3.
NETLIB = Path(os.environ.get("NETLIB_BLAS_TESTS", "/usr/lib/x86_64-linux-gnu/blas"))
MANAGED = ["--managed", "true", "--large", "1K"]


class Offloaded:
    """A run that succeeded, and its table."""

    def __init__(self, case, flags, program, warnings=0, outer=list, **options):
        table = case.folder / f"table-{next(case.numbers)}"
        command = [case.machine.cutape, "offload", "--table", table, *flags, "--", *program]
        self.process = case.execute(*outer(command), **options)
        said = [line for line in self.process.stderr.splitlines() if "warning:" in line]
        require(len(said) == warnings, f"expected {warnings} warnings, got {said}")
        self.rows = [json.loads(line) for line in table.read_text().splitlines()]
        self.calls = self.total("cpu_calls"), self.total("gpu_calls")

    def total(self, key):
        return sum(row[key] for row in self.rows)


def with_openblas(case, program, package="scipy"):
    """A program of the end-to-end tests, and the OpenBLAS in a wheel."""
    case.need_packages(package)
    folder = Path(importlib.util.find_spec(package).origin).parent.with_suffix(".libs")
    library = next(folder.glob("libscipy_openblas*"), None)
    if not library:
        raise SkipError(f"{package} does not come with OpenBLAS")

    def build():
        path = case.machine.scratch / program
        source = PROGRAMS.parent.parent / f"programs/{program}.c"
        case.execute(case.tool("cc"), "-O2", "-pthread", "-o", path, source, "-ldl")
        return path

    return [case.machine.once(program, build), library]


def scenario(case, name, n, package="scipy", names="scipy_%s_"):
    """A scenario of blas.c, which checks its results against the library's."""
    return [*with_openblas(case, "blas", package), names, name, n]


@case_named("offload-capture", "capture", (0, 2), 0)
@case_named("offload-closefrom", "closefrom", (0, 2), 0)
@case_named("offload-close-range", "close_range", (0, 2), 0)
@case_named("offload-close-each", "close", (1, 1), 1)
def surroundings(case, name, calls, warnings):
    program = [*with_openblas(case, "blas_surroundings"), "scipy_dgemm_", name]
    same("calls", Offloaded(case, ["--force", "gpu"], program, warnings).calls, calls)


@case_named("offload-floats")
def floats(case):
    program = [*with_openblas(case, "blas_surroundings"), "scipy_dgemm_", "floats"]
    alone = {"OPENBLAS_NUM_THREADS": "1"}
    expected = case.execute(*program, environment=alone).stdout
    ran = Offloaded(case, ["--force", "gpu"], program, environment=alone)
    same("results, flags and calls", (ran.process.stdout, ran.calls), (expected, (6, 3)))


@case_named("netlib")
def netlib(case):
    """One at a time: processes that share the GPU wait a time slice for each tiny call."""
    if not (NETLIB / "xblat3d").exists():
        raise SkipError("Debian's libblas-test is not installed, nor named in NETLIB_BLAS_TESTS")
    path = ":".join(filter(None, [str(NETLIB), os.environ.get("LD_LIBRARY_PATH")]))
    taken = 0
    for level, precision in itertools.product((3, 2, 1), "sdcz"):
        for name, given, report in [
            (
                f"xblat{level}{precision}",
                f"{precision}blat{level}.in",
                f"{precision}blat{level}.out",
            ),
            (f"x{precision}cblat{level}", f"{precision}in{level}", None),
        ]:
            with case.step(name):
                source = NETLIB / given if level > 1 else os.devnull
                program = ["sh", "-c", 'exec "$0" <"$1"', NETLIB / name, source]
                ran = Offloaded(
                    case, ["--force", "gpu"], program, environment={"LD_LIBRARY_PATH": path}
                )
                said = (
                    (case.folder / report).read_text()
                    if report and level > 1
                    else ran.process.stdout
                )
                require(("END OF TESTS" if level > 1 else "PASS") in said, f"no verdict: {said}")
                require(not any(word in said for word in ("FAIL", "FATAL", "SUSPECT")), said)
                require(ran.calls[1] > ran.calls[0], f"too few calls on the GPU: {ran.calls}")
                taken += ran.calls[1]
    case.notes.append(f"{taken} calls on the GPU")


@case_named("offload-answers")
def answers(case):
    for flags, program, calls in [
        ([], scenario(case, "level3-once", 700), (0, 30)),
        (["--memory", "1M"], scenario(case, "level3", 200, "numpy", "scipy_%s_64_"), (0, 240)),
        ([], scenario(case, "vectors", 300), (0, 72)),
        ([], scenario(case, "guarded", 0), (0, 3)),
        ([], scenario(case, "threads", 600), (0, 40)),
        ([], scenario(case, "forks", 300), (6, 10)),
    ]:
        with case.step(program[3]):
            same("calls", Offloaded(case, ["--force", "gpu", *flags], program).calls, calls)


@case_named("offload-managed")
def managed(case):
    for name, n, calls in [
        ("level3", 130, (0, 240)),
        ("vectors", 300, (0, 72)),
        ("forks", 200, (6, 10)),
    ]:
        with case.step(name):
            ran = Offloaded(case, ["--force", "gpu", *MANAGED], scenario(case, name, n))
            same("calls and bytes copied", (ran.calls, ran.total("bytes_to_gpu")), (calls, 0))
    with case.step("allocations"):
        Offloaded(case, MANAGED, scenario(case, "allocations", 3_000_000))
    with case.step("BLAS2CUDA_OPTIONS"):
        options = {"BLAS2CUDA_OPTIONS": "heuristic=true"}
        ran = Offloaded(case, [], scenario(case, "product", 1500), environment=options)
        require(case.machine.device["name"] in ran.process.stderr, "the device was not described")
        same("statistics", (case.folder / "statistics.csv").read_text(), "Hits, Misses\n3, 0\n")


@case_named("offload-numpy")
def numpy_and_scipy(case):
    program = [*python_program(case, "numpy_algebra", "numpy", "scipy"), "results.npz", 600]
    case.execute(*program)
    for flags in (["--force", "gpu"], ["--managed", "true"]):
        with case.step(" ".join(flags)):
            ran = Offloaded(case, flags, program)
            require("results agree" in ran.process.stdout, ran.process.stdout)
            require(ran.calls[1] > 0, "no call went to the GPU")


@case_named("offload-torch")
def torch(case):
    """PyTorch holds MKL, and uses cuBLAS itself in another context."""
    case.need_packages("torch")
    script = (
        "import torch; a = torch.rand(700, 700, dtype=torch.float64); g = a.cuda()\n"
        "for _ in range(2): torch.testing.assert_close((g @ g).cpu(), a @ a)"
    )
    ran = Offloaded(case, ["--force", "gpu"], [sys.executable, "-c", script])
    case.notes.append(f"{ran.calls[1]} calls on the GPU")


@case_named("offload-errors")
def errors(case):
    """The recorder sees cuBLAS's launches, and can make the driver fail in the middle of a call."""
    flags, program = ["--force", "gpu", "--memory", "2M"], scenario(case, "complex", 300)
    with case.step("recorded"):
        trace = Trace(case, "recorded")
        same("calls", Offloaded(case, flags, program, outer=trace.run_command).calls[1], 15)
        require(trace.launches, "no launch was recorded")
    for rule in ("cuEventSynchronize:UNKNOWN@40", "cuLaunchKernel:LAUNCH_FAILED@30-"):
        with case.step(rule):
            recording = [case.machine.cutape, "run", "--out", "failing", "--inject", rule, "--"]
            Offloaded(case, flags, [*recording, *program], warnings=1)
    with case.step("no device"):
        hidden = {"CUDA_VISIBLE_DEVICES": ""}
        same("calls", Offloaded(case, [], program, warnings=1, environment=hidden).calls, (15, 0))
