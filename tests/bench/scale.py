"""Long jobs: the recorder's memory, and the readers' speed. These use the simulated driver."""

import fcntl
import json
import os
import subprocess
import threading
import time
from pathlib import Path

from bench import PATIENCE_SECONDS, Bench, BrokenError, Command
from figures import differences, scaled

MIB = 1 << 20
LONG_TRACE_CALLS = 100_000_000
SHORT_LIVED_THREADS = 10_000
LINES_TO_READ = 10_000_000
# "Flat" leaves room for the allocator and for one more chunk, not for a cost by call or thread.
FLAT_MIB = 2


def record_in_tenths(bench: Bench, command: str, total: int, live: int) -> tuple[Path, list[float]]:
    """A trace, and the recorder's peak of resident MiB after each tenth of the work."""
    trace = bench.fresh("trace")
    untraced, traced = bench.start_pair(trace, bench.simulated_driver())
    bare, recorded = (
        [player.ask(command, total // 10, live) for _ in range(10)] for player in (untraced, traced)
    )
    traced.finish()
    return trace, scaled(differences(recorded, bare), MIB)


def judge_memory(bench: Bench, work: str, peaks: list[float], live_threads: int) -> None:
    bench.figures.add(f"recorder's memory, {work}", peaks[-1:], "MiB", at_most=32 + live_threads)
    growth = [peaks[-1] - peaks[0]]
    bench.figures.add("its growth after the first tenth", growth, "MiB", at_most=FLAT_MIB)


def record_long_trace(bench: Bench) -> tuple[Path, list[float]]:
    trace, peaks = record_in_tenths(bench, "mixed", LONG_TRACE_CALLS, 1)
    eighth = LONG_TRACE_CALLS // 8
    bench.expect_recorded(trace, cuCtxGetCurrent=7 * eighth, cuCtxSetCurrent=eighth + 1)
    bench.long_trace = trace
    return trace, peaks


def memory(bench: Bench) -> None:
    _, peaks = record_long_trace(bench)
    judge_memory(bench, f"{LONG_TRACE_CALLS:,} calls", peaks, 1)


def threads(bench: Bench) -> None:
    total, at_once = SHORT_LIVED_THREADS, 8
    trace, peaks = record_in_tenths(bench, "churn", total, at_once)
    judge_memory(bench, f"{total:,} threads", peaks, at_once + 1)
    bench.expect_recorded(trace, cuCtxGetCurrent=10 * total, cuCtxSetCurrent=total + 1)


def time_command(bench: Bench, command: Command, status: int = 0) -> tuple[float, float]:
    """Seconds, and the peak of resident MiB."""
    start = time.monotonic()
    child = subprocess.Popen(command, env=bench.variables, stdout=subprocess.DEVNULL)
    watchdog = threading.Timer(PATIENCE_SECONDS, child.kill)
    watchdog.start()
    # Popen.wait would not tell this child's memory from that of the others.
    _, child.returncode, usage = os.wait4(child.pid, 0)
    watchdog.cancel()
    if os.waitstatus_to_exitcode(child.returncode) != status:
        raise BrokenError(f"{command[1]} ended with wait status {child.returncode}")
    return time.monotonic() - start, usage.ru_maxrss / 1024


def time_show(bench: Bench, trace: Path, cutape: Path) -> tuple[float, float]:
    """Milliseconds to the first line, and lines a second from then on, through a pipe."""
    command: Command = [cutape, "show", trace]
    start = time.monotonic()
    with subprocess.Popen(command, env=bench.variables, stdout=subprocess.PIPE) as child:
        assert child.stdout
        watchdog = threading.Timer(PATIENCE_SECONDS, child.kill)
        watchdog.start()
        pipe = child.stdout.fileno()
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, MIB)
        while b"\n" not in (block := os.read(pipe, MIB)) and block:
            pass
        first, lines = time.monotonic(), 0
        while lines < LINES_TO_READ and (block := os.read(pipe, MIB)):
            lines += block.count(b"\n")
        seconds = time.monotonic() - first
        watchdog.cancel()
    if lines < LINES_TO_READ:
        raise BrokenError(f"show ended after {lines:,} lines")
    return (first - start) * 1000, lines / seconds


def launch_speeds(bench: Bench) -> list[float]:
    """Launches are the slowest of the frequent calls to read."""
    trace, count = bench.fresh("trace"), 2_000_000
    player = bench.start(bench.recording([bench.calls_program], trace, bench.simulated_driver()))
    player.wait_until_ready()
    player.ask("launch", count)
    player.finish()
    summary: Command = [bench.cutape, "summary", trace]
    return [count / 1e6 / time_command(bench, summary)[0] for _ in range(3)]


def readers(bench: Bench) -> None:
    trace = bench.long_trace or record_long_trace(bench)[0]
    figures = bench.figures
    summary: Command = [bench.cutape, "summary", trace]
    seconds, peaks = zip(*(time_command(bench, summary) for _ in range(3)), strict=True)
    speeds = [LONG_TRACE_CALLS / 1e6 / taken for taken in seconds]
    figures.add("summary", speeds, "million calls a second", at_least=10)
    figures.add("summary's memory", peaks, "MiB", at_most=256)
    why: Command = [bench.cutape, "why", trace]
    slowdowns = [time_command(bench, why)[0] / time_command(bench, summary)[0] for _ in range(3)]
    figures.add("why, against summary", slowdowns, "times as long", at_most=1.5)
    figures.add(
        "summary, on launches alone", launch_speeds(bench), "million calls a second", at_least=15
    )
    waits, rates = zip(*(time_show(bench, trace, bench.cutape) for _ in range(3)), strict=True)
    figures.add("show's first line", waits, "ms", at_most=100)
    figures.add("show", scaled(rates, 1e6), "million lines a second", at_least=2)


def ranks(bench: Bench) -> None:
    """Each rank makes as many calls as 30 launch-bound steps. One meets an error, and gives up."""
    trace, count, culprit = bench.fresh("trace"), 1024, 700
    rank = """printf 'mixed 190000 1\\nlaunch 10000 1\\n' | RANK=$0 "$1" """
    fails = f"[ $0 = {culprit} ] && export CUTAPE_INJECT=cuLaunchKernel:INVALID_VALUE@9000; "
    job = f"""seq 0 {count - 1} | xargs -P "$(nproc)" -I % sh -c "$0" % "$1"; true"""
    command: Command = ["sh", "-c", job, fails + rank, bench.calls_program]
    bench.output(bench.recording(command, trace, bench.simulated_driver()))
    why: Command = [bench.cutape, "why", trace, "--json"]
    verdict = json.loads(subprocess.run(why, capture_output=True, check=False).stdout)
    if verdict.get("rank") != culprit or len(list(trace.glob("*/calls.bin"))) != count:
        raise BrokenError(f"why did not find rank {culprit} of {count}: {verdict['title']}")
    seconds, peaks = zip(*(time_command(bench, why, 1) for _ in range(3)), strict=True)
    bench.figures.add(f"why, on {count:,} ranks", seconds, "s", at_most=5)
    bench.figures.add("its memory", peaks, "MiB", at_most=1024)
