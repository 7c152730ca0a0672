"""What the stacks of a Python program 50 frames deep add to a launch."""

import json
import statistics
import sys
from functools import partial
from pathlib import Path

from bench import PROGRAMS, Bench, BrokenError, Player, finish_all, take_turns
from call_cost import warm_launches
from figures import differences

FRAMES = 50


def in_pairs(bench: Bench, pairs: int, name: str, value: str) -> tuple[list[Player], list[Path]]:
    """Processes that are ready, of which every second has this variable.

    The driver takes no part in a stack's cost, and the simulated one adds the least noise.
    """
    library, driver = bench.fresh("calls.so"), bench.simulated_driver()
    flags = ["-O2", "-pthread", "-shared", "-fPIC", "-Dmain=serve"]
    bench.output(["cc", *flags, "-o", library, PROGRAMS / "calls.c", "-ldl"])
    command = [sys.executable, str(PROGRAMS / "at_depth.py"), str(library), str(FRAMES)]
    traces = [bench.fresh("trace") for _ in range(2 * pairs)]
    players = [
        bench.start(
            bench.recording(command, trace, driver),
            bench.variables | ({name: value} if index % 2 else {}),
        )
        for index, trace in enumerate(traces)
    ]
    for player in players:
        player.wait_until_ready()
    return players, traces


def stack(bench: Bench) -> None:
    pairs, rounds, count = 5, 30, 2000
    players, traces = in_pairs(bench, pairs, "CUTAPE_NO_PYTHON", "1")
    samples = take_turns(rounds, *(partial(warm_launches, player, count) for player in players))
    finish_all(players)
    costs = [statistics.median(times) for times in samples]
    bench.figures.add("a launch with --no-python", costs[1::2], "ns")
    added = differences(costs[0::2], costs[1::2])
    bench.figures.add(f"a stack of {FRAMES} frames, added", added, "ns", at_most=300)

    rows = bench.summary(traces[0])["lines"]
    waits = bench.output([bench.cutape, "show", traces[0], "--json", "--only", "cuCtxSynchronize"])
    found = sum(row["launches"] for row in rows), len(json.loads(waits.splitlines()[0])["python"])
    if found != (2 * (rounds + 1) * count, FRAMES):
        raise BrokenError(f"the launches that have a stack, and its frames, are {found}")


def native(bench: Bench) -> None:
    """What --backtrace adds to a launch under the interpreter's own frames."""
    pairs, rounds, count = 3, 15, 1000
    players, traces = in_pairs(bench, pairs, "CUTAPE_BACKTRACE", "Launch")
    samples = take_turns(rounds, *(partial(warm_launches, player, count) for player in players))
    finish_all(players)
    costs = [statistics.median(times) for times in samples]
    entries = min(traces[1].glob("*/catalog.jsonl")).read_text().splitlines()
    depth = max(len(json.loads(entry).get("frames", [])) for entry in entries)
    added = differences(costs[1::2], costs[0::2])
    bench.figures.add(f"a native stack of {depth} frames, added", added, "ns")
