"""Builds the test programs with nvcc, each once a run, and asks cuobjdump for reference members."""

import sys
from pathlib import Path

from case import SkipError, require
from machine import PROGRAMS


def nvcc(case, target, *arguments):
    def build():
        compiler = case.tool("nvcc")
        path = case.machine.scratch / "built" / target
        path.parent.mkdir(exist_ok=True)
        # NVIDIA's wheels keep the runtime in lib/, where nvcc does not look.
        libraries = f"-L{compiler.resolve().parent.parent}/lib"
        architecture = f"-arch={case.machine.architecture}"
        case.execute(compiler, architecture, libraries, "-o", path, *arguments)
        return path

    return case.machine.once(("nvcc", target), build)


def kernels(case):
    """The fatbin of kernels.cu, uncompressed so that old runtimes can take it too."""
    return nvcc(case, "kernels.fatbin", "-fatbin", "--no-compress", PROGRAMS / "kernels.cu")


def c_program(case, name, *libraries):
    options = ["--cudart=none", "--cudadevrt=none", "--no-device-link"]
    return nvcc(case, name, *options, PROGRAMS / f"{name}.c", *libraries, "-lpthread", "-ldl")


def driver_program(case, name):
    return c_program(case, name, "-Xlinker", case.machine.device["driver"])


def with_kernels(case, name, *arguments):
    """The command line of a Driver API program that takes the fatbin of kernels.cu."""
    return [driver_program(case, name), kernels(case), *arguments]


def axpy(case):
    return nvcc(case, "axpy", PROGRAMS / "axpy.cu")


# The sum over i < 1000 of 5 * (2.5 * i + 1).
AXPY_OUTPUT = "sum 6248750, cudaSuccess\n"


def find_cublas():
    folders = [Path("/usr/local/cuda/lib64")]
    folders += [found for path in sys.path for found in Path(path).glob("nvidia/*/lib")]
    for folder in folders:
        for library in folder.glob("libcublas.so.[0-9][0-9]"):
            return library
    raise SkipError("cuBLAS is not installed")


def blas_caller(case):
    return [nvcc(case, "blas_caller", "-g", PROGRAMS / "blas_caller.cu", "-ldl"), find_cublas()]


def python_program(case, name, *packages):
    case.need_packages(*packages)
    return [sys.executable, PROGRAMS / f"{name}.py"]


def cuobjdump_members(case, path):
    """The bytes of every cubin and PTX file that cuobjdump finds in a file."""
    folder = case.folder / f"cuobjdump-{next(case.numbers)}"
    folder.mkdir()
    for option in ("-xelf", "-xptx"):
        case.execute(case.tool("cuobjdump"), option, "all", path, folder=folder)
    members = {member.read_bytes() for member in folder.iterdir()}
    require(members, f"cuobjdump found nothing in {path.name}")
    return members
