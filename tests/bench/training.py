"""What recording costs a launch-bound PyTorch program: each step, its whole run, and the disk."""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench import PROGRAMS, Bench, BrokenError, Command, SkipError, finish_all, take_turns
from figures import against_the_others, ratios, scaled

PROGRAM: Command = [sys.executable, PROGRAMS / "training_steps.py"]
STEPS_IN_A_RUN = 70
WARM_STEPS = 5
SWITCHED_ROUNDS = 800
# Long enough to hold the cost of new pages.
BATCH = 50


def need_torch(bench: Bench) -> None:
    bench.need_gpu()
    if not importlib.util.find_spec("torch"):
        raise SkipError("it needs PyTorch")


def step(bench: Bench) -> None:
    """Equal processes differ by more than the target, so one process also plays both parts."""
    need_torch(bench)
    pairs, profiled_count, rounds, steps = 6, 1, 40, 2
    traces = [bench.fresh("trace") for _ in range(pairs)]
    variables = bench.loading(bench.driver) | {"PYTHONHASHSEED": "0"}
    players = []
    for trace in traces:
        players.append(bench.start([*PROGRAM, "turns"], variables))
        players.append(bench.start(bench.recording([*PROGRAM, "turns"], trace), variables))
    players += [bench.start([*PROGRAM, "profiled-turns"], variables) for _ in range(profiled_count)]
    switched_trace = bench.fresh("trace")
    command: Command = [*PROGRAM, "switched-turns", bench.driver]
    switched = bench.start(bench.recording(command, switched_trace), variables)
    for player in [*players, switched]:
        player.wait_until_ready()
    samples = take_turns(rounds, *(partial(player.ask, "steps", steps) for player in players))
    kinds = ("bare", "recorded", "bare")
    in_one = take_turns(SWITCHED_ROUNDS, *(partial(switched.ask, kind, 1) for kind in kinds))
    finish_all([*players, switched])
    bench.torch_is_cached = True

    # Means, because the recorder pays for new pages in only a few of the steps.
    costs = [statistics.mean(times) for times in samples]
    bare, recorded = costs[0 : 2 * pairs : 2], costs[1 : 2 * pairs : 2]
    typical, figures = statistics.median(bare), bench.figures
    figures.add("training step, untraced", scaled(bare, 1e6), "ms")
    figures.add("training step, untraced against the others", against_the_others(bare), "x")
    slowdowns = scaled(recorded, typical)
    figures.add("training step, traced", slowdowns, "x", at_most=1.03)
    profiled = scaled(costs[2 * pairs :], typical)
    cupti = figures.add("training step, CUPTI through torch.profiler", profiled, "x")
    figures.add("training step, traced against CUPTI", scaled(slowdowns, cupti), "x", at_most=1)
    expect_same_launches(bench, traces)

    first, recorded, second = map(batch_sums, in_one)
    both = [(one + other) / 2 for one, other in zip(first, second, strict=True)]
    figures.add("in one process, past the recorder against the same", ratios(second, first), "x")
    figures.add("in one process, through the recorder", ratios(recorded, both), "x", at_most=1.03)
    # Calls that the switch missed would be recorded in the bare steps too.
    per_step = bench.summary(traces[0])["calls"] / (WARM_STEPS + (rounds + 1) * (1 + steps))
    share = bench.summary(switched_trace)["calls"] / (WARM_STEPS + SWITCHED_ROUNDS + 1) / per_step
    if abs(share - 1) > 0.05:
        raise BrokenError(f"the switched process recorded {share:.2f} of the expected calls")


def logged_step(bench: Bench) -> None:
    """The step in drop-in mode, whose log shares its writes unless `CUTAPE_TEXT` is set."""
    need_torch(bench)
    recorder = Path(bench.output([bench.cutape, "lib-dir"])) / "libcuda.so.1"
    variants = {"untraced": None, "with log.txt": {}, "with CUTAPE_TEXT=1": {"CUTAPE_TEXT": "1"}}
    players = []
    for chosen in [*variants.values()] * 3:
        variables = bench.loading(bench.driver)
        if chosen is not None:
            folder, driver = str(bench.fresh("dump")), str(bench.driver)
            variables = bench.loading(recorder) | {"CUTAPE_OUT": folder, "CUTAPE_DRIVER": driver}
        players.append(bench.start([*PROGRAM, "turns"], variables | (chosen or {})))
    for player in players:
        player.wait_until_ready()
    # Turns are long, since each must begin its burst anew.
    samples = take_turns(5, *(partial(player.ask, "steps", 30) for player in players))
    finish_all(players)
    bench.torch_is_cached = True
    costs = [statistics.mean(times) for times in samples]
    for place, name in enumerate(variants):
        slowdowns = scaled(
            costs[place :: len(variants)], statistics.median(costs[:: len(variants)])
        )
        bench.figures.add(f"the step, {name}", slowdowns, "x")


def batch_sums(times: list[float], size: int = BATCH) -> list[float]:
    return [sum(times[start : start + size]) for start in range(0, len(times), size)]


def expect_same_launches(bench: Bench, traces: list[Path]) -> None:
    summaries = [bench.summary(trace) for trace in traces]
    launches = {summary["launches"] for summary in summaries}
    if len(launches) != 1 or 0 in launches:
        raise BrokenError(f"equal runs recorded {sorted(launches)} launches")
    calls = summaries[0]["calls"]
    bench.figures.remark(f"no call lost: {calls:,} calls, {launches.pop():,} launches in each run")


def bytes_on_disk(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_blocks * 512 for path in paths if path.is_file())


def trace_size(bench: Bench, trace: Path) -> None:
    summary = bench.summary(trace)
    # An image that was loaded twice is stored once, and earns no second allowance.
    loaded = sum(module["bytes"] for module in summary["modules"])
    images = min(loaded, bytes_on_disk(trace.rglob("images/*")))
    total = bytes_on_disk(trace.rglob("*"))
    bench.figures.remark(f"{total:,} bytes: {images:,} of images")
    rest = (total - images) / summary["calls"]
    bench.figures.add("the rest of the trace on disk", [rest], "bytes a call", at_most=24)


def run_timer(bench: Bench) -> Callable[[Command], float]:
    """Warms the machine up for whole runs, and gives a function that times one."""
    variables = bench.loading(bench.driver)

    def seconds(command: Command) -> float:
        start = time.monotonic()
        bench.output(command, variables)
        return time.monotonic() - start

    # An idle context keeps the GPU set up between runs, as a server's persistence mode does.
    bench.start([bench.calls_program], variables).wait_until_ready()
    if not bench.torch_is_cached:
        seconds([*PROGRAM, "1"])
    return seconds


def whole_run(bench: Bench) -> None:
    """Traced and untraced runs start together, so that they meet the same machine."""
    need_torch(bench)
    waves, pairs = 3, 2
    program = [*PROGRAM, str(STEPS_IN_A_RUN)]
    seconds = run_timer(bench)
    traces: list[Path] = []
    times: list[float] = []
    for _ in range(waves):
        commands: list[Command] = []
        for _ in range(pairs):
            traces.append(bench.fresh("trace"))
            commands += [program, bench.recording(program, traces[-1])]
        with ThreadPoolExecutor(len(commands)) as pool:
            times += pool.map(seconds, commands)
    bare, recorded = times[0::2], times[1::2]
    bench.figures.add(f"a run of {STEPS_IN_A_RUN} steps, untraced", bare, "s")
    bench.figures.add("the whole run, traced", ratios(recorded, bare), "x", at_most=1.03)
    expect_same_launches(bench, traces)
    trace_size(bench, traces[0])
