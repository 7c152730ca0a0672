"""Runs cutape on real programs and a real GPU. See --help."""

import argparse
import concurrent.futures
import fnmatch
import os
import sys
import tempfile
import time
from pathlib import Path

import cases
import evidence
from case import CASES, Case
from machine import Machine

# What the failures may print together. Their full text goes to the log under --out.
FAILURE_CHARACTERS = 8500
# No other case may be using the GPU. The first two time it, the third waits for it at each tiny
# call, ncu can fail to prepare a kernel while the other cases run, and the census fills the cores.
ALONE = [
    "gpu-time-profiler",
    "gpu-time-totals",
    "netlib",
    "ncu",
    "stored-under-ncu",
    "run-under-ncu",
    "replay-census",
]


def parse_options():
    parser = argparse.ArgumentParser(description="Runs cutape on real programs and a real GPU.")
    parser.add_argument("--cutape", type=Path, help="the binary to test")
    parser.add_argument("--wheels", type=Path, help="holds cu11/ and cu12/, each with a libcudart")
    parser.add_argument("--out", type=Path, help="gets the full log and the smaller traces")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--time-limit", type=float, default=100, help="seconds for each case")
    parser.add_argument("--list", action="store_true", help="print the cases and run none")
    parser.add_argument("names", nargs="*", metavar="CASE", help="a name, topic or shell pattern")
    options = parser.parse_args()
    for name in options.names:
        if not select([name]):
            parser.error(f"no case is called {name}: see --list")
    if not options.list and not (options.cutape and options.cutape.is_file()):
        parser.error("--cutape must name the cutape binary")
    return options


def select(names):
    """The chosen cases, slow topics first."""
    chosen = [
        entry
        for entry in CASES
        if not names or any(n == entry.topic or fnmatch.fnmatch(entry.name, n) for n in names)
    ]
    return sorted(chosen, key=lambda entry: cases.TOPICS.index(entry.topic))


def print_failures(failed):
    left = FAILURE_CHARACTERS
    ordered = sorted(failed, key=lambda case: sum(map(len, case.failures)))
    for done, case in enumerate(ordered):
        share = left // (len(ordered) - done) // len(case.failures)
        lines = [evidence.shorten(failure, max(share, 60)) for failure in case.failures]
        text = f"--- {case.name}\n" + "\n".join(lines)
        text = evidence.shorten(text, left // (len(ordered) - done))
        left -= len(text)
        print(text)


def main():
    sys.stdout.reconfigure(line_buffering=True)
    options = parse_options()
    chosen = select(options.names)
    if options.list:
        for entry in chosen:
            print(f"{entry.topic:19}{entry.name}")
        return 0

    start = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="cutape-gpu-", ignore_cleanup_errors=True) as scratch,
        Machine(options.cutape, options.wheels, Path(scratch)) as machine,
    ):
        print(machine.describe())
        running = [Case(entry, machine, options.time_limit) for entry in chosen]
        log = evidence.Log(options.out)
        with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
            together = [case for case in running if case.name not in ALONE]
            try:
                for batch in [together, *([case] for case in running if case.name in ALONE)]:
                    futures = [pool.submit(case.perform) for case in batch]
                    for future in concurrent.futures.as_completed(futures):
                        print(future.result().headline())
                        log.add(future.result())
            except KeyboardInterrupt:
                for case in running:
                    case.cancel()
                print("interrupted: the cases that were left count as failed")
        failed = [case for case in running if case.failures]
        skipped = [case for case in running if case.skipped and not case.failures]
        print_failures(failed)
        if options.out:
            evidence.pack_traces(running, options.out / "gpu-traces.tar.gz")
    passed = len(running) - len(failed) - len(skipped)
    seconds = time.monotonic() - start
    print(f"{passed} passed, {len(failed)} failed, {len(skipped)} skipped in {seconds:.0f} s")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
