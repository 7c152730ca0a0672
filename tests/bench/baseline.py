"""Measures a second cutape binary beside the first, to show whether a change made a row slower.

Equal processes differ in speed, so a sample is a whole process. The two binaries alternate.
"""

import shutil
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import comparing
import scale
import training
from bench import Bench, BrokenError, Command, Player, finish_all, take_turns
from call_cost import THREADS, calls_in_logs, warm_launches
from figures import differences, scaled


def is_ours(place: int) -> bool:
    """Ours comes first in every other pair, so that neither binary gains from its place."""
    return place % 4 in (0, 3)


def binaries(bench: Bench, pairs: int) -> list[Path]:
    assert bench.baseline
    return [bench.cutape if is_ours(place) else bench.baseline for place in range(2 * pairs)]


def compare(bench: Bench, name: str, costs: Sequence[float], unit: str) -> None:
    """Takes one cost for each place of `binaries`."""
    ours = [cost for place, cost in enumerate(costs) if is_ours(place)]
    theirs = [cost for place, cost in enumerate(costs) if not is_ours(place)]
    bench.figures.compare(name, ours, theirs, unit)


def ready(players: list[Player]) -> list[Player]:
    for player in players:
        player.wait_until_ready()
    return players


def start_recorded(bench: Bench, pairs: int, command: Command) -> tuple[list[Player], list[Path]]:
    players, traces = [], []
    variables = bench.loading(bench.driver) | {"PYTHONHASHSEED": "0"}
    for cutape in binaries(bench, pairs):
        traces.append(bench.fresh("trace"))
        recording = bench.recording(command, traces[-1], cutape=cutape)
        players.append(bench.start(recording, variables))
    return ready(players), traces


def start_untraced(bench: Bench) -> Player:
    return ready([bench.start([bench.calls_program], bench.loading(bench.driver))])[0]


def expect_equal(bench: Bench, traces: Iterable[Path], key: str, at_least: int) -> None:
    """A recorder that left calls out would look fast."""
    counts = set()
    for trace in traces:
        counts.add(bench.summary(trace)[key])
        shutil.rmtree(trace)
    if len(counts) != 1 or min(counts) < at_least:
        raise BrokenError(f"equal runs recorded {sorted(counts)} {key}, of at least {at_least}")
    bench.figures.remark(f"each trace holds {counts.pop():,} {key}")


def added_costs(
    untraced: Player, players: list[Player], rounds: int, command: str, count: int, threads: int
) -> list[float]:
    turns = (partial(player.ask, command, count, threads) for player in [untraced, *players])
    bare, *recorded = take_turns(rounds, *turns)
    return [statistics.median(differences(times, bare)) for times in recorded]


def in_threads(function: str, threads: int) -> str:
    return function + (f" in {threads} threads" if threads > 1 else "")


def calls(bench: Bench) -> None:
    rounds, made = 9, 0
    untraced = start_untraced(bench)
    players, traces = start_recorded(bench, 6, [bench.calls_program])
    for command, function in (("query", "cuCtxGetCurrent"), ("small", "cuCtxSetCurrent")):
        for count, threads in ((200_000, 1), (50_000, THREADS)):
            costs = added_costs(untraced, players, rounds, command, count, threads)
            compare(bench, f"{in_threads(function, threads)}, added", costs, "ns")
            made += (rounds + 1) * count * threads
    finish_all(players)
    expect_equal(bench, traces, "calls", made)


def launch(bench: Bench) -> None:
    rounds, count = 100, 500
    players, traces = start_recorded(bench, 8, [bench.calls_program])
    samples = take_turns(rounds, *(partial(warm_launches, player, count) for player in players))
    finish_all(players)
    # Means, because the recorder pays for new pages in only a few of the batches.
    costs = [statistics.mean(times) for times in samples]
    compare(bench, "empty launch, traced", scaled(costs, 1000), "us")
    expect_equal(bench, traces, "launches", 2 * (rounds + 1) * count)


def drop_in(bench: Bench) -> None:
    rounds, untraced = 9, start_untraced(bench)
    players, folders = [], []
    for cutape in binaries(bench, 6):
        recorder = Path(bench.output([cutape, "lib-dir"])) / "libcuda.so.1"
        folders.append(bench.fresh("dump"))
        variables = {"ZLUDA_LOG_DIR": str(folders[-1]), "ZLUDA_CUDA_LIB": str(bench.driver)}
        players.append(bench.start([bench.calls_program], bench.loading(recorder) | variables))
    ready(players)
    made: Counter[str] = Counter()
    for command, function, count, threads in (
        ("query", "cuCtxGetCurrent", 10_000, 1),
        ("query", "cuCtxGetCurrent", 1000, THREADS),
        ("launch", "cuLaunchKernel", 500, 1),
    ):
        costs = added_costs(untraced, players, rounds, command, count, threads)
        compare(bench, f"{in_threads(function, threads)} with a live log.txt, added", costs, "ns")
        made[function] += (rounds + 1) * count * threads
    finish_all(players)
    for folder in folders:
        if (logged := calls_in_logs(folder, made)) != made:
            raise BrokenError(f"the program made {dict(made)}, but log.txt holds {dict(logged)}")
    expect_equal(bench, folders, "calls", made.total())


def step(bench: Bench) -> None:
    """Each process bypasses its recorder in every other step, and so is its own baseline."""
    training.need_torch(bench)
    visits, steps = 4, 40
    players, traces = start_recorded(bench, 5, [*training.PROGRAM, "switched-turns", bench.driver])
    bench.torch_is_cached = True

    def slowdown(player: Player) -> float:
        recorded, bare = take_turns(
            steps, partial(player.ask, "recorded", 1), partial(player.ask, "bare", 1)
        )
        return sum(recorded) / sum(bare)

    samples = [[slowdown(player) for player in players] for _ in range(visits)]
    finish_all(players)
    costs = [statistics.mean(found) for found in zip(*samples, strict=True)]
    compare(bench, "training step, through the recorder against past it", costs, "x")
    expect_equal(bench, traces, "launches", visits * steps)


def whole_run(bench: Bench) -> None:
    """The runs of a wave start together, so that they meet the same machine."""
    training.need_torch(bench)
    seconds = training.run_timer(bench)
    program = [*training.PROGRAM, str(training.STEPS_IN_A_RUN)]
    traces: list[Path] = []
    times: list[float] = []
    for _ in range(3):
        commands = []
        for cutape in binaries(bench, 2):
            traces.append(bench.fresh("trace"))
            commands.append(bench.recording(program, traces[-1], cutape=cutape))
        with ThreadPoolExecutor(len(commands)) as pool:
            times += pool.map(seconds, commands)
    compare(bench, f"a traced run of {training.STEPS_IN_A_RUN} steps", times, "s")
    sizes = [training.bytes_on_disk(trace.rglob("*")) / scale.MIB for trace in traces]
    bench.figures.remark(f"its trace on disk: {sizes[0]:.2f} MiB, baseline {sizes[1]:.2f} MiB")
    expect_equal(bench, traces, "launches", training.STEPS_IN_A_RUN)


def time_reader(bench: Bench, name: str, words: Command, status: int = 0) -> None:
    def seconds(cutape: Path) -> float:
        return comparing.measure(bench, [cutape, *words], status).seconds

    ours, theirs = take_turns(5, *(partial(seconds, cutape) for cutape in binaries(bench, 1)))
    bench.figures.compare(name, ours, theirs, "s")


def readers(bench: Bench) -> None:
    """Both read what the baseline recorded, since a later release opens an earlier one's traces."""

    def recorded(command: str, count: int) -> Path:
        trace, driver = bench.fresh("trace"), bench.simulated_driver()
        player = bench.start(bench.recording([bench.calls_program], trace, driver, bench.baseline))
        player.wait_until_ready()
        player.ask(command, count)
        player.finish()
        return trace

    mixed, launches = recorded("mixed", 20_000_000), recorded("launch", 2_000_000)
    time_reader(bench, "summary of 20 million calls", ["summary", mixed])
    time_reader(bench, "summary of 2 million launches", ["summary", launches])
    shown = [scale.time_show(bench, mixed, cutape) for cutape in binaries(bench, 5)]
    compare(bench, "show's first line", [wait for wait, _ in shown], "ms")
    compare(bench, "show", [1e9 / rate for _, rate in shown], "ns a line")


def long_run(bench: Bench, queries: int, *words: str) -> tuple[int, Path]:
    """Launches alone take ten times as long to read, so there are fewer."""
    count = comparing.CALLS // (1 if queries else 10)
    return count, comparing.record(bench, queries, *words, calls=count, cutape=bench.baseline)


def diff(bench: Bench) -> None:
    for mix, queries in comparing.MIXES.items():
        (count, first), (_, second) = long_run(bench, queries), long_run(bench, queries, "changed")
        time_reader(bench, f"diff, {count:,} {mix}", ["diff", first, second], status=1)


def report(bench: Bench) -> None:
    for mix, queries in comparing.MIXES.items():
        count, trace = long_run(bench, queries, "changed")
        words: Command = ["report", trace, "--out", bench.fresh("page")]
        time_reader(bench, f"report, {count:,} {mix}", words)


PARTS: dict[str, Callable[[Bench], None]] = {
    "calls": calls,
    "launch": launch,
    "drop-in": drop_in,
    "step": step,
    "whole-run": whole_run,
    "readers": readers,
    "report": report,
    "diff": diff,
}
