"""One case of the suite: its folder, its time limit, its processes and its verdict."""

import contextlib
import importlib.util
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from evidence import shorten


@dataclass
class Entry:
    name: str
    topic: str
    body: Callable
    arguments: tuple


CASES = []


def case_named(name, *arguments):
    """Registers a function as a case. It is called with a Case and these arguments."""

    def register(body):
        CASES.append(Entry(name, body.__module__.rpartition(".")[2], body, arguments))
        return body

    return register


class SkipError(Exception):
    """The machine lacks something that the case needs."""


class WrongError(Exception):
    """An expectation did not hold."""


def require(condition, complaint):
    if not condition:
        raise WrongError(complaint)


def same(what, found, expected):
    if found != expected:
        found, expected = shorten(repr(found), 600), shorten(repr(expected), 600)
        raise WrongError(f"{what}: got {found}, expected {expected}")


class Process:
    """A command in its own process group, with its output in files so that it never blocks."""

    def __init__(self, case, command, environment, folder):
        self.case = case
        self.command = [str(word) for word in command]
        self.stem = case.folder / f"process-{next(case.numbers)}"
        self.started = time.monotonic()
        with open(f"{self.stem}.out", "wb") as out, open(f"{self.stem}.err", "wb") as err:
            self.child = subprocess.Popen(
                self.command,
                cwd=folder,
                env=case.machine.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                process_group=0,
            )

    @property
    def stdout(self):
        return Path(f"{self.stem}.out").read_text(errors="replace")

    @property
    def stderr(self):
        return Path(f"{self.stem}.err").read_text(errors="replace")

    def kill(self):
        if self.child.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)

    def wait(self, status=0):
        """Waits for the end, which must come with this exit status unless that is None."""
        try:
            ending = self.child.wait(max(self.case.deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self.kill()
            ending = "the time limit"
        stdout, stderr = self.stdout, self.stderr
        self.case.log.append(
            f"$ {shlex.join(self.command)}\n[{ending}, {time.monotonic() - self.started:.1f} s]\n"
            f"{shorten(stdout, 3000)}{shorten(stderr, 6000)}"
        )
        if isinstance(ending, str) or status not in (None, ending):
            brief = " ".join(word.rpartition("/")[2] for word in self.command)
            said = shorten(stderr.strip() or stdout.strip(), 1200)
            raise WrongError(f"`{shorten(brief, 90)}` ended with {ending}: {said}")
        return self


class Case:
    def __init__(self, entry, machine, time_limit):
        self.entry, self.machine, self.time_limit = entry, machine, time_limit
        self.name = entry.name
        self.folder = machine.scratch / entry.name
        self.numbers = itertools.count(1)
        self.failures, self.notes, self.log, self.traces, self.processes = [], [], [], [], []
        self.skipped = None
        self.seconds = self.deadline = 0

    def perform(self):
        start = time.monotonic()
        self.deadline = start + self.time_limit
        self.folder.mkdir()
        try:
            with self.step(""):
                if not self.machine.device:
                    raise SkipError(self.machine.why_no_device)
                self.entry.body(self, *self.entry.arguments)
        except SkipError as reason:
            self.skipped = str(reason)
        for process in self.processes:
            process.kill()
        self.seconds = time.monotonic() - start
        return self

    def cancel(self):
        self.time_limit = self.deadline = 0
        if not self.seconds:
            self.failures.append("interrupted")
        for process in self.processes:
            process.kill()

    def headline(self):
        if self.skipped and not self.failures:
            return f"skipped {self.name}: {self.skipped}"
        verdict = "FAILED" if self.failures else "ok"
        return "; ".join([f"{verdict} {self.name} {self.seconds:.0f}s", *self.notes])

    @contextlib.contextmanager
    def step(self, name):
        """Records a failure and goes on, so that it hides no later one."""
        label = f"[{name}] " if name else ""
        try:
            yield
        except SkipError:
            raise
        except WrongError as error:
            self.failures.append(f"{label}{error}")
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            self.failures.append(f"{label}{error!r} at {Path(place.filename).name}:{place.lineno}")
            self.log.append(traceback.format_exc())

    def start(self, *command, environment=None, folder=None):
        require(time.monotonic() < self.deadline, "no time left")
        process = Process(self, command, environment or {}, folder or self.folder)
        self.processes.append(process)
        return process

    def execute(self, *command, status=0, **options):
        return self.start(*command, **options).wait(status)

    def wait_until(self, what, condition, process):
        """Polls for something that a running process should bring about."""
        while not condition():
            if process.child.poll() is not None or time.monotonic() > self.deadline:
                raise WrongError(f"never saw {what}: {shorten(process.stderr, 600)}")
            time.sleep(0.1)

    def tool(self, name):
        path = shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")
        if not path:
            raise SkipError(f"{name} is not on PATH")
        return Path(path)

    def need_packages(self, *names):
        for name in names:
            if not importlib.util.find_spec(name):
                raise SkipError(f"the Python package {name} is not installed")
