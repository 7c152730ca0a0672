"""Cost grows linearly with a program's size, and `--keep` adds little to plain recording.

These use a driver that does no work, so that nothing hides the cost of cutape.
"""

import functools
import json
import resource
import shutil
from pathlib import Path

from bench import PROGRAMS, Bench, BrokenError, Command, take_turns
from figures import ratios

GROWTH = 10
MOST_SLOWDOWN = 15
LIVE_ALLOCATIONS = 100_000
KEEP_BYTES = 1 << 20
# An address, a size and the time of the call, with no compression at all.
COMPACT_ALLOCATION_BYTES = 24

# For each workload of programs/growth.c: what grows, its smaller size, and the readers to time.
READ_WORKLOADS = {
    "unloads": ("live allocations and module unloads", 1_000, ["summary", "check"]),
    "kernels": ("kernels in one PTX module", 4_000, ["check"]),
    "mappings": ("adjacent mappings and copies", 2_000, ["check"]),
    "graph-frees": ("graph nodes and launches between frees", 5_000, ["check"]),
    "graph-updates": ("graph nodes and launches between updates", 5_000, ["summary", "check"]),
}
PROCESSES = 100


class Workloads:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        folder = bench.fresh("workloads")
        folder.mkdir()
        driver, self.program = folder / "libcuda.so.1", folder / "growth"
        shared = ["-shared", "-fPIC", "-Wl,-Bsymbolic-functions,-soname,libcuda.so.1"]
        bench.output(["cc", "-O2", *shared, "-o", driver, PROGRAMS / "../../drivers/instant.c"])
        bench.output(["cc", "-O2", "-o", self.program, PROGRAMS / "growth.c", driver])
        # Drop-in mode, so that the time holds none of the reading that `run` ends with.
        self.variables = bench.variables | {
            "LD_LIBRARY_PATH": bench.output([bench.cutape, "lib-dir"]),
            "ZLUDA_CUDA_LIB": str(driver),
            "CUTAPE_TEXT": "0",
        }

    def seconds(self, command: Command, **variables: str) -> float:
        """The processor time of a command and its children."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.bench.output(command, self.variables | variables if variables else None)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def record(self, workload: str, size: int, trace: Path, **variables: str) -> float:
        shutil.rmtree(trace, ignore_errors=True)
        command: Command = [self.program, workload, str(size)]
        return self.seconds(command, CUTAPE_OUT=str(trace), **variables)

    def read(self, reader: str, trace: Path) -> float:
        return self.seconds([self.bench.cutape, reader, trace])


def judge_growth(bench: Bench, name: str, small: list[float], large: list[float]) -> None:
    name = f"{name}, {GROWTH} times as many"
    bench.figures.add(name, ratios(large, small), "times as long", at_most=MOST_SLOWDOWN)


def growth(bench: Bench) -> None:
    workloads = Workloads(bench)
    traces = [bench.fresh("trace"), bench.fresh("trace")]
    for workload, (what, size, readers) in READ_WORKLOADS.items():
        for trace, factor in zip(traces, (1, GROWTH), strict=True):
            workloads.record(workload, factor * size, trace)
        for reader in readers:
            turns = [functools.partial(workloads.read, reader, trace) for trace in traces]
            judge_growth(bench, f"{reader} of {what}", *take_turns(3, *turns))
    record = functools.partial(workloads.record, "processes", trace=traces[0])
    turns = [functools.partial(record, factor * PROCESSES) for factor in (1, GROWTH)]
    judge_growth(bench, "recording processes of one name", *take_turns(1, *turns))


def keep(bench: Bench) -> None:
    workloads = Workloads(bench)
    whole, kept = bench.fresh("trace"), bench.fresh("trace")
    for workload, freed in (("churn", "the newest"), ("turnover", "the oldest")):
        record = functools.partial(workloads.record, workload, LIVE_ALLOCATIONS)
        plain, keeping = take_turns(
            7,
            functools.partial(record, whole),
            functools.partial(record, kept, CUTAPE_KEEP=str(KEEP_BYTES)),
        )
        name = f"--keep, {LIVE_ALLOCATIONS:,} live allocations, freeing {freed}"
        bench.figures.add(name, ratios(keeping, plain), "times plain recording", at_most=1.5)

        files = [path for path in kept.rglob("*") if path.is_file()]
        extra = (sum(path.stat().st_size for path in files) - KEEP_BYTES) / LIVE_ALLOCATIONS
        bench.figures.add(
            "its extra space", [extra], "bytes an allocation", at_most=COMPACT_ALLOCATION_BYTES
        )
        summary = json.loads(bench.output([bench.cutape, "summary", kept, "--json"]))
        if not summary["cut"] or summary["memory"]["allocations"] != 4 * LIVE_ALLOCATIONS:
            raise BrokenError(f"the checkpoints do not hold the allocations: {summary['memory']}")
