"""What every part works with: the driver, the programs, and processes that take turns."""

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from figures import Figures

PROGRAMS = Path(__file__).resolve().parent / "programs"
FIND_DEVICE = PROGRAMS.parent.parent / "gpu/programs/find_device.py"
PATIENCE_SECONDS = 120

Command = Sequence[str | Path]
Variables = dict[str, str]


class SkipError(Exception):
    """The machine lacks something that the part needs."""


class BrokenError(Exception):
    """A figure cannot be trusted, or could not be taken."""


class Player:
    """A process that prints its pid when ready, and answers each command with one number."""

    def __init__(self, command: Command, variables: Variables, folder: Path, log: Path) -> None:
        self.log = log
        with log.open("wb") as errors:
            self.child = subprocess.Popen(
                command,
                cwd=folder,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                process_group=0,
            )

    def complaint(self, what: str) -> BrokenError:
        return BrokenError(f"{what}: {self.log.read_text(errors='replace')[-800:]}")

    def answer(self) -> float:
        assert self.child.stdout
        if not select.select([self.child.stdout], [], [], PATIENCE_SECONDS)[0]:
            raise self.complaint(f"no answer in {PATIENCE_SECONDS} s")
        if not (line := self.child.stdout.readline()):
            raise self.complaint("the program ended early")
        return float(line)

    def wait_until_ready(self) -> int:
        return int(self.answer())

    def ask(self, command: str, count: int, threads: int = 1) -> float:
        print(command, count, threads, file=self.child.stdin, flush=True)
        return self.answer()

    def finish(self) -> None:
        self.child.communicate(timeout=PATIENCE_SECONDS)
        if self.child.returncode:
            raise self.complaint(f"the program ended with {self.child.returncode}")

    def kill(self) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


def finish_all(players: Sequence[Player]) -> None:
    with ThreadPoolExecutor(len(players)) as pool:
        list(pool.map(Player.finish, players))


def take_turns(rounds: int, *turns: Callable[[], float]) -> list[list[float]]:
    """Samples of each turn. The order swaps every round, and the first round only warms up."""
    samples: list[list[float]] = [[] for _ in turns]
    order = list(range(len(turns)))
    for _ in range(rounds + 1):
        for index in order:
            samples[index].append(turns[index]())
        order.reverse()
    return [series[1:] for series in samples]


class Bench:
    def __init__(
        self,
        cutape: Path,
        baseline: Path | None,
        rival: Path | None,
        scratch: Path,
        figures: Figures,
    ) -> None:
        self.cutape, self.baseline, self.rival = cutape, baseline, rival
        self.scratch, self.figures = scratch, figures
        self.numbers = itertools.count(1)
        self.players: list[Player] = []
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("CUTAPE_", "ZLUDA_"))
        } | {"XDG_CACHE_HOME": str(scratch / "cache"), "OMP_NUM_THREADS": "1"}
        self.calls_program = scratch / "calls"
        source = PROGRAMS / "calls.c"
        self.output(["cc", "-O2", "-pthread", "-o", self.calls_program, source, "-ldl"])
        self.driver = Path()
        self.has_gpu = False
        # Whether PyTorch has run, so that its libraries need not come from the disk.
        self.torch_is_cached = False
        self.long_trace: Path | None = None

    def output(self, command: Command, variables: Variables | None = None) -> str:
        done = subprocess.run(
            command,
            env=variables or self.variables,
            cwd=self.scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        if done.returncode:
            raise BrokenError(done.stderr.strip()[-800:] or f"{command[0]}: {done.returncode}")
        return done.stdout.strip()

    def simulated_driver(self) -> Path:
        return Path(self.output([self.cutape, "lib-dir", "--simulated"])) / "libcuda.so.1"

    def choose_driver(self, wanted: Path | None) -> str:
        """Takes the wanted driver, else the real one, else the simulated one, and says which."""
        variables = self.loading(wanted) if wanted else None
        try:
            device = json.loads(self.output([sys.executable, FIND_DEVICE], variables))
        except BrokenError as reason:
            if wanted:
                raise
            self.driver = self.simulated_driver()
            return f"the simulated driver, as there is {reason}"
        self.driver = wanted or Path(device["driver"])
        self.has_gpu = "simulated" not in device["name"].lower()
        return f"{device['name']}, {self.driver}"

    def need_gpu(self) -> None:
        if not self.has_gpu:
            raise SkipError("it needs a GPU")

    def fresh(self, name: str) -> Path:
        return self.scratch / f"{name}-{next(self.numbers)}"

    def loading(self, library: Path) -> Variables:
        """The environment in which a program gets this library as its libcuda.so.1."""
        folder = self.fresh("library")
        folder.mkdir()
        for name in ("libcuda.so.1", "libcuda.so"):
            (folder / name).symlink_to(library)
        path = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
        return self.variables | {"LD_LIBRARY_PATH": ":".join(path)}

    def recording(
        self,
        command: Command,
        trace: Path,
        driver: Path | None = None,
        cutape: Path | None = None,
        flags: str = "",
    ) -> Command:
        options: Command = ["--out", trace, "--driver", driver or self.driver]
        return [cutape or self.cutape, "run", *flags.split(), *options, "--", *command]

    def start(self, command: Command, variables: Variables | None = None) -> Player:
        player = Player(command, variables or self.variables, self.scratch, self.fresh("stderr"))
        self.players.append(player)
        return player

    def start_pair(self, trace: Path, driver: Path | None = None) -> tuple[Player, Player]:
        """The calls program twice, untraced and traced, both ready."""
        untraced = self.start([self.calls_program], self.loading(driver or self.driver))
        traced = self.start(self.recording([self.calls_program], trace, driver))
        untraced.wait_until_ready()
        traced.wait_until_ready()
        return untraced, traced

    @contextlib.contextmanager
    def part(self) -> Iterator[None]:
        """Leaves no process behind to disturb the next part."""
        try:
            yield
        finally:
            while self.players:
                self.players.pop().kill()

    def summary(self, trace: Path) -> dict[str, Any]:
        """The summary of the busiest process, after making sure that it lost no call."""
        lines = self.output([self.cutape, "summary", trace, "--json"]).splitlines()
        summary: dict[str, Any] = max(map(json.loads, lines), key=lambda found: found["calls"])
        gaps = {key: summary[key] for key in ("lost", "filtered", "cut") if summary[key]}
        if gaps:
            raise BrokenError(f"the trace is not whole: {gaps}")
        return summary

    def expect_recorded(self, trace: Path, **made: int) -> None:
        counts = {entry["name"]: entry["calls"] for entry in self.summary(trace)["functions"]}
        recorded = {name: counts.get(name, 0) for name in made}
        if recorded != made:
            raise BrokenError(f"the program made {made}, but the trace holds {recorded}")
        self.figures.remark(f"all {sum(made.values()):,} calls are in the trace")
