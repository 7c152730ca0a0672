"""Leads a traced process's driver calls past the recorder, and back, while it runs.

CUDA's libraries keep the addresses that they looked up in their own variables. This finds those
that are the recorder's, and exchanges them for the real driver's. It serves only to measure.
"""

import ctypes
import mmap
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

LOAD, READ_ONLY_AFTER_LOADING, WRITABLE = 1, 0x6474E552, 2
# Before a path, this gets past the auditor of `cutape run`: see cuda/audit/src/protocol.rs.
UNREDIRECTED = "/."
REPORT_BLOCK = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"


class Symbol(ctypes.Structure):
    """What dladdr fills in."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def address_of(library: ctypes.CDLL, name: str) -> int:
    if not hasattr(library, name):
        return 0
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def libraries() -> dict[str, int]:
    """The address of each loaded library but the driver, by its path."""
    starts: dict[str, int] = {}
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, offset, *_, path = line.split()
        if ".so" in path and "libcuda.so" not in path and not int(offset, 16):
            starts.setdefault(path, int(span.split("-")[0], 16))
    return starts


def block_cell() -> tuple[ctypes.c_uint64, int, int]:
    """Where the allocator keeps the function that it reports blocks to, and both functions."""
    starts = libraries()
    path = next(path for path in starts if path.endswith("/libc10_cuda.so"))
    imports = subprocess.check_output(["readelf", "-rW", path], text=True).splitlines()
    at = starts[path] + next(int(line.split()[0], 16) for line in imports if REPORT_BLOCK in line)
    page = ctypes.c_void_p(at - at % mmap.PAGESIZE)
    ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)
    cell = ctypes.c_uint64.from_address(at)
    return cell, cell.value, address_of(ctypes.CDLL(path), REPORT_BLOCK)


def variables() -> Iterator[tuple[int, int]]:
    """The start and the number of words of each library's writable data, but the driver's."""
    for path, base in libraries().items():
        with open(path, "rb") as file:
            magic, table, count = struct.unpack("<4s28xQ16xH", file.read(58))
            if magic != b"\x7fELF":
                continue
            file.seek(table)
            segments = list(struct.iter_unpack("<II8xQ16xQ8x", file.read(56 * count)))
        fixed = [at + size for kind, _, at, size in segments if kind == READ_ONLY_AFTER_LOADING]
        for kind, flags, at, size in segments:
            start = (max([at, *fixed]) + 7) // 8 * 8
            if kind == LOAD and flags & WRITABLE and start + 8 <= at + size:
                yield base + start, (at + size - start) // 8


class Switch:
    def __init__(self, driver: str) -> None:
        recorder, real = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(UNREDIRECTED + driver)
        dladdr, symbol = ctypes.CDLL(None).dladdr, Symbol()
        near = address_of(recorder, "cuInit")
        if near == address_of(real, "cuInit"):
            raise RuntimeError(f"{driver} led to the recorder, and not past it")
        self.blocks = block_cell()
        self.cells: list[tuple[ctypes.c_uint64, int, int]] = []
        for start, count in variables():
            words = memoryview((ctypes.c_char * (8 * count)).from_address(start)).cast("B")
            for index, word in enumerate(words.cast("Q")):
                if not word or abs(word - near) > 1 << 24:
                    continue
                if dladdr(ctypes.c_void_p(word), ctypes.byref(symbol)) and symbol.name:
                    name = symbol.name.decode()
                    bare = address_of(real, name) if name.startswith("cu") else 0
                    if bare and word == address_of(recorder, name):
                        cell = ctypes.c_uint64.from_address(start + 8 * index)
                        self.cells.append((cell, word, bare))

    def record(self, wanted: bool, blocks: bool) -> None:
        cell, recorded, bare = self.blocks
        cell.value = recorded if blocks else bare
        for cell, recorded, bare in self.cells:
            cell.value = recorded if wanted else bare
