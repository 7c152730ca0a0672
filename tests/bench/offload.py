"""gemm under `cutape offload`, beside OpenBLAS, NVBLAS, and plain copies plus the kernel."""

import functools
import importlib.util
import os
import statistics
from pathlib import Path

from bench import PROGRAMS, Bench, Command, Player, SkipError, take_turns
from figures import differences, ratios, scaled

SIZES = [16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]
LARGEST = SIZES[-1]
SAMPLE_SECONDS = 0.003
ROUTINES = ["sgemm_", "dgemm_", "dgemv_", "dnrm2_", "dscal_"]


def in_wheel(package: str, pattern: str) -> Path:
    spec = importlib.util.find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or []:
        for path in sorted(Path(folder).parent.glob(pattern)):
            return path
    raise SkipError(f"it needs {pattern}, from a Python wheel")


class Race:
    def __init__(self, bench: Bench) -> None:
        bench.need_gpu()
        self.bench = bench
        self.openblas = in_wheel("scipy", "scipy.libs/libscipy_openblas*")
        self.nvblas = in_wheel("nvidia", "nvidia/*/lib/libnvblas.so.*")
        self.cublas = next(self.nvblas.parent.glob("libcublas.so.*"))
        self.variables = bench.variables | {
            "OPENBLAS_NUM_THREADS": str(len(os.sched_getaffinity(0)))
        }
        self.program = self.compile("gemm", "scipy_", self.openblas)

    def link(self, output: Path, *arguments: str | Path) -> Path:
        path = f"-Wl,-rpath,{self.openblas.parent}"
        self.bench.output(["cc", "-O2", "-o", output, *arguments, path, "-ldl"])
        return output

    def compile(self, name: str, prefix: str, blas: Path) -> Path:
        return self.link(self.bench.fresh(name), f"-DPREFIX={prefix}", PROGRAMS / "gemm.c", blas)

    def offloaded(self, *flags: str) -> Player:
        command: Command = [self.bench.cutape, "offload", "--cublas", self.cublas, *flags, "--"]
        player = self.bench.start(
            [*command, self.program, self.openblas, self.cublas], self.variables
        )
        player.wait_until_ready()
        return player

    def under_nvblas(self, setting: str) -> Player:
        """NVBLAS knows only the plain names, so a shim gives those to the same OpenBLAS."""
        source, settings = self.bench.fresh("shim").with_suffix(".s"), self.bench.fresh("nvblas")
        source.write_text(
            "".join(
                f".globl {name}\n.type {name}, @function\n{name}: jmp scipy_{name}@PLT\n"
                for name in ROUTINES
            )
        )
        shim = self.link(
            source.with_suffix(".so"), "-shared", "-Wl,-z,noexecstack", source, self.openblas
        )
        settings.write_text(
            f"NVBLAS_CPU_BLAS_LIB {shim}\nNVBLAS_GPU_LIST ALL\nNVBLAS_TILE_DIM 2048\n{setting}\n"
        )
        variables = self.variables | {
            "NVBLAS_CONFIG_FILE": str(settings),
            "LD_PRELOAD": str(self.nvblas),
        }
        player = self.bench.start([self.compile("gemm", "", shim), shim], variables)
        player.wait_until_ready()
        return player


def timed(player: Player, rounds: int, n: int, *whats: str) -> list[list[float]]:
    """Seconds a call, in turns. A sample has as many calls as fill a few milliseconds."""
    repeats = 1
    if n < 2048:
        repeats += int(SAMPLE_SECONDS / min(player.ask(whats[0], n, 5) for _ in range(2)))
    return take_turns(rounds, *(functools.partial(player.ask, what, n, repeats) for what in whats))


def gemm(bench: Bench) -> None:
    race, figures = Race(bench), bench.figures
    player = race.offloaded()
    first = [player.ask("dlinked", LARGEST, 1) for _ in range(3)]
    for index, cost in enumerate(first):
        figures.add(f"dgemm {LARGEST}, call {index + 1} with an empty cache", [cost * 1e3], "ms")
    ours, plain = timed(player, 5, LARGEST, "dlinked", "dplain")
    figures.add(f"dgemm {LARGEST}, plain copies plus the kernel", scaled(plain, 1e-3), "ms")
    figures.add(
        f"dgemm {LARGEST} over plain copies plus the kernel", ratios(ours, plain), "x", at_most=1
    )
    for letter in "ds":
        for n in reversed(SIZES):
            name = f"{letter}gemm {n}"
            rounds = 2 if n == LARGEST else 5 if n > 1024 else 61
            linked, own = timed(player, rounds, n, f"{letter}linked", f"{letter}own")
            figures.add(f"{name}, OpenBLAS", scaled(own, 1e-6), "µs")
            figures.add(f"{name}, offload", scaled(linked, 1e-6), "µs")
            if n < 64:
                figures.add(
                    f"{name} adds", scaled(differences(linked, own), 1e-9), "ns", at_most=50
                )
            else:
                figures.add(f"{name} over OpenBLAS", ratios(linked, own), "x", at_most=1.05)
            if (letter, n) == ("d", LARGEST):
                figures.add(
                    f"{name}, speed over OpenBLAS (the aim is 10)", ratios(own, linked), "x"
                )
    ours_malloc, libc = take_turns(
        9, *(functools.partial(player.ask, it, 16, 10**6) for it in ("smalloc", "slibc"))
    )
    figures.add("malloc and free add", scaled(differences(ours_malloc, libc), 1e-9), "ns")
    player.finish()

    player = race.offloaded("--eager")
    figures.add(
        f"dgemm {LARGEST}, call 1 with --eager", [player.ask("dlinked", LARGEST, 1) * 1e3], "ms"
    )
    player.finish()

    player = race.under_nvblas("NVBLAS_AUTOPIN_MEM_ENABLED")
    rivals = [timed(player, 3, LARGEST, "dlinked")[0]]
    figures.add(f"dgemm {LARGEST}, NVBLAS pinning its operands", scaled(rivals[0], 1e-3), "ms")
    player.finish()
    player = race.under_nvblas("")
    for letter in "ds":
        for n in reversed(SIZES):
            (seconds,) = timed(player, 3, n, f"{letter}linked")
            figures.add(f"{letter}gemm {n}, NVBLAS", scaled(seconds, 1e-6), "µs")
            if (letter, n) == ("d", LARGEST):
                rivals.append(seconds)
    player.finish()
    best = min(map(statistics.median, rivals))
    figures.add(
        f"dgemm {LARGEST}, speed over NVBLAS at its best",
        [best / it for it in ours],
        "x",
        at_least=1.2,
    )


def managed(bench: Bench) -> None:
    """Power iteration, and repeated products, with the arrays in ordinary and in managed memory."""
    race, medians = Race(bench), []
    for heuristic in ("false", "true"):
        player = race.offloaded("--eager", "--managed", heuristic)
        for name, what, n in [("power iteration", "dpower", LARGEST), ("dgemm", "dlinked", 2048)]:
            (seconds,) = take_turns(5, functools.partial(player.ask, what, n, 20))
            medians.append(
                bench.figures.add(f"{name} {n}, --managed {heuristic}", scaled(seconds, 1e-3), "ms")
            )
        player.finish()
    bench.figures.add(
        "power iteration, speed with managed memory", [medians[0] / medians[2]], "x", at_least=1
    )
