"""A program that opens the real driver by its path is recorded, and gets that very driver."""

import os

from case import SkipError, case_named, require, same
from toolchain import AXPY_OUTPUT, axpy, c_program, python_program
from traces import record, untraced_output

CALLS = [
    "cuInit",
    "cuDriverGetVersion",
    "cuDevicePrimaryCtxRetain",
    "cuCtxSetCurrent",
    "cuMemAlloc_v2",
    "cuMemsetD32_v2",
    "cuMemcpyDtoH_v2",
    "cuMemFree_v2",
]


@case_named("driver-by-path")
def by_path(case):
    program, driver = c_program(case, "open_by_path"), case.machine.device["driver"]
    for name, path in [("link", driver), ("file", os.path.realpath(driver))]:
        with case.step(name):
            trace, process = record(case, [program, path], name=name)
            same("output", process.stdout, untraced_output(case, [program, path]))
            require(process.stdout.endswith("value 42\n"), f"wrong result: {process.stdout}")
            same("calls", [call["function"] for call in trace.calls()], CALLS)
            (summary,) = trace.summary()
            same("driver", summary["driver"]["path"], str(path))
            same("ending", summary["ending"], {"exit_code": 0})


@case_named("pytorch-driver-by-path")
def pytorch_by_path(case):
    command = [*python_program(case, "torch_after_path", "torch"), case.machine.device["driver"]]
    same("untraced output", untraced_output(case, command), "1498500 0 True\n")
    trace, process = record(case, command)
    same("output", process.stdout, untraced_output(case, command))
    same("loader errors", [line for line in process.stderr.split("\n") if "ld.so" in line], [])
    trace.expect_clean()


@case_named("cuda-gdb")
def under_debugger(case):
    debugger = [case.tool("cuda-gdb"), "-batch", "-ex", "set cuda break_on_launch application"]
    debugger += ["-ex", "run", *["-ex", "continue"] * 5, axpy(case)]

    def stops(process):
        require(AXPY_OUTPUT in process.stdout, f"wrong result: {process.stdout[-400:]}")
        return process.stdout.count("Switching focus to CUDA kernel")

    untraced = case.execute(*debugger, status=None)
    if AXPY_OUTPUT not in untraced.stdout:
        raise SkipError("cuda-gdb does not work here")
    trace, process = record(case, debugger, status=None)
    same("stops in kernels", stops(process), stops(untraced))
    same("launches", len(trace.launches), 5)
