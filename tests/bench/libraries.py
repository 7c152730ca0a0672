"""What --libraries adds to a library's call, and to the launch-bound training step."""

import statistics
from functools import partial
from pathlib import Path

from bench import PROGRAMS, Bench, Command, Player, finish_all, take_turns
from figures import against_the_others, differences, ratios
from training import PROGRAM, need_torch

STAND_IN = PROGRAMS.parent.parent / "libraries/stand_in.c"


def in_pairs(
    bench: Bench, command: Command, driver: Path, pairs: int
) -> tuple[list[Player], list[Path]]:
    """Recorded processes that are ready, of which every second has --libraries."""
    variables = bench.loading(driver) | {"PYTHONHASHSEED": "0"}
    traces = [bench.fresh("trace") for _ in range(2 * pairs)]
    players = [
        bench.start(
            bench.recording(command, trace, driver),
            variables | ({"CUTAPE_LIBRARIES": "all"} if index % 2 else {}),
        )
        for index, trace in enumerate(traces)
    ]
    for player in players:
        player.wait_until_ready()
    return players, traces


def calls(bench: Bench) -> None:
    """The stand-in does next to nothing, and so adds the least noise."""
    pairs, rounds, count = 5, 30, 1000
    driver, program = bench.simulated_driver(), bench.fresh("products")
    library = bench.scratch / "libcublasLt.so.13"
    shared = ["-shared", "-fPIC", "-DcublasLt"]
    bench.output(["cc", "-O2", *shared, "-o", library, STAND_IN, driver])
    bench.output(["cc", "-O2", "-o", program, PROGRAMS / "products.c", library, driver])
    players, traces = in_pairs(bench, [program], driver, pairs)
    samples = take_turns(rounds, *(partial(player.ask, "products", count) for player in players))
    finish_all(players)
    costs = [statistics.median(times) for times in samples]
    bench.figures.add("a call without --libraries, with a part of a launch", costs[0::2], "ns")
    bench.figures.add("--libraries adds to it", differences(costs[1::2], costs[0::2]), "ns")
    bench.expect_recorded(traces[1], cublasLtMatmul=(rounds + 1) * count)


def step(bench: Bench) -> None:
    need_torch(bench)
    players, traces = in_pairs(bench, [*PROGRAM, "turns"], bench.driver, 6)
    samples = take_turns(40, *(partial(player.ask, "steps", 2) for player in players))
    finish_all(players)
    costs = [statistics.mean(times) for times in samples]
    figures = bench.figures
    figures.add("the step without, against the others", against_the_others(costs[0::2]), "x")
    figures.add("the step with --libraries", ratios(costs[1::2], costs[0::2]), "x", at_most=1.02)
    made = sum(row["calls"] for row in bench.summary(traces[1])["libraries"])
    figures.remark(f"a process made {made:,} calls into libraries")
