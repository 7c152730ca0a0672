"""`cutape fences` gives each fence of fences.cu the verdict that stands on its line."""

import json
import re
import time
from pathlib import Path
from typing import Any

from capsules import capture
from case import Case, SkipError, case_named, require, same
from machine import PROGRAMS
from toolchain import nvcc

SOURCE = PROGRAMS / "fences.cu"
ADVICE = {"not-guaranteed": 1, "remove": 2, "block-scope": 3}

Report = dict[str, Any]


def expectations() -> dict[str, dict[int, str]]:
    """For each kernel, the verdict on each line."""
    verdicts = "|".join([*ADVICE, "needed", "withheld", "system-scope", "not-exercised"])
    found: dict[str, dict[int, str]] = {}
    kernel = ""
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1):
        if start := re.match(r'KERNEL\((\w+)|extern "C" __global__ void (\w+)', line):
            kernel = start[1] or start[2]
        if note := re.search(rf"[;)] // ({verdicts})(?: in (.*))?$", line):
            for name in (note[2] or kernel).split():
                found.setdefault(name, {})[number] = note[1]
    return found


EXPECTED = expectations()


def program(case: Case, flag: str = "-lineinfo") -> Path:
    if case.machine.device["major"] < 8:
        raise SkipError("the kernels need compute capability 8.0")
    return Path(nvcc(case, f"fences{flag}", flag, SOURCE))


def capsules(case: Case, kernel: str, flag: str = "-lineinfo") -> list[Path]:
    command = [program(case, flag)]
    found = case.machine.once(
        ("fences", flag), lambda: capture(case, command, "--capture", ".@1-2")[0]
    )
    return [path for path in found if re.fullmatch(rf"\d+_{kernel}_\d+", path.stem)]


def analyse(case: Case, *words: str | Path) -> Report:
    process = case.execute(case.machine.cutape, "fences", "--json", *words, status=None)
    require(process.stdout, f"no report: {process.stderr[-600:]}")
    report: Report = json.loads(process.stdout)
    same("exit status", process.child.returncode, int(report["advice"] > 0))
    return report


def verdicts(report: Report) -> list[str]:
    return [fence["verdict"] for fence in report["fences"]]


def gets_its_verdicts(case: Case, kernel: str, flag: str) -> None:
    if kernel.startswith("sm_90") and case.machine.device["major"] < 9:
        raise SkipError("it needs compute capability 9.0")
    report = analyse(case, *capsules(case, kernel, flag))
    expected = EXPECTED[kernel]
    for fence in report["fences"]:
        with case.step(f"line {fence['line']}"):
            same(f"verdict ({fence['reason']})", fence["verdict"], expected.get(fence["line"]))
            same("variant", fence["variant"], ADVICE.get(fence["verdict"]))
            same("whether it ran", fence["executions"] > 0, fence["verdict"] != "not-exercised")
            if fence["verdict"] == "needed":
                same(f"accesses named ({fence['reason']})", len(fence["accesses"]), 2)
    same("lines", {fence["line"] for fence in report["fences"]}, set(expected))
    for launch in report["launches"]:
        require(launch["outputs"] == "identical", f"outputs: {launch}")
        require(launch["shadow_bytes"] <= 2 * launch["tracked_bytes"], f"shadow: {launch}")


for name in EXPECTED:
    case_named(f"fences-{name.replace('_', '-')}", name, "-lineinfo")(gets_its_verdicts)
for name in ["message_passing", "grid_barrier", "functions", "lock_in_block", "before_barrier"]:
    case_named(f"fences-debug-{name.replace('_', '-')}", name, "-G")(gets_its_verdicts)


@case_named("fences-no-lines-many", "many_fences", ["block-scope"] * 48 + ["needed"])
@case_named("fences-no-lines-warp", "warp_barrier", ["needed"] * 2)
@case_named("fences-no-lines-half-warp", "half_warp_barrier", ["needed"] * 2)
@case_named("fences-no-lines-named", "named_barrier", ["needed"] * 2)
@case_named("fences-no-lines-flag", "shared_flag", ["needed"] * 2)
@case_named("fences-no-lines-mbarrier", "memory_barrier", ["needed"] * 2)
def each_fence_of_a_line_counts(case: Case, kernel: str, expected: list[str]) -> None:
    report = analyse(case, *capsules(case, kernel, "-O3"))
    same("verdicts", verdicts(report), expected)
    same("lines", {fence["line"] for fence in report["fences"]}, {None})


@case_named("fences-inputs-combine")
def one_input_alone_gives_advice(case: Case) -> None:
    first, _ = capsules(case, "two_inputs")
    report = analyse(case, first)
    same("verdicts", verdicts(report), ["block-scope"] * 2)
    same("executions", [fence["executions"] for fence in report["fences"]], [4, 4])
    require(any("inputs seen" in remark for remark in report["remarks"]), report["remarks"])


@case_named("fences-verify")
def advice_is_applied_and_measured(case: Case) -> None:
    words = ["--verify", "--save-ptx", "advised", "--kernel", "lock_in_block"]
    report = analyse(case, *words, "--", program(case), "lock_in_block")
    found = report["launches"][0]["verification"]
    same("outputs and runs", (found["outputs"], found["runs"]), ("identical", 50))
    case.notes.append(f"speed-up {found['speedup']:.2f}x")
    saved = case.folder / report["saved_ptx"]
    case.execute(case.machine.cutape, "replay", *capsules(case, "lock_in_block"), "--module", saved)


@case_named("fences-variant-1")
def variant_1_is_applied_only_when_asked(case: Case) -> None:
    words: list[str | Path] = [*capsules(case, "only_atomics"), "--verify", "--runs", "5"]
    report = analyse(case, *words)
    same("applied", (report["applied"], report["launches"][0]["verification"]), (0, None))
    report = analyse(case, *words, "--apply-variant-1")
    same("applied", report["applied"], 2)
    same("runs", report["launches"][0]["verification"]["runs"], 5)


@case_named("fences-timeout")
def a_slow_kernel_is_ended(case: Case) -> None:
    words = ["--timeout", "0.5", "--out", "kept", "--", program(case), "slow"]
    start = time.monotonic()
    process = case.execute(case.machine.cutape, "fences", *words, status=2)
    for phrase in ["was ended", "still running after 500.0 ms"]:
        require(phrase in process.stderr, process.stderr)
    case.notes.append(f"ended in {time.monotonic() - start:.1f} s")


@case_named("fences-no-ptx")
def a_cubin_is_refused_with_a_hint(case: Case) -> None:
    native = case.machine.architecture
    virtual = native.replace("sm", "compute")
    command = nvcc(case, "only-cubin", f"-arch={virtual}", f"-code={native}", PROGRAMS / "axpy.cu")
    process = case.execute(case.machine.cutape, "fences", "--", command, status=2)
    require(f"arch={virtual},code={virtual}" in process.stderr, process.stderr)
