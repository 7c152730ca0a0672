"""Calls carry the Python lines that `traceback` gives, and their NVTX ranges."""

import json

from case import case_named, require, same
from toolchain import python_program
from traces import record


def places(process, label):
    printed = map(json.loads, process.stdout.splitlines())
    return [one["python"] for one in printed if one["label"] == label]


def is_under(stack, place):
    """Whether a stack is that place's, but for the frames of the framework inside it."""
    return (stack or [])[-len(place) :] == place


def line_of(place):
    return f"python_lines.py:{place[0]['line']} in {place[0]['function']}"


@case_named("lines-pytorch", "torch", ["torch"])
@case_named("lines-triton", "triton", ["torch", "triton"])
@case_named("lines-cupy", "cupy", ["cupy"])
@case_named("lines-numba", "numba", ["numba"])
@case_named("lines-jax", "jax", ["jax"])
def as_traceback_gives(case, framework, packages):
    trace, process = record(case, [*python_program(case, "python_lines", *packages), framework])
    expected, launches = places(process, "launch"), trace.launches_and_graphs
    same("places", len(expected), 9)
    same("launches with no word on Python", [c["id"] for c in launches if "python" not in c], [])
    for place in expected:
        count = sum(is_under(call["python"], place) for call in launches)
        require(count >= expected.count(place), f"{count} launches under {place}")
    inside = [c for c in launches if any(f["function"] == "operate" for f in c["python"])]
    strays = [c["python"] for c in inside if not any(is_under(c["python"], p) for p in expected)]
    same("stacks that traceback did not give", strays, [])
    require(line_of(expected[0]) in trace.read("summary").stdout, "summary lacks the line")
    case.notes.append(f"{len(launches)} launches, {max(len(c['python']) for c in launches)} deep")
    if framework == "torch":
        ranges_and_backward(case, trace, process)


def ranges_and_backward(case, trace, process):
    (forward,), (backward,) = places(process, "forward"), places(process, "backward")
    with case.step("ranges"):
        found = {
            tuple(c.get("ranges", [])) for c in trace.launches if is_under(c["python"], forward)
        }
        same("the ranges of the forward pass", found, {("step 1", "forward")})
    frameless = [call for call in trace.launches if not call["python"]]
    with case.step("backward"):
        require(frameless, "autograd's thread launched nothing")
        wrong = [c for c in frameless if not is_under(c["python_waiting"], backward)]
        same("launches that name another line", wrong, [])
    with case.step("summary"):
        rows = {row["name"]: row["launches"] for row in trace.summary()[0]["ranges"]}
        require(rows["backward"] > len(frameless), f"{len(frameless)} frameless, but {rows}")
        same("launches of the step", rows["step 1"], rows["forward"] + rows["backward"])
    with case.step("graph"):
        shown = trace.read("show", "--only", "cuGraphLaunch").stdout
        require(line_of(places(process, "captured")[0]) in shown, f"no line of capture: {shown}")


@case_named("lines-triton-fault")
def fault_with_its_line(case):
    command = [*python_program(case, "python_lines", "torch", "triton"), "triton", "fault"]
    trace, process = record(case, command, status=None)
    (place,) = places(process, "fault")
    suspect = trace.verdict("gpu-fault")["suspects"][0]
    same("the first suspect", suspect["kernel"], "store_at")
    require(is_under(suspect["python"], place), f"its stack is {suspect['python']}")
    require(line_of(place) in process.stderr, f"the closing lines lack it: {process.stderr[-900:]}")
