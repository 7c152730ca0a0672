"""What options cost a GPU-bound training step, and how fast `--checksums` scans."""

import sys
from functools import partial

from bench import PROGRAMS, Bench, Command, finish_all, take_turns
from figures import ratios, scaled
from training import batch_sums, need_torch

PROGRAM: Command = [sys.executable, PROGRAMS / "large_steps.py"]
# The flags of `run`, and the most that each may take beside an untraced step.
VARIANTS: dict[str, float | None] = {"": None, "--checksums": 1.5}
TENSOR_BYTES = 1 << 30


def large_model(bench: Bench, variants: dict[str, float | None] = VARIANTS) -> None:
    """Each process takes about 16 GB of the GPU's memory."""
    need_torch(bench)
    variables, figures = bench.loading(bench.driver), bench.figures
    bare, traced = bench.start(PROGRAM, variables), {}
    for flags in variants:
        recording = bench.recording(PROGRAM, bench.fresh("trace"), flags=flags)
        traced[flags] = bench.start(recording, variables)
    players = [bare, *traced.values()]
    for player in players:
        player.wait_until_ready()

    turns = [partial(player.ask, "steps", 2) for player in players]
    base, *others, anomaly = take_turns(5, *turns, partial(bare.ask, "anomaly-steps", 2))
    figures.add("GPU-bound step, untraced", scaled(base, 1e6), "ms")
    for (flags, most), times in zip(variants.items(), others, strict=True):
        figures.add(f"GPU-bound step, {flags or 'traced'}", ratios(times, base), "x", at_most=most)
    figures.add("GPU-bound step, torch.autograd.detect_anomaly", ratios(anomaly, base), "x")

    if scanning := traced.get("--checksums"):
        turns = [partial(bare.ask, "copies", 20), partial(scanning.ask, "reads", 20)]
        copies, scans = take_turns(5, *turns)
        # A copy reads and writes each byte.
        copy_rates = [2 * TENSOR_BYTES / time for time in copies]
        scan_rates = [TENSOR_BYTES / time for time in scans]
        figures.add("a copy of 1 GiB, read and written", copy_rates, "GB/s")
        figures.add("a scan of 1 GiB against it", ratios(scan_rates, copy_rates), "x", at_least=0.7)
    finish_all(players)
    bench.torch_is_cached = True


def switched(bench: Bench) -> None:
    """Equal processes differ by more than the target, so one process plays all parts."""
    need_torch(bench)
    command = bench.recording([*PROGRAM, bench.driver], bench.fresh("trace"))
    player = bench.start(command, bench.loading(bench.driver))
    player.wait_until_ready()

    def turn(kind: str) -> float:
        # The first step spends the marks that the other turns have saved up.
        player.ask(kind, 1)
        return player.ask(kind, 3)

    turns = (partial(turn, kind) for kind in ("bare-steps", "steps", "bare-steps"))
    first, recorded, second = take_turns(60, *turns)
    player.finish()
    both = [(a + b) / 2 for a, b in zip(first, second, strict=True)]
    for how, times, most in (
        ("past the recorder against the same", (second, first), None),
        ("through the recorder", (recorded, both), 1.005),
    ):
        name = f"GPU-bound step, {how}"
        bench.figures.add(name, ratios(*(batch_sums(one, 10) for one in times)), "x", at_most=most)
        bench.figures.add_typical(name, ratios(*times))
