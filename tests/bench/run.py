"""Measures what recording costs and how fast traces are read, against the targets. See --help."""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import baseline
import call_cost
import comparing
import decoding
import features
import fences
import growth
import large_model
import libraries
import offload
import profiling
import python_package
import python_stacks
import replaying
import report
import scale
import training
from bench import Bench, BrokenError, SkipError
from figures import Figures

PARTS: dict[str, Callable[[Bench], None]] = {
    "calls": call_cost.calls,
    "launch": call_cost.launch,
    "drop-in": call_cost.drop_in,
    "python-stack": python_stacks.stack,
    "native-stack": python_stacks.native,
    "library-calls": libraries.calls,
    "step": training.step,
    "logged-step": training.logged_step,
    "library-step": libraries.step,
    "features": features.features,
    "profiling": profiling.profiling,
    "whole-run": training.whole_run,
    "decoding": decoding.decoding,
    "large-model": large_model.large_model,
    "large-step": large_model.switched,
    "replay": replaying.steps,
    "uploads": replaying.uploads,
    "replay-memory": replaying.memory,
    "memory": scale.memory,
    "threads": scale.threads,
    "readers": scale.readers,
    "ranks": scale.ranks,
    "report": report.report,
    "export": python_package.export,
    "import": python_package.importing,
    "diff": comparing.diff,
    "diff-snapshots": comparing.snapshots,
    "growth": growth.growth,
    "keep": growth.keep,
    "fences": fences.fences,
    "gemm": offload.gemm,
    "managed": offload.managed,
}
GROUPS = {
    "offload": ["gemm", "managed"],
    "gpu": [
        "calls",
        "launch",
        "drop-in",
        "step",
        "logged-step",
        "library-step",
        "features",
        "profiling",
        "whole-run",
        "decoding",
        "large-model",
        "large-step",
        "replay",
        "uploads",
        "fences",
    ],
    "host": [
        "python-stack",
        "native-stack",
        "library-calls",
        "memory",
        "threads",
        "replay-memory",
        "readers",
        "ranks",
        "report",
        "export",
        "import",
        "diff",
        "diff-snapshots",
        "growth",
        "keep",
    ],
}


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).resolve()


def parse_options() -> argparse.Namespace:
    groups = "; ".join(f"{group} = {' '.join(parts)}" for group, parts in GROUPS.items())
    parser = argparse.ArgumentParser(
        description="Measures cutape against its targets. Traces go under TMPDIR.",
        epilog="Exits with 1 if a target is missed or a part breaks.",
    )
    parser.add_argument("--cutape", type=existing_file, required=True, help="a release build")
    parser.add_argument(
        "--baseline",
        type=existing_file,
        metavar="BINARY",
        help="an earlier cutape. Each row's target is then to be no slower, beyond the noise",
    )
    parser.add_argument("--driver", type=existing_file, help="default: real, else simulated")
    parser.add_argument("--rival", type=existing_file, help="another tracer's drop-in library")
    parser.add_argument("--out", type=Path, help="gets bench.jsonl, with every sample")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"a part or a group: {groups}")
    options = parser.parse_args()
    for name in options.parts:
        if name not in PARTS | GROUPS:
            parser.error(f"no part is called {name}: {groups}")
        if options.baseline and name in PARTS and name not in baseline.PARTS:
            parser.error(f"--baseline measures only {' '.join(baseline.PARTS)}")
    return options


def measure(bench: Bench, name: str, part: Callable[[Bench], None]) -> bool:
    """Runs one part, and tells whether it worked or was skipped."""
    print(f"== {name}")
    start = time.monotonic()
    try:
        with bench.part():
            part(bench)
    except SkipError as reason:
        bench.figures.remark(f"skipped: {reason}")
        return True
    except (BrokenError, OSError, ValueError, KeyError, subprocess.TimeoutExpired) as error:
        print(f"BROKEN {type(error).__name__}: {error}")
        return False
    bench.figures.remark(f"took {time.monotonic() - start:.0f} s")
    return True


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    options = parse_options()
    names = [part for name in options.parts or PARTS for part in GROUPS.get(name, [name])]
    parts = baseline.PARTS if options.baseline else PARTS
    names = [name for name in names if name in parts]
    figures = Figures(options.out and options.out / "bench.jsonl")
    with tempfile.TemporaryDirectory(prefix="cutape-bench-") as scratch:
        try:
            bench = Bench(options.cutape, options.baseline, options.rival, Path(scratch), figures)
            print(f"{len(os.sched_getaffinity(0))} cores, {bench.choose_driver(options.driver)}")
        except (BrokenError, OSError) as error:
            print(f"cannot start: {error}", file=sys.stderr)
            return 2
        broken = [name for name in names if not measure(bench, name, parts[name])]
    verdicts = [row.met for row in figures.rows]
    print(f"{verdicts.count(True)} met, {verdicts.count(False)} missed, {len(broken)} parts broken")
    return 1 if broken or False in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
