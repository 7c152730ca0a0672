"""Reads a trace: its verdict, its summary, its calls and its report."""

import functools
import html
import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cutape import _command
from cutape._command import AnyPath, Error, Json

if TYPE_CHECKING:
    import pyarrow

# The reasons for an incomplete trace that lie in its files.
DAMAGE = ("damage", "unreadable-process", "short-catalog")
KERNEL_LAUNCH = "^cuLaunch(Kernel|Cooperative|Grid|$)"


class DamagedTraceError(Error):
    """A file of the trace is cut off, garbled or absent."""


class Verdict:
    """What `cutape why` says. `str` gives its text, and `json` all keys of `why --json`."""

    def __init__(self, words: list[str]) -> None:
        [self.json] = _command.objects("why", *words, judges=True)
        self._text = _command.output("why", *words, judges=True).decode(errors="replace").rstrip()
        self.kind: str = self.json["kind"]
        self.title: str = self.json["title"]
        self.cause: str = self.json["cause"]
        self.suspects: list[Json] = self.json.get("suspects", [])

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<cutape.Verdict {self.kind}: {self.title!r}>"


class Trace:
    """A trace that `cutape.open` has opened. In a notebook it shows as its report."""

    def __init__(
        self, path: AnyPath, *, all_runs: bool = False, allow_damage: bool = False
    ) -> None:
        self.path = Path(path).absolute()
        self._words = [str(self.path), *_command.flags({"all_runs": all_runs})]
        self.verdict = Verdict(self._words)
        shortfalls = self.verdict.json.get("incomplete", [])
        self.damage: list[str] = [one["message"] for one in shortfalls if one["reason"] in DAMAGE]
        if self.damage and not allow_damage:
            raise DamagedTraceError(
                f"{'; '.join(self.damage)}. With allow_damage=True, the intact part is read"
            )

    @functools.cached_property
    def summary(self) -> list[Json]:
        """For each process, what `cutape summary --json` prints."""
        return list(_command.objects("summary", *self._words))

    def calls(self, only: str | None = None, *, failed: bool = False) -> Iterator[Json]:
        """Streams the calls in time order, as `cutape show --json` prints them.

        `only` is a regex for the function or the kernel, and `failed` keeps only the errors.
        """
        flags = _command.flags({"only": only, "failed": failed})
        return _command.objects("show", *self._words, *flags)

    def launches(self) -> Iterator[Json]:
        """Streams the calls that launch a kernel."""
        calls = self.calls(KERNEL_LAUNCH)
        return (call for call in calls if re.match(KERNEL_LAUNCH, call["function"]))

    def export(self, path: AnyPath) -> None:
        """Writes the calls as a Parquet file, as `cutape export` does."""
        _command.output("export", *self._words, f"--out={Path(path)}")

    def calls_table(self, columns: list[str] | None = None) -> "pyarrow.Table":
        """The table of `export`, or some of its columns, in memory. It needs pyarrow."""
        return self._table(columns, None)

    def launches_table(self, columns: list[str] | None = None) -> "pyarrow.Table":
        """The rows of `calls_table` that launch a kernel."""
        return self._table(columns, [("kind", "=", "launch")])

    def _table(self, columns: list[str] | None, filters: object) -> "pyarrow.Table":
        parquet = importlib.import_module("pyarrow.parquet")
        with _command.scratch_file("calls.parquet") as file:
            self.export(file)
            return parquet.read_table(file, columns=columns, filters=filters)

    def report(self) -> str:
        """The HTML page of `cutape report`."""
        with _command.scratch_file("report.html") as file:
            _command.output("report", *self._words, f"--out={file}")
            return file.read_text("utf-8")

    def _repr_html_(self) -> str:
        # Without a base of its own, each link in the frame would lead to the notebook's address.
        page = self.report().replace("<head>", '<head><base href="about:srcdoc">', 1)
        return (
            '<iframe title="cutape report" sandbox="allow-scripts" '
            f'style="width: 100%; height: 40em; border: 0" srcdoc="{html.escape(page)}"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<cutape.Trace {str(self.path)!r}: {self.verdict.title!r}>"


def open(path: AnyPath, *, all_runs: bool = False, allow_damage: bool = False) -> Trace:
    """Opens a trace's folder, a bundle or a text log, and reads it once for its verdict.

    Raises `Error` if there is no trace. Raises `DamagedTraceError` if part of it cannot be read,
    unless that is allowed. The program may still be running, and may be this one.
    """
    return Trace(path, all_runs=all_runs, allow_damage=allow_damage)
