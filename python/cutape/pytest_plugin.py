"""`pytest --cutape`: records the tests, and adds the verdict to the report of each that fails."""

from __future__ import annotations

import atexit
import bisect
import os
import shutil
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

import cutape
from cutape import _recording

# Tells the workers of pytest-xdist where their controller records.
SHARED_FOLDER = "PYTEST_CUTAPE_OUT"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cutape")
    group.addoption(
        "--cutape",
        action="store_true",
        help="record the CUDA calls, explain each test that fails, and then keep the trace",
    )
    group.addoption(
        "--cutape-out",
        metavar="DIR",
        help="the same, into this folder, which is always kept (default: a fresh ./cutape-N)",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may start CUDA, so this comes first."""
    given = early_config.known_args_namespace
    if not (given.cutape or given.cutape_out):
        return
    is_worker = "PYTEST_XDIST_WORKER" in os.environ
    out = (is_worker and os.environ.get(SHARED_FOLDER)) or given.cutape_out
    is_chosen = out or any(map(os.environ.get, ["CUTAPE_OUT", "ZLUDA_DUMP_DIR", "ZLUDA_LOG_DIR"]))
    is_chosen = is_chosen or _recording.is_installed()
    try:
        folder = cutape.install(out)
    except cutape.Error as error:
        raise pytest.UsageError(f"--cutape: {error}") from error
    os.environ[SHARED_FOLDER] = str(folder)
    early_config.pluginmanager.register(Reporter(folder, is_fresh=not is_chosen), "cutape-reporter")


def remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class Reporter:
    def __init__(self, folder: Path, *, is_fresh: bool) -> None:
        self.folder = folder
        # Whether the folder was made for this session, and may be removed with it.
        self.is_fresh = is_fresh
        self.is_kept = True
        # When each test began, and its name.
        self.starts: list[tuple[int, str]] = [(0, "start-up or collection")]
        self.fault: cutape.Verdict | None = None

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.starts.append((time.time_ns(), nodeid))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed:
            try:
                text = self.explain()
            except cutape.Error as error:
                text = f"The trace cannot be read: {error}"
            # Unlike captured output, this is shown whatever --show-capture says.
            if hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("cutape", text)
            else:
                report.sections.append(("cutape", text))

    def explain(self) -> str:
        folder = _recording.process_folder()
        if not folder:
            return "No CUDA call was recorded."
        # Nothing outweighs a fault, and it makes every later test fail.
        verdict = self.fault or cutape.open(folder, allow_damage=True).verdict
        if verdict.kind == "gpu-fault":
            self.fault = verdict
        troubles = [verdict.json, *verdict.json.get("others", [])]
        times = [trouble["time_ns"] for trouble in troubles if "time_ns" in trouble]
        if times and max(times) < self.starts[-1][0]:
            _, earlier = self.starts[bisect.bisect(self.starts, (times[0], "")) - 1]
            return f"This happened before the test began, in {earlier}:\n{verdict}"
        return str(verdict)

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        went_well = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        self.is_kept = not (self.is_fresh and (went_well or not any(self.folder.iterdir())))
        # The process goes on recording there, and may run a further session.
        atexit.unregister(remove)
        if not self.is_kept:
            atexit.register(remove, self.folder, os.getpid())

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.is_kept:
            terminalreporter.write_line(f"cutape: the trace is in {self.folder}")
