"""What each default feature and option adds to the launch-bound training step."""

import statistics
from functools import partial

from bench import Bench, Command, finish_all, take_turns
from figures import differences, ratios, scaled
from training import PROGRAM, batch_sums, need_torch

# The flags of `run`, how the step is taken, and the pairs of turns.
VARIANTS = {
    "calls alone": ("--marks off --no-python", "recorded-without-blocks", 72),
    "--marks off": ("--marks off", "recorded", 72),
    "the defaults": ("", "recorded", 72),
    "--marks all": ("--marks all", "recorded", 48),
    "paused": ("--from-profiler", "recorded", 72),
    "--checksums": ("--checksums", "recorded", 24),
}
STEPS_A_TURN, TURNS_A_SAMPLE = 4, 12
SLOWDOWNS = {"the defaults": 1.05, "paused": 1.01, "--checksums": 2.0}
# What one variant may add to another, in percent of the untraced step.
ADDITIONS = [
    ("Python stacks, ranges and blocks", "--marks off", "calls alone", 1.5),
    ("default marks", "the defaults", "--marks off", 1.0),
    ("--marks all", "--marks all", "--marks off", 6.0),
]


def features(bench: Bench) -> None:
    """Each variant is a process that bypasses the recorder in every other turn, as its baseline."""
    need_torch(bench)
    variables = bench.loading(bench.driver) | {"PYTHONHASHSEED": "0"}
    command: Command = [*PROGRAM, "switched-turns", bench.driver]
    players = {}
    for name, (flags, _, _) in VARIANTS.items():
        cutape, run, *rest = bench.recording(command, bench.fresh("trace"))
        players[name] = bench.start([cutape, run, *flags.split(), *rest], variables)
    for player in players.values():
        player.wait_until_ready()
    slowdowns = {}
    for name, (_, kind, rounds) in VARIANTS.items():
        turns = (partial(players[name].ask, how, STEPS_A_TURN) for how in ("bare", kind))
        bare, recorded = take_turns(rounds, *turns)
        slowdowns[name] = ratios(*(batch_sums(times, TURNS_A_SAMPLE) for times in (recorded, bare)))
        bench.figures.add(f"the step, {name}", slowdowns[name], "x", at_most=SLOWDOWNS.get(name))
        bench.figures.remark(f"past the recorder it took {statistics.mean(bare) / 1e6:.2f} ms")
    finish_all(list(players.values()))
    bench.torch_is_cached = True
    for what, one, other, most in ADDITIONS:
        added = differences(slowdowns[one], slowdowns[other][: len(slowdowns[one])])
        bench.figures.add(f"{what} add", scaled(added, 0.01), "%", at_most=most)
