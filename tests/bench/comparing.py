"""How long `diff` takes on two long traces, and on snapshots. It uses the simulated driver."""

import json
import os
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from bench import PATIENCE_SECONDS, PROGRAMS, Bench, BrokenError, Command

CALLS = 10_000_000
# The queries before each launch. PyTorch makes about 14. Launches are the dearest calls to read.
MIXES = {"calls of a training job": 14, "launches": 0}
# What long_run.c plants in a changed run: a scalar, an insertion, and a last call that fails.
PLANTED = {"argument": 1, "only-in-b": 100, "status": 1}
# Of tensor_steps.c: three before and after each launch.
SAVED_BUFFERS = 700 * 6


@dataclass
class Measured:
    output: str
    seconds: float
    cpu_seconds: float
    peak_mib: float


def measure(bench: Bench, command: Command, status: int = 0) -> Measured:
    output = bench.fresh("output")
    start = time.monotonic()
    with output.open("wb") as out:
        child = subprocess.Popen(command, env=bench.variables, stdout=out, stderr=out)
    watchdog = threading.Timer(PATIENCE_SECONDS, child.kill)
    watchdog.start()
    _, child.returncode, usage = os.wait4(child.pid, 0)
    seconds = time.monotonic() - start
    watchdog.cancel()
    text = output.read_text()
    if os.waitstatus_to_exitcode(child.returncode) != status:
        raise BrokenError(f"{command[1]} ended with wait status {child.returncode}: {text[-800:]}")
    return Measured(text, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def built(bench: Bench, name: str) -> Path:
    program, driver = bench.scratch / name, bench.simulated_driver()
    if not program.exists():
        linking = ["-pthread", f"-L{driver.parent}", f"-l:{driver.name}"]
        bench.output(["cc", "-O2", "-o", program, PROGRAMS / f"{name}.c", *linking])
    return program


def record(
    bench: Bench, queries: int, *words: str, calls: int = CALLS, cutape: Path | None = None
) -> Path:
    program, trace, driver = (
        built(bench, "long_run"),
        bench.fresh("trace"),
        bench.simulated_driver(),
    )
    command: Command = [program, str(calls), str(queries), *words]
    bench.output(bench.recording(command, trace, driver, cutape))
    return trace


def diff(bench: Bench) -> None:
    for mix, queries in MIXES.items():
        first = record(bench, queries)
        for how, words, expected in [("equal", [], {}), ("changed", ["changed"], PLANTED)]:
            second = record(bench, queries, *words)
            command: Command = [bench.cutape, "diff", first, second, "--json"]
            run = measure(bench, command, int(bool(expected)))
            verdict = json.loads(run.output.splitlines()[-1])
            if verdict["counts"] != expected or min(verdict["calls"]) < CALLS:
                raise BrokenError(f"diff of {how} runs gave {verdict}")
            bench.figures.add(f"diff, {CALLS:,} {mix}, {how}", [run.seconds], "s", at_most=20)
            bench.figures.add("its CPU time", [run.cpu_seconds], "s")
            bench.figures.add("its memory", [run.peak_mib], "MiB", at_most=1024)
            shutil.rmtree(second)
        shutil.rmtree(first)


def snapshots(bench: Bench) -> None:
    program, driver = built(bench, "tensor_steps"), bench.simulated_driver()

    def recorded(seed: int) -> Path:
        trace = bench.fresh("trace")
        options: Command = ["--out", trace, "--driver", driver, "--snapshot", "."]
        bench.output([bench.cutape, "run", *options, "--", program, str(seed)])
        return trace

    first = recorded(0)
    for seed, how in enumerate(["equal", "all numbers different"]):
        command: Command = [bench.cutape, "diff", first, recorded(seed), "--json"]
        runs = [measure(bench, command, seed) for _ in range(3)]
        verdict = json.loads(runs[0].output.splitlines()[-1])
        if verdict["buffers"] != SAVED_BUFFERS or ("buffer" in verdict["counts"]) != bool(seed):
            raise BrokenError(f"diff of {how} snapshots gave {verdict}")
        seconds = [run.seconds for run in runs]
        bench.figures.add(f"diff, two steps of snapshots, {how}", seconds, "s", at_most=5)
        bench.figures.add("its memory", [run.peak_mib for run in runs], "MiB", at_most=1024)
