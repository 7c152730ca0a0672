"""Runs the `cutape` program that came with this package. All decoding happens there."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

AnyPath = str | os.PathLike[str]
Json = dict[str, Any]


class Error(Exception):
    """cutape could not do what was asked. The message names the cause."""


@functools.cache
def program() -> Path:
    """Installers put it in `bin`: of `pip --target`, or beside `lib/pythonX.Y/site-packages`."""
    above = Path(__file__).absolute().parents
    places = [root / "bin/cutape" for root in [*above[1:2], *above[4:5], Path(sys.prefix)]]
    for place in places:
        if place.is_file():
            return place
    raise Error(f"the cutape program is not at {' or '.join(map(str, places))}; reinstall cutape")


def flags(options: Mapping[str, object]) -> list[str]:
    """Keywords as flags. True is a switch, None and False are left out, and a list repeats."""
    words = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words.append(f"{flag}={value}")
    return words


@contextlib.contextmanager
def scratch_file(name: str) -> Iterator[Path]:
    """A path in a private folder that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="cutape-") as folder:
        yield Path(folder, name)


def _failure(status: int, said: str) -> Error:
    # Notes may come before the message, and advice on the command line after it.
    message = said[said.find("error: ") :].removeprefix("error: ").split("\n\n")[0].strip()
    return Error(message if "error: " in said else f"cutape ended with {status}: {said.strip()}")


def lines(*words: AnyPath, judges: bool = False) -> Iterator[bytes]:
    """A command's output, as it comes. One that `judges` tells its result by its exit code too."""
    command = [program(), "--color=never", *words]
    with (
        os.fdopen(os.memfd_create("cutape-errors"), "w+b") as errors,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        ) as child,
    ):
        assert child.stdout
        has_answered = False
        try:
            for line in child.stdout:
                has_answered = True
                yield line
        except BaseException:
            child.kill()
            raise
        status = child.wait()
        errors.seek(0)
        said = errors.read().decode(errors="replace")
        # A process that ignores SIGCHLD gets 0 for every status.
        has_failed = status != 0 or "cutape: error: " in said or said.startswith("error: ")
        if has_failed and not (judges and has_answered and status in (0, 1, 2)):
            raise _failure(status, said)
        if runs := re.search(r"holds (.* runs); reading the newest", said):
            text = f"the folder holds {runs[1]}, and only the newest is read without all_runs=True"
            warnings.warn(text, RuntimeWarning, stacklevel=1)


def output(*words: AnyPath, judges: bool = False) -> bytes:
    return b"".join(lines(*words, judges=judges))


def objects(*words: AnyPath, judges: bool = False) -> Iterator[Json]:
    """What a command prints with `--json`."""
    return (json.loads(line) for line in lines(*words, "--json", judges=judges))
