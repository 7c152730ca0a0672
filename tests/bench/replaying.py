"""How fast `--replayable` saves uploads, and how fast and in what memory a run replays."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from bench import PROGRAMS, Bench, BrokenError, Command
from scale import time_command
from training import PROGRAM, need_torch

STEPS = 100
UPLOAD_BYTES = 2 << 30


def record(bench: Bench, command: Command) -> tuple[Path, float]:
    """The trace of a program, and the number that it prints last."""
    trace = bench.fresh("trace")
    recording = bench.recording(command, trace, flags="--replayable")
    return trace, float(bench.output(recording).split()[-1])


def replay(bench: Bench, trace: Path) -> dict[str, Any]:
    command: Command = [bench.cutape, "replay", trace, "--driver", bench.driver, "--json"]
    report: dict[str, Any] = json.loads(bench.output(command))
    if report["first_difference"]:
        raise BrokenError(report["message"])
    return report


def steps(bench: Bench) -> None:
    """The program's time is that of an untraced run, from its first step to its last."""
    need_torch(bench)
    command: Command = [*PROGRAM, str(STEPS)]
    own = float(bench.output(command, bench.loading(bench.driver)))
    report = replay(bench, record(bench, command)[0])
    bench.torch_is_cached = True
    bench.figures.add(
        "a replay against the program's steps", [report["duration_ns"] / own], "x", at_most=1
    )
    bench.figures.remark(f"{report['launches']:,} launches in {report['duration_ns'] / 1e9:.2f} s")


def uploads(bench: Bench) -> None:
    """The time runs until the process has ended, so all is written. The numbers are random."""
    command: Command = [sys.executable, PROGRAMS / "uploads.py", str(UPLOAD_BYTES)]
    trace, start = record(bench, command)
    seconds = time.time() - start
    stored = sum(path.stat().st_size for path in trace.rglob("replay.zst"))
    if stored < UPLOAD_BYTES / 2:
        raise BrokenError(f"only {stored} bytes were saved")
    bench.figures.add("uploads are saved at", [UPLOAD_BYTES / seconds / 1e9], "GB/s", at_least=1)


def memory(bench: Bench) -> None:
    """On the simulated driver, with one launch in eight calls."""
    driver, peaks = bench.simulated_driver(), []
    for calls in (1_000_000, 10_000_000):
        trace = bench.fresh("trace")
        recording = bench.recording([bench.calls_program], trace, driver, flags="--replayable")
        player = bench.start(recording)
        player.wait_until_ready()
        player.ask("mixed", calls)
        player.finish()
        seconds, peak = time_command(bench, [bench.cutape, "replay", trace, "--driver", driver])
        peaks.append(peak)
        bench.figures.remark(f"{calls:,} calls replay in {seconds:.1f} s and {peak:.0f} MiB")
    bench.figures.add("memory for ten times the calls", [peaks[1] / peaks[0]], "x", at_most=1.1)
