"""What each default feature and option adds to the launch-bound training step."""

import statistics
from functools import partial
from pathlib import Path

from bench import Bench, Command, finish_all, take_turns
from figures import differences, ratios, scaled
from training import PROGRAM, batch_sums, need_torch

DEFAULTS = "the defaults"
# The flags of `run`, how the step is taken, and the pairs of turns.
VARIANTS = {
    "the control, past the recorder in all turns": ("", "bare", 144),
    "calls alone": ("--marks off --no-python --no-nvtx", "recorded-without-blocks", 72),
    "--lean": ("--lean", "recorded", 144),
    "--marks off": ("--marks off", "recorded", 72),
    DEFAULTS: ("", "recorded", 144),
    "--marks all": ("--marks all", "recorded", 48),
    "paused": ("--from-profiler", "recorded", 72),
    "--backtrace": ("--backtrace Launch", "recorded", 72),
    "--checksums": ("--checksums", "recorded", 24),
    "--replayable": ("--replayable", "recorded", 36),
}
STEPS_A_TURN, TURNS_A_SAMPLE = 4, 12
SLOWDOWNS = {
    DEFAULTS: 1.05,
    "calls alone": 1.03,
    "--backtrace": 1.1,
    "--lean": 1.02,
    "paused": 1.01,
    "--checksums": 2.0,
}
# What one variant may add to another, in percent of the untraced step.
ADDITIONS = [
    ("Python stacks, ranges and blocks", "--marks off", "calls alone", 1.5),
    ("default marks", DEFAULTS, "--marks off", 1.0),
    ("--marks all", "--marks all", "--marks off", 6.0),
    ("--replayable", "--replayable", DEFAULTS, 10.0),
]


def bytes_a_launch(bench: Bench, trace: Path) -> float:
    """The file's space is reserved ahead, and the zeros at its end do not count."""
    used = sum(len(path.read_bytes().rstrip(b"\0")) for path in trace.rglob("calls.bin"))
    return used / int(bench.summary(trace)["launches"])


def features(bench: Bench) -> None:
    """Each variant is a process that bypasses the recorder in every other turn, as its baseline."""
    need_torch(bench)
    variables = bench.loading(bench.driver) | {"PYTHONHASHSEED": "0"}
    command: Command = [*PROGRAM, "switched-turns", bench.driver]
    players, traces = {}, {name: bench.fresh("trace") for name in VARIANTS}
    for name, (flags, _, _) in VARIANTS.items():
        recording = bench.recording(command, traces[name], flags=flags)
        players[name] = bench.start(recording, variables)
    for player in players.values():
        player.wait_until_ready()
    slowdowns = {}
    for name, (_, kind, rounds) in VARIANTS.items():
        turns = (partial(players[name].ask, how, STEPS_A_TURN) for how in ("bare", kind))
        bare, recorded = take_turns(rounds, *turns)
        slowdowns[name] = ratios(*(batch_sums(times, TURNS_A_SAMPLE) for times in (recorded, bare)))
        bench.figures.add(f"the step, {name}", slowdowns[name], "x", at_most=SLOWDOWNS.get(name))
        bench.figures.add_typical(f"the step, {name}", ratios(recorded, bare))
        bench.figures.remark(f"past the recorder it took {statistics.mean(bare) / 1e6:.2f} ms")
    finish_all(list(players.values()))
    bench.torch_is_cached = True
    added = bytes_a_launch(bench, traces["--checksums"]) - bytes_a_launch(bench, traces[DEFAULTS])
    bench.figures.add("--checksums adds to the trace", [added], "bytes a launch", at_most=100)
    for what, one, other, most in ADDITIONS:
        count = min(len(slowdowns[one]), len(slowdowns[other]))
        extra = differences(slowdowns[one][:count], slowdowns[other][:count])
        bench.figures.add(f"{what} add", scaled(extra, 0.01), "%", at_most=most)
