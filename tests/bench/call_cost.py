"""What recording adds to single calls: queries, small calls, launches, and the live log."""

import os
import statistics
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from bench import Bench, BrokenError, Player, finish_all, take_turns
from figures import against_the_others, differences, ratios, scaled

THREADS = 8


def calls(bench: Bench) -> None:
    rounds, count = 15, 200_000
    trace, figures = bench.fresh("trace"), bench.figures
    untraced, traced = bench.start_pair(trace)
    if len(os.sched_getaffinity(0)) < THREADS:
        figures.remark(f"fewer than {THREADS} cores: these are CPU times, which leave out waiting")
    for kind, function in (("query", "cuCtxGetCurrent"), ("small", "cuCtxSetCurrent")):
        bare, recorded, bare_many, recorded_many, floor = take_turns(
            rounds,
            partial(untraced.ask, kind, count),
            partial(traced.ask, kind, count),
            partial(untraced.ask, kind, count, THREADS),
            partial(traced.ask, kind, count, THREADS),
            partial(untraced.ask, "floor", count),
        )
        figures.add(f"{function}, untraced", bare, "ns")
        limit = 25.0
        if kind == "small":
            limit = 1.5 * figures.add("the floor", floor, "ns")
        added = figures.add(f"{function}, added", differences(recorded, bare), "ns", at_most=limit)
        figures.add(f"{function}, untraced in {THREADS} threads", bare_many, "ns")
        many = differences(recorded_many, bare_many)
        figures.add(f"{function}, added in {THREADS} threads", many, "ns", at_most=1.5 * added)
    traced.finish()
    threads = (rounds + 1) * (1 + THREADS)
    # The program, and each thread of both kinds, first sets its context.
    setting_up = 1 + 2 * threads
    made = threads * count
    bench.expect_recorded(trace, cuCtxGetCurrent=made, cuCtxSetCurrent=made + setting_up)


def warm_launches(player: Player, count: int) -> float:
    # The first batch of a turn finds the caches filled by another process.
    player.ask("launch", count)
    return player.ask("launch", count)


def launch(bench: Bench) -> None:
    bench.need_gpu()
    # A batch is shorter than the driver's queue, so the GPU's pace cannot hide the recorder's.
    pairs, rounds, count = 8, 100, 500
    traces = [bench.fresh("trace") for _ in range(pairs)]
    variables = bench.loading(bench.driver)
    players = []
    for trace in traces:
        players.append(bench.start([bench.calls_program], variables))
        players.append(bench.start(bench.recording([bench.calls_program], trace)))
    for player in players:
        player.wait_until_ready()
    samples = take_turns(rounds, *(partial(warm_launches, player, count) for player in players))
    finish_all(players)
    # Means, because the recorder pays for new pages in only a few of the batches.
    costs = [statistics.mean(times) for times in samples]
    bare, recorded = costs[0::2], costs[1::2]
    figures = bench.figures
    figures.add("empty launch, untraced", scaled(bare, 1000), "us")
    figures.add("empty launch, untraced against the others", against_the_others(bare), "x")
    slowdowns = scaled(recorded, statistics.median(bare))
    figures.add("empty launch, traced", slowdowns, "x", at_most=1.05)
    made = 2 * (rounds + 1) * count
    if any(bench.summary(trace)["launches"] != made for trace in traces):
        raise BrokenError("launches are missing from the trace")
    figures.remark(f"all {pairs * made:,} launches are in the traces")


def drop_in(bench: Bench) -> None:
    rounds = 15
    # A command, its function, the calls of a batch and the threads that make them.
    kinds = [
        ("query", "cuCtxGetCurrent", 20_000, 1),
        ("query", "cuCtxGetCurrent", 1000, THREADS),
        ("launch", "cuLaunchKernel", 500, 1),
    ]
    recorder = Path(bench.output([bench.cutape, "lib-dir"])) / "libcuda.so.1"
    players = [bench.start([bench.calls_program], bench.loading(bench.driver))]
    folders = []
    for library in filter(None, [recorder, bench.rival]):
        folders.append(bench.fresh("dump"))
        folders[-1].mkdir()
        variables = {"ZLUDA_LOG_DIR": str(folders[-1]), "ZLUDA_CUDA_LIB": str(bench.driver)}
        players.append(bench.start([bench.calls_program], bench.loading(library) | variables))
    for player in players:
        player.wait_until_ready()
    made: Counter[str] = Counter()
    for command, function, count, threads in kinds:
        turns = [partial(player.ask, command, count, threads) for player in players]
        bare, ours, *rival = take_turns(rounds, *turns)
        made[function] += (rounds + 1) * count * threads
        name = function + (f" in {threads} threads" if threads > 1 else "")
        added = differences(ours, bare)
        bench.figures.add(f"{name} with a live log.txt, added", added, "ns")
        if rival:
            theirs = differences(rival[0], bare)
            bench.figures.add(f"{name} under the rival, added", theirs, "ns")
            share = ratios(added, theirs)
            bench.figures.add(f"{name}, ours against that", share, "x", at_most=0.33)
    finish_all(players)

    ours_logged, *rival_logged = (calls_in_logs(folder, made) for folder in folders)
    if ours_logged != made:
        raise BrokenError(f"the program made {dict(made)}, but log.txt holds {dict(ours_logged)}")
    for logged in rival_logged:
        bench.figures.remark(f"the rival's log holds {logged.total():,} of {made.total():,} calls")
    if not bench.rival:
        bench.figures.remark("no --rival was given, so the target cannot be judged")
    bench.expect_recorded(folders[0], **made)


def calls_in_logs(folder: Path, functions: Iterable[str]) -> Counter[str]:
    text = b"".join(log.read_bytes() for log in folder.rglob("log.txt"))
    return Counter({name: text.count(f"{name}(".encode()) for name in functions})
