"""--backtrace names callers, and --inject reaches programs."""

import re

from case import case_named, require, same
from machine import PROGRAMS
from toolchain import axpy, blas_caller, python_program
from traces import record


@case_named("backtrace-cublas")
def names_the_library_and_the_line(case):
    source = PROGRAMS / "blas_caller.cu"
    trace, process = record(case, blas_caller(case), "--backtrace", "Launch")
    same("output", process.stdout, "0 256\n")
    lines = dict(enumerate(source.read_text().splitlines(), 1))

    def line_in_main(call):
        frames = [frame for frame in call["stack"] if frame["function"] == "main"]
        require(frames, f"main is not in {call['stack']}")
        return lines.get(frames[0]["line"], f"no line in {frames[0]}")

    own, library = trace.launches[0], trace.launches[-1]
    with case.step("own launch"):
        require(line_in_main(own).endswith("// own launch"), line_in_main(own))
    with case.step("cuBLAS"):
        names = [frame["function"] for frame in library["stack"] if frame["function"]]
        case.notes.append(" < ".join(name[:30] for name in names[:6]))
        require(any(re.match("cublas", name) for name in names), f"not in {library['stack']}")
        require(line_in_main(library).endswith("// library launch"), line_in_main(library))
    callers = [row["library"] for row in trace.summary()[0]["callers"]]
    require("blas_caller" in callers and "libcublas" in str(callers), f"callers: {callers}")


@case_named("inject-runtime")
def runtime_reports_the_error(case):
    rule = "cuLaunchKernel:CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES@3"
    trace, process = record(case, [axpy(case)], "--inject", rule, status=1)
    # Four of the five launches reach the GPU.
    same("output", process.stdout, "sum 4999000, cudaErrorLaunchOutOfResources\n")
    marked = ["injected" in str(call.get("remarks")) for call in trace.launches]
    same("marked launches", marked, [False, False, True, False, False])


@case_named("inject-pytorch")
def pytorch_raises_out_of_memory(case):
    command = python_program(case, "torch_out_of_memory", "torch")
    # PyTorch tries again before it gives up, so one failure would not do.
    flags = ["--inject", "cuMemAlloc_v2:CUDA_ERROR_OUT_OF_MEMORY@3-", "--backtrace", "failed"]
    trace, process = record(case, command, *flags)
    calls = trace.calls("cuMemAlloc_v2")
    case.log.append(str([(call["args"], call["status"]) for call in calls]))
    same("output", process.stdout, "out of memory at 3\nout of memory at 4\n2 allocated\n")
    failed = [call for call in calls if call["status"] != "CUDA_SUCCESS"]
    require("libc10_cuda" in str(failed[0]["stack"]), f"no allocator in {failed[0]['stack']}")
