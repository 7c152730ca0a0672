"""`why` and `top` name the kernel that each stream is in, and the rank that is behind."""

import json
import os
import shlex
import signal

from case import case_named, require, same
from machine import PROGRAMS
from toolchain import nvcc, python_program
from traces import Trace


def live_hang(case, trace, program, sign):
    case.wait_until(sign, lambda: sign in program.stdout, program)

    def hangs():
        return json.loads(trace.read("why", "--json", status=None).stdout)["kind"] == "hang"

    case.wait_until("a hang", hangs, program)
    trace.read("why", status=1)
    return trace.verdict("hang")


def killed_hang(trace, program):
    for process in trace.summary():
        os.kill(process["pid"], signal.SIGKILL)
    program.wait(None)
    trace.read("why", status=1)
    return trace.verdict("hang")


def places(verdict, key):
    return sorted([(one["kernel"], one[key]) for one in s["running"]] for s in verdict["streams"])


@case_named("hang-streams", "streams", "launch", [[("step", 7)], [("step", 10)]])
@case_named("hang-graph", "graph", "node", [[("step", 7)]])
def names_the_kernels(case, how, key, expected):
    trace = Trace(case)
    program = trace.start([nvcc(case, "stalls", PROGRAMS / "stalls.cu"), how], "--marks", "all")
    live = live_hang(case, trace, program, "launched")
    (row,) = trace.lines("top")
    same("top", (row["kernel"], row["memory_bytes"]), ("step", 1 << 20))
    for when, verdict in (("live", live), ("killed", killed_hang(trace, program))):
        with case.step(when):
            same("launches", places(verdict, key), expected)
            first = max(verdict["streams"], key=lambda stream: stream["waiting"])
            behind = ([one["kernel"] for one in first["next"]], first.get("later_nodes"))
            same(
                "behind it", behind, ([], 3) if how == "graph" else (["step", "step", "tail"], None)
            )
            require(first["still_ns"] >= 2e9, f"still for {first['still_ns']} ns")
            lines = " ".join(first["running"][0]["lines"])
            require("u32 7, u32 7" in lines, f"the arguments are not in: {lines}")


@case_named("hang-rank-spins", "spin")
@case_named("hang-rank-stops-calling", "sleep")
def names_the_rank(case, how):
    command = [*python_program(case, "torch_stalled_ranks", "torch"), how, case.folder / "store"]
    rank = shlex.join(map(str, command))
    trace = Trace(case)
    job = ["sh", "-c", f"RANK=0 {rank} & RANK=1 {rank} & wait; exit 137"]
    program = trace.start(job, environment={"GLOO_SOCKET_IFNAME": "lo"})
    live = live_hang(case, trace, program, "stuck")
    trace.read("top")
    for when, verdict in (("live", live), ("killed", killed_hang(trace, program))):
        with case.step(when):
            same("the rank", verdict["rank"], 1)
            behind = [(one["rank"], one["behind"]) for one in verdict["ranks"]]
            same("the ranks", behind, [(1, True), (0, False)])
            if how == "spin":
                kernels = [one["kernel"] for one in verdict["streams"][0]["running"]]
                require(any("spin_kernel" in name for name in kernels), f"it is in {kernels}")
            else:
                require("has made no call" in live["title"], live["title"])
