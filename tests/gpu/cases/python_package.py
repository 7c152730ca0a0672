"""The Python package, installed from a wheel, and windows of recording.

The wheel is CUTAPE_WHEEL, or else is made of the binary under test.
"""

import json
import os
import re
import shutil
import sys

from case import case_named, require, same
from machine import PROGRAMS
from toolchain import python_program
from traces import Trace, kernel_name, record

CHECKOUT = PROGRAMS.parents[2]


def installed(case):
    """The variables with which a program imports the package."""

    def install():
        machine = case.machine
        pack = [CHECKOUT / "python/backend/cutape_build.py", machine.cutape, "--level=0"]
        wheel = os.environ.get("CUTAPE_WHEEL") or (
            case.execute(sys.executable, *pack, "--out", machine.scratch).stdout.strip()
        )
        site = machine.scratch / "site"
        case.execute(sys.executable, "-m", "pip", "install", "--no-index", "--target", site, wheel)
        return {"PYTHONPATH": str(site)}

    case.need_packages("pip")
    return case.machine.once("wheel", install)


def expect_two_steps(case, trace, process):
    profiled = json.loads(process.stdout.splitlines()[-1])
    launches = [call for call in trace.launches if not call.get("captured")]
    case.notes.append(f"{len(launches)} launches, and {len(profiled)} in torch.profiler")
    require(len(profiled) > 100, "torch.profiler saw too few kernels")
    same("launches", len(launches), len(profiled))
    [replay] = [call for call in trace.launches_and_graphs if "Graph" in call["function"]]
    require("cos" in " ".join(replay["kernels"]), f"the graph's kernels: {replay['kernels']}")
    same("windows", trace.summary()[0]["windows"], {"opened": 2, "is_paused": True})
    pointers = [one for call in launches for one in call["kernel"]["params"] if one.get("pointers")]
    require(len(pointers) >= len(launches), f"only {len(pointers)} arguments have pointers")


@case_named("window-python")
def window_from_python(case):
    trace = Trace(case)
    command = [*python_program(case, "torch_windows", "torch"), "python", trace.folder]
    expect_two_steps(case, trace, case.execute(*command, environment=installed(case)))
    trace.expect_clean()


@case_named("window-profiler")
def window_from_profiler(case):
    command = [*python_program(case, "torch_windows", "torch"), "profiler"]
    trace, process = record(case, command, "--from-profiler")
    expect_two_steps(case, trace, process)
    trace.expect_clean()


@case_named("window-fault")
def fault_outside_the_windows(case):
    command = [*python_program(case, "torch_windows", "torch"), "profiler", "fault"]
    trace, _ = record(case, command, "--from-profiler", status=None)
    verdict = trace.verdict("gpu-fault")
    require("outside the windows" in " ".join(verdict["notes"]), f"the verdict: {verdict}")
    named = [one["demangled"] for one in verdict.get("suspects", [])]
    require(not any(name in verdict["cause"] for name in named), f"the cause: {verdict['cause']}")


@case_named("python-capsule")
def capsule_equals_the_tensors(case):
    trace = Trace(case)
    command = python_program(case, "triton_capture", "torch", "triton")
    same("replay", case.execute(*command, environment=installed(case)).stdout, "identical\n")
    same("launches", [kernel_name(call) for call in trace.launches].count("shift"), 5)


@case_named("python-too-late")
def install_after_cuda_has_started(case):
    case.need_packages("torch")
    code = "import cutape, torch; torch.ones(1).cuda(); cutape.install()"
    said = case.execute(sys.executable, "-c", code, environment=installed(case), status=1).stderr
    require("before you import torch" in said, f"the error: {said[-300:]}")


@case_named("python-manual")
def examples_of_the_manual(case):
    case.need_packages("torch", "numpy", "pyarrow")
    shutil.copytree(CHECKOUT / "docs/python", case.folder, dirs_exist_ok=True)
    page = (CHECKOUT / "docs/python.md").read_text()
    for code in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        printed = case.execute(sys.executable, "-c", code, environment=installed(case)).stdout
        promised = re.findall(r"print\(.*\)  # (.*)", code)
        same(
            "output",
            [line for line in printed.splitlines() if line in promised][: len(promised)],
            promised,
        )


@case_named("pytest-plugin")
def verdict_in_a_failed_test(case):
    case.need_packages("torch", "pytest")
    (case.folder / "test_index.py").write_text(
        "import torch\n"
        "def test_index():\n"
        "    torch.ones(4).cuda()[torch.tensor([9]).cuda()].item()\n"
    )
    command = [sys.executable, "-m", "pytest", "--cutape", "test_index.py"]
    report = case.execute(*command, environment=installed(case), status=1).stdout
    said = report.partition("- cutape -")[2]
    for part in ("CUDA_ERROR_ASSERT", "index_elementwise_kernel", "the trace is in"):
        require(part in said, f"the report lacks {part}: {said[:600]}")
