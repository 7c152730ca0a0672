"""What --gpu-time and --backtrace cost a `transformers` step, beside torch.profiler."""

import statistics
from functools import partial

from bench import PROGRAMS, Bench, BrokenError, Command, finish_all, take_turns
from figures import against_the_others, scaled
from training import PROGRAM, need_torch

UNTRACED, PROFILER, FLOOR = "untraced", "torch.profiler", "CUPTI alone"
# The flags of `run`, the number of processes, and the most that they may take.
VARIANTS = {
    UNTRACED: (4, None),
    PROFILER: (1, None),
    FLOOR: (3, None),
    "": (3, None),
    "--gpu-time": (3, 1.15),
    "--gpu-time --no-cupti": (1, None),
    "--backtrace Launch": (3, 1.1),
}


def profiling(bench: Bench) -> None:
    """CUPTI cannot be bypassed inside a process, so several of each variant take turns."""
    need_torch(bench)
    variables = bench.loading(bench.driver) | {"PYTHONHASHSEED": "0", "MODEL": "transformers"}
    # Mixed, since the first and the last have two turns in a row.
    names = [name for copy in range(4) for name, (copies, _) in VARIANTS.items() if copy < copies]
    traces, players = [bench.fresh("trace") for _ in names], []
    alone = bench.fresh("cupti")
    bench.output(["cc", "-shared", "-fPIC", "-o", alone, PROGRAMS / "cupti_alone.c", "-ldl"])
    without_cutape: dict[str, Command] = {
        UNTRACED: [*PROGRAM, "turns"],
        PROFILER: [*PROGRAM, "profiled-turns"],
        FLOOR: [*PROGRAM, "cupti-turns", alone],
    }
    for name, trace in zip(names, traces, strict=True):
        command = without_cutape.get(name) or bench.recording(
            [*PROGRAM, "turns"], trace, flags=name
        )
        players.append(bench.start(command, variables))
    for player in players:
        player.wait_until_ready()
    samples = take_turns(25, *(partial(player.ask, "steps", 3) for player in players))
    finish_all(players)
    bench.torch_is_cached = True

    costs: dict[str, list[float]] = {name: [] for name in VARIANTS}
    for name, times in zip(names, samples, strict=True):
        costs[name].append(statistics.mean(times))
    bare, figures = costs.pop(UNTRACED), bench.figures
    figures.add("transformers step, untraced", scaled(bare, 1e6), "ms")
    figures.add("transformers step, untraced against the others", against_the_others(bare), "x")
    for name, times in costs.items():
        slowdowns = scaled(times, statistics.median(bare))
        figures.add(
            f"transformers step, {name or 'no flag'}", slowdowns, "x", at_most=VARIANTS[name][1]
        )
    beside = scaled(costs["--gpu-time"], statistics.median(costs[PROFILER]))
    figures.add("--gpu-time against torch.profiler", beside, "x", at_most=1)
    summary = bench.summary(traces[names.index("--gpu-time")])
    timed = sum(row["gpu"]["launches"] for row in summary["kernels"] if row["gpu"])
    if (timed, summary["timed_by_events"]) != (summary["launches"], 0):
        raise BrokenError(f"CUPTI timed {timed} of {summary['launches']} launches")
