"""The time of `import cutape`, and the speed of `export`. These use the simulated driver."""

import sys
from pathlib import Path

from bench import Bench, Command
from scale import time_command

PACKAGE = Path(__file__).resolve().parents[2] / "python"
CALLS = 10_000_000
TIMED_IMPORT = """
import time
start = time.perf_counter()
{}
print(1000 * (time.perf_counter() - start))
"""


def importing(bench: Bench) -> None:
    """Without `site`, no other package has imported the modules that it needs."""
    variables = bench.variables | {
        "PYTHONPATH": str(PACKAGE),
        "PYTHONPYCACHEPREFIX": str(bench.fresh("bytecode")),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    for statement, target in [("import cutape", 50), ("from cutape import *", None)]:
        command: Command = [sys.executable, "-S", "-c", TIMED_IMPORT.format(statement)]
        # The first compiles the modules, as an installer does.
        times = [float(bench.output(command, variables)) for _ in range(11)][1:]
        bench.figures.add(statement, times, "ms", at_most=target)


def export(bench: Bench) -> None:
    for work, name in [("mixed", "seven queries in eight calls"), ("launch", "launches alone")]:
        trace, file = bench.fresh("trace"), bench.fresh("table")
        recording = bench.recording([bench.calls_program], trace, bench.simulated_driver())
        player = bench.start(recording)
        player.wait_until_ready()
        player.ask(work, CALLS)
        player.finish()
        command: Command = [bench.cutape, "export", trace, "--out", file]
        seconds, peaks = zip(*(time_command(bench, command) for _ in range(2)), strict=True)
        speeds = [CALLS / 1e6 / taken for taken in seconds]
        target = 2 if work == "mixed" else None
        bench.figures.add(f"export, {name}", speeds, "million calls a second", at_least=target)
        bench.figures.add("its memory", peaks, "MiB", at_most=512)
        bench.figures.add("its file", [file.stat().st_size / CALLS], "bytes a call")
