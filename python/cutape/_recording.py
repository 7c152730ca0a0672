"""Loads the recorder into this process, and opens windows and captures in it."""

import contextlib
import ctypes
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from cutape import _command
from cutape._command import AnyPath, Error
from cutape._launcher import EXPECT_REQUESTS, IS_UNDER_RUN

SONAME = "libcuda.so.1"
# These lead a program that is about to start to the recorder. Here they would only reach children.
LOADER_VARIABLES = ("LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD", "ASAN_OPTIONS")
# With no launcher, this must give the name under which the recorder is loaded.
NVTX_VARIABLE = "NVTX_INJECTION64_PATH"
TOO_LATE = (
    "the CUDA driver is already loaded, so its calls cannot be recorded. Call cutape.install() "
    "before you import torch or any other GPU library; in a notebook, restart the kernel first. "
    "Or start the program with `cutape run -- python ...`"
)

Reply = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)

# The flags and the folder of the `install` that took effect.
_installed: tuple[list[str], Path] | None = None


def _driver() -> ctypes.CDLL | None:
    """The library that has the driver's name. Only under `cutape run` is it loaded for this."""
    try:
        return ctypes.CDLL(SONAME, mode=os.RTLD_LOCAL if IS_UNDER_RUN else os.RTLD_NOLOAD)
    except OSError:
        return None


def _recorder() -> ctypes.CDLL | None:
    library = _driver()
    return library if hasattr(library, "cutape_window") else None


def _ask(function: Callable[..., object], *arguments: object) -> str | None:
    """The reply of one of the recorder's functions, if it gives any."""
    replies: list[bytes] = []
    function(*arguments, Reply(lambda start, size: replies.append(ctypes.string_at(start, size))))
    return os.fsdecode(replies[0]) if replies else None


def is_installed() -> bool:
    return _installed is not None


def process_folder() -> Path | None:
    """This process's own folder in the trace, once it has called the driver."""
    recorder = _recorder()
    folder = recorder and _ask(recorder.cutape_folder)
    return Path(folder) if folder else None


def _read_options(recorder: ctypes.CDLL, variables: dict[str, str]) -> bool:
    """Tells whether that was in time. The options do not stay behind, for children to inherit."""
    earlier = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    recorder.cutape_read_options.restype = ctypes.c_bool
    is_in_time: bool = recorder.cutape_read_options()
    for name, value in earlier.items():
        # Other libraries read theirs later.
        if is_in_time and not name.startswith("CUTAPE_"):
            continue
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    return is_in_time


def _warn_of_options() -> None:
    text = "cutape is recording already, and keeps its options. Others need a new process"
    warnings.warn(text, RuntimeWarning, stacklevel=3)


def install(out: AnyPath | None = None, *, paused: bool = False, **options: object) -> Path:
    """Starts recording this process and those forked from it. Call it before CUDA starts.

    The keywords are the options of `cutape run`, such as `keep="64M"` or `sync=True`. With
    `paused`, work is recorded only inside `record` and `capture`. Returns the trace's folder, which
    is a fresh `cutape-N` unless `out` names one. Under `cutape run`, that command's options win.
    """
    global _installed
    options = {"out": None if IS_UNDER_RUN else out, "from_profiler": paused} | options
    flags = _command.flags(options)
    if _installed:
        if flags != _installed[0]:
            _warn_of_options()
        return _installed[1]
    recorder = _recorder()
    if not recorder and _driver():
        raise Error(TOO_LATE)

    library, *entries = os.fsdecode(_command.output("prepare", *flags)).split("\0")[:-1]
    variables = dict(entry.split("=", 1) for entry in entries) | EXPECT_REQUESTS
    folder = Path(variables["CUTAPE_OUT"])
    if NVTX_VARIABLE in variables:
        variables[NVTX_VARIABLE] = SONAME
    for name in [*LOADER_VARIABLES, *(os.environ if IS_UNDER_RUN else [])]:
        variables.pop(name, None)
    recorder = recorder or ctypes.CDLL(library, mode=os.RTLD_GLOBAL)
    if not _read_options(recorder, variables):
        if flags:
            _warn_of_options()
        own = process_folder()
        folder = own.parent if own else folder
    _installed = flags, folder
    return folder


@contextlib.contextmanager
def _window() -> Iterator[ctypes.CDLL | None]:
    recorder = _recorder()
    if not recorder:
        text = "nothing is being recorded: call cutape.install() first, or use `cutape run`"
        warnings.warn(text, RuntimeWarning, stacklevel=5)
        yield None
        return
    recorder.cutape_window(True)
    try:
        yield recorder
    finally:
        recorder.cutape_window(False)


@contextlib.contextmanager
def record() -> Iterator[None]:
    """Records all threads' calls inside the block, if recording is otherwise paused.

    Blocks may nest. Neither end waits for the GPU.
    """
    with _window():
        yield


def _capsules() -> set[Path]:
    folder = process_folder()
    return set(folder.glob("capsules/*.capsule")) if folder else set()


@contextlib.contextmanager
def capture(kernel: str) -> Iterator[list[Path]]:
    """Records the block, and writes a capsule for each launch in it whose kernel matches a regex.

    A suffix `@N` or `@N-M` picks among each kernel's launches in the block. The list that this
    gives holds the capsules' paths once the block has ended.
    """
    if "\0" in kernel:
        raise Error(f"cannot capture {kernel!r}: it holds a NUL")
    paths: list[Path] = []
    with _window() as recorder:
        if not recorder:
            yield paths
            return
        earlier = _capsules()
        if refusal := _ask(recorder.cutape_capture, kernel.encode(), True):
            raise Error(f"cannot capture {kernel!r}: {refusal.removeprefix('error: ')}")
        try:
            yield paths
        finally:
            _ask(recorder.cutape_capture, kernel.encode(), False)
            paths += sorted(_capsules() - earlier, key=lambda path: int(path.name.split("_")[0]))
    if not paths:
        text = f"no launch of {kernel!r} was captured; `cutape show` lists the block's launches"
        warnings.warn(text, RuntimeWarning, stacklevel=3)
