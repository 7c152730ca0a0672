"""What instrumenting costs on kernels that run for over 100 µs, and what the advice gains."""

import json
import shutil
import statistics
import subprocess
from pathlib import Path

from bench import PATIENCE_SECONDS, PROGRAMS, Bench, BrokenError, SkipError

LONG_NS = 100_000


def build(bench: Bench) -> Path:
    compiler = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
    if not compiler:
        raise SkipError("it needs nvcc")
    program = bench.fresh("fenced")
    # NVIDIA's wheels keep the runtime in lib/, where nvcc does not look.
    libraries = f"-L{Path(compiler).resolve().parent.parent}/lib"
    bench.output([compiler, "-arch=sm_75", libraries, "-o", program, PROGRAMS / "fenced.cu"])
    return program


def fences(bench: Bench) -> None:
    bench.need_gpu()
    done = subprocess.run(
        [bench.cutape, "fences", "--json", "--verify", "--runs", "9", "--", build(bench)],
        env=bench.variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    if done.returncode != 1 or done.stderr:
        raise BrokenError(f"cutape fences ended with {done.returncode}: {done.stderr[-800:]}")
    slowdowns, shadows = [], []
    for report in map(json.loads, done.stdout.splitlines()):
        (launch,) = report["launches"]
        name, verified = report["kernel"], launch["verification"]
        if launch["original_ns"] < LONG_NS:
            bench.figures.remark(f"{name} runs for under 100 µs here, and is left out")
            continue
        if "differs" in (launch["outputs"], verified and verified["outputs"]):
            raise BrokenError(f"{name} gave other outputs: {launch}")
        runs = f"{launch['original_ns'] / 1000:.0f} µs, {len(launch['instrumented_ns'])} runs"
        slowdowns.append(bench.figures.add(f"{name} ({runs})", [launch["slowdown"]], "x"))
        shadows.append(launch["shadow_bytes"] / launch["tracked_bytes"])
        if verified:
            bench.figures.add("  speed-up from the advice", [verified["speedup"]], "x")
    mean = statistics.geometric_mean(slowdowns)
    bench.figures.add("slowdown of all runs together, geometric mean", [mean], "x", at_most=20)
    bench.figures.add("shadow over tracked memory, largest", [max(shadows)], "x", at_most=2)
