"""The report of a long trace stays small and quick. This uses the simulated driver."""

import shutil

from bench import Bench, BrokenError
from comparing import CALLS, MIXES, measure, record


def report(bench: Bench) -> None:
    for mix, queries in MIXES.items():
        trace, page = record(bench, queries, "changed"), bench.fresh("report")
        if (calls := bench.summary(trace)["calls"]) < CALLS:
            raise BrokenError(f"the trace has only {calls:,} calls")
        run = measure(bench, [bench.cutape, "report", trace, "--out", page])
        if "cuMemFree_v2 failed" not in run.output:
            raise BrokenError(f"the verdict is not the planted failure: {run.output}")
        megabytes = page.stat().st_size / 1e6
        bench.figures.add(f"report of {CALLS:,} {mix}", [megabytes], "MB", at_most=20)
        bench.figures.add("time to write it", [run.seconds], "s")
        bench.figures.add("its CPU time", [run.cpu_seconds], "s")
        bench.figures.add("its memory", [run.peak_mib], "MiB")
        shutil.rmtree(trace)
