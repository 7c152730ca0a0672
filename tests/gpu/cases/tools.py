"""cutape runs inside and outside NVIDIA's tools, and changes nothing that they report."""

import re

from case import case_named, require, same
from toolchain import AXPY_OUTPUT, axpy, with_kernels
from traces import Trace


def nestings(case, tool, program):
    """Yields a name, a trace and a command line for each way round."""
    outer, inner = Trace(case, "cutape-outside"), Trace(case, "cutape-inside")
    yield "cutape outside", outer, outer.run_command([*tool, *program])
    yield "cutape inside", inner, [*tool, *inner.run_command(program)]


@case_named("ncu")
def ncu(case):
    tool = [case.tool("ncu"), "--clock-control", "none", "--target-processes", "all"]
    tool += ["--metrics", "launch__grid_size"]

    def profiled(command):
        output = case.execute(*command).stdout
        require(AXPY_OUTPUT in output, f"wrong result: {output[-400:]}")
        return len(re.findall(r"launch__grid_size\s+4\b", output))

    # One after the other, because only one profiler can hold the GPU's counters.
    with case.machine.lock("ncu"):
        same("kernels profiled untraced", profiled([*tool, axpy(case)]), 5)
        for name, trace, command in nestings(case, tool, [axpy(case)]):
            with case.step(name):
                same("kernels profiled", profiled(command), 5)
                # ncu hooks dlsym, and leads the runtime straight to the real driver.
                case.notes.append(f"{name}: {len(trace.launches)} of 5 launches recorded")
        with case.step("linked to the driver"):
            trace = Trace(case, "linked")
            command = [*tool, *with_kernels(case, "workloads", "steady", "1")]
            outputs = [case.execute(*one).stdout for one in (command, trace.run_command(command))]
            untraced, traced = (output.count("==PROF== Profiling") for output in outputs)
            require(untraced, f"nothing was profiled: {outputs[0][-400:]}")
            same("kernels profiled", traced, untraced)


def sanitizer_errors(process):
    output = process.wait(None).stdout + process.stderr
    summary = re.search(r"ERROR SUMMARY: (\d+) error", output)
    require(summary, f"no error summary: {output[-500:]}")
    return int(summary[1]), sorted(set(re.findall(r"Program hit (\w+).* call to (\w+)", output)))


@case_named("sanitizer-clean", False, 5)
@case_named("sanitizer-overrun", True, 57)
def sanitizer(case, faulty, launches):
    tool = [case.tool("compute-sanitizer"), "--target-processes", "all"]
    program = with_kernels(case, "planted_bugs", "overrun") if faulty else [axpy(case)]
    # Sanitizers that start together can pick the same port to talk to their programs.
    with case.machine.lock("compute-sanitizer"):
        expected = sanitizer_errors(case.start(*tool, *program))
        same(f"errors found untraced {expected}", expected[0] > 0, faulty)
        for name, trace, command in nestings(case, tool, program):
            with case.step(name):
                same("errors", sanitizer_errors(case.start(*command)), expected)
            with case.step(name):
                same("launches", len(trace.launches), launches)
