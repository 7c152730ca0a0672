"""What options cost a loop that decodes tokens with a CUDA graph."""

import statistics
import sys
from functools import partial

from bench import PROGRAMS, Bench, BrokenError, Command, finish_all, take_turns
from figures import against_the_others, scaled
from training import need_torch

PROGRAM: Command = [sys.executable, PROGRAMS / "decoding_loop.py"]
UNTRACED = "untraced"
# The flags of `run`, and the most that each may take beside the first.
VARIANTS: dict[str, float | None] = {
    UNTRACED: None,
    "--marks off": None,
    "": 1.02,
    "--marks all": None,
    "--checksums": 2.0,
}


def decoding(bench: Bench, variants: dict[str, float | None] = VARIANTS) -> None:
    """Several processes of each variant take turns, since equal ones differ too."""
    need_torch(bench)
    copies, rounds, tokens = 4, 25, 10
    variables = bench.loading(bench.driver)
    traces = [(flags, bench.fresh("trace")) for flags in variants for _ in range(copies)]
    players = []
    for flags, trace in traces:
        command = PROGRAM if flags == UNTRACED else bench.recording(PROGRAM, trace, flags=flags)
        players.append(bench.start(command, variables))
    for player in players:
        player.wait_until_ready()
    samples = take_turns(rounds, *(partial(player.ask, "tokens", tokens) for player in players))
    finish_all(players)
    bench.torch_is_cached = True

    costs = [statistics.median(times) for times in samples]
    first, base, figures = next(iter(variants)), costs[:copies], bench.figures
    figures.add(f"a decoded token, {first}", scaled(base, 1e3), "µs")
    figures.add(f"a decoded token, {first} against the others", against_the_others(base), "x")
    for place, (flags, most) in list(enumerate(variants.items()))[1:]:
        slowdowns = scaled(costs[place * copies :][:copies], statistics.median(base))
        figures.add(f"a decoded token, {flags or 'by default'}", slowdowns, "x", at_most=most)
    summary = bench.summary(traces[-1][1])
    if summary["graph_launches"] != (rounds + 1) * (tokens + 2):
        raise BrokenError(f"the trace holds {summary['graph_launches']} graph launches")
    kernels = summary["graph_kernel_launches"] // summary["graph_launches"]
    figures.remark(f"the graph has {kernels} kernels")
