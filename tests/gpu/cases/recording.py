"""The options of the recorder, and what it leaves when a job is killed."""

import os
import signal

from case import case_named, require, same
from toolchain import python_program, with_kernels
from traces import Trace, kernel_name, parameter_number, pointers, record

KILLED = 128 + signal.SIGKILL


@case_named("demo")
def demo(case):
    trace = Trace(case)
    case.execute(case.machine.cutape, "demo", "--out", trace.folder)
    (meta,) = trace.folder.rglob("meta.json")
    require(case.machine.device["name"] in meta.read_text(), f"not the GPU: {meta.read_text()}")
    require(any(call["status"] == "CUDA_SUCCESS" for call in trace.launches), "no launch worked")
    require(trace.lines("show", "--failed"), "no call failed")
    require(trace.members(), "no module was dumped")
    require(any(trace.ptx_errors().values()), "no PTX error")


@case_named("compute-capability")
def compute_capability(case):
    command = with_kernels(case, "workloads", "capability")
    major, minor = case.machine.device["major"], case.machine.device["minor"]
    variable = "ZLUDA_OVERRIDE_COMPUTE_CAPABILITY"
    runs = [
        (f"{major}.{minor}", Trace(case, "none").start(command)),
        ("6.1", Trace(case, "flag").start(command, "--compute-capability", "6.1")),
        ("5.2", Trace(case, "both").start_drop_in(command, {variable: "5.2"})),
        (f"3.{minor}", Trace(case, "major").start_drop_in(command, {f"{variable}_MAJOR": "3"})),
    ]
    for expected, process in runs:
        with case.step(expected):
            same("reported", process.wait().stdout.split(), [expected] * 2)


@case_named("sigkill")
def killed_mid_run(case):
    trace, process = record(case, with_kernels(case, "workloads", "killed"), status=KILLED)
    returned = process.stdout.count("\n")
    finished = [call for call in trace.launches if call["status"] == "CUDA_SUCCESS"]
    require(returned >= 100, f"only {returned} launches")
    require(len(finished) - returned in (0, 1), f"{len(finished)} recorded, {returned} returned")
    same("kernels", {kernel_name(call) for call in finished}, {"tidy_write"})
    require(trace.members(), "the module is missing")


@case_named("stuck-call")
def stuck_call(case):
    trace = Trace(case)
    process = trace.start(with_kernels(case, "workloads", "stuck"))
    case.wait_until("a call beside the waiting one", lambda: "\n" in process.stdout, process)
    pid = int(process.stdout)

    def expect_stuck():
        found = [(call["tid"], call["function"]) for call in trace.summary()[0]["unfinished"]]
        same("unfinished", found, [(pid, "cuStreamSynchronize")])

    with case.step("live"):
        expect_stuck()
    os.kill(pid, signal.SIGKILL)
    process.wait(KILLED)
    with case.step("killed"):
        expect_stuck()
        same("status", [call["status"] for call in trace.calls("cuStreamSynchronize")], [None])
    require("cuStreamSynchronize" in process.stderr, f"closing lines: {process.stderr}")


@case_named("keep")
def flight_recorder(case):
    total = 100_000
    trace, process = record(case, with_kernels(case, "workloads", "steady", total), "--keep", "1M")
    same("output", process.stdout, f"{total}\n")
    with case.step("size"):
        (calls,) = trace.folder.rglob("calls.bin")
        require(calls.stat().st_size <= 5 << 18, f"calls.bin has {calls.stat().st_size} bytes")
        same("cut", trace.summary()[0]["cut"], True)
    with case.step("newest calls"):
        tags = [parameter_number(call, 2) for call in trace.launches]
        require(1000 < len(tags) < total, f"{len(tags)} launches were kept")
        require(tags == list(range(total - len(tags) + 1, total + 1)), "they are not the newest")
    with case.step("allocation"):
        same("pointer", pointers(trace.launches[-1]), [(0, 2, 64)])
    trace.expect_clean()


@case_named("filters")
def filters(case):
    command = with_kernels(case, "workloads", "steady", "3")
    everything = ["no_parameters"] + ["tidy_write"] * 3
    # The flags, the launches that they leave, and whether they leave the allocations.
    choices = [
        (["--functions", "Launch|Free"], everything, False),
        (["--skip-functions", "MemAlloc"], everything, False),
        (["--kernels", "tidy"], everything[1:], True),
        (["--skip-kernels", "tidy"], everything[:1], True),
        (["--no-modules"], everything, True),
    ]
    traces = [Trace(case, flags[0][2:]) for flags, _, _ in choices]
    runs = [trace.start(command, *choice[0]) for trace, choice in zip(traces, choices, strict=True)]
    for (flags, launches, allocations), trace, process in zip(choices, traces, runs, strict=True):
        with case.step(flags[0]):
            same("output", process.wait().stdout, "3\n")
            same("launches", [kernel_name(call) for call in trace.launches], launches)
            same("allocations", len(trace.calls("cuMemAlloc")), 2 if allocations else 0)
            if flags == ["--no-modules"]:
                same("images", list(trace.folder.rglob("images/*")), [])
            else:
                same("filtered", trace.summary()[0]["filtered"], True)
            trace.expect_no_findings()


@case_named("lean")
def lean_still_shows_a_fault(case):
    command = [*python_program(case, "torch_windows", "torch"), "profiler", "fault"]
    trace, _ = record(case, command, "--lean", status=None)
    suspects = [one["demangled"] for one in trace.verdict("gpu-fault")["suspects"]]
    require(any("index_elementwise_kernel" in name for name in suspects), f"suspects: {suspects}")
    queries = trace.calls("^cuCtxGetDevice")
    same("successful queries", [call for call in queries if call["status"] == "CUDA_SUCCESS"], [])
