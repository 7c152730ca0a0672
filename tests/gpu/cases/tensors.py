"""PyTorch's blocks agree with its own figures, and serve holders, findings and capsules."""

import json

from capsules import capture, describe, expect_in_place
from case import case_named, require, same
from toolchain import python_program
from traces import Trace, record

EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def program(case, *words):
    return [*python_program(case, "torch_tensors", "torch"), *words]


def said(process):
    return json.loads(process.stdout.splitlines()[-1])


def line_of(row):
    return row["python"][0]["line"]


@case_named("tensors-leak", "run", {})
@case_named("tensors-leak-expandable-drop-in", "drop-in", EXPANDABLE)
@case_named("tensors-leak-kept", "keep", {})
def agrees_with_pytorch(case, mode, environment):
    trace, command = Trace(case), program(case, "leak", "60" if mode == "keep" else "12")
    if mode == "drop-in":
        process = trace.start_drop_in(command, environment)
    else:
        process = trace.start(command, *(["--keep", "512K"] if mode == "keep" else []))
    facts, (summary,) = said(process.wait()), trace.summary()
    memory = summary["memory"]
    same("whether calls were dropped", summary["cut"], mode == "keep")
    for key in ("live_bytes", "peak_bytes", "reserved_bytes", "peak_reserved_bytes"):
        with case.step(key):
            same("the trace's figure", memory["blocks"][key], facts[key])
    first = memory["holders"][0]
    same("the largest holder's line", line_of(first), facts["line"])
    require(0 <= first["bytes"] - facts["leaked_bytes"] < first["count"] << 20, f"it has {first}")
    case.notes.append(f"{memory['blocks']['count']} blocks")
    trace.expect_no_findings()


@case_named("tensors-out-of-memory", "driver")
@case_named("tensors-over-a-limit", "limit")
def names_the_holder(case, refuser):
    trace, process = record(case, program(case, "exhaust", refuser), status=1)
    facts, shortage = said(process), trace.summary()[0]["memory"]["out_of_memory"]
    same("bytes in blocks", shortage["block_bytes"], facts["live_bytes"])
    same("the largest holder's line", line_of(shortage["holders"][0]), facts["line"])
    require("reserved" in trace.verdict("failed-call")["cause"], "the cause lacks the reserve")
    holder = f"from torch_tensors.py:{facts['line']}"
    require(holder in trace.read("why", status=1).stdout, f"why lacks {holder}")


@case_named("tensors-stale-pointer")
def stale_pointer(case):
    trace, process = record(case, program(case, "stale"))
    found = trace.findings()
    same(
        "findings",
        [(finding["kind"], finding["function"][:8]) for finding in found],
        [
            ("use-after-free", "cuLaunch"),
            ("use-after-free", "cuMemcpy"),
            ("out-of-bounds", "cuMemcpy"),
        ],
    )
    same("the line of the freed tensor", line_of(found[0]["block"]), said(process)["line"])


@case_named("tensors-legal", {})
@case_named("tensors-legal-expandable", EXPANDABLE)
def no_false_finding(case, environment):
    trace, _ = record(case, program(case, "legal"), environment=environment)
    require(trace.summary()[0]["memory"]["blocks"]["count"] > 300, "too few blocks")
    trace.expect_no_findings()


@case_named("tensors-capsule", {})
@case_named("tensors-capsule-expandable", EXPANDABLE)
def small_capsule(case, environment):
    flags = ["--capture", "sigmoid", "--snapshot", "sigmoid"]
    (capsule,), trace, process = capture(
        case, program(case, "large"), *flags, environment=environment
    )
    facts, size = said(process), capsule.stat().st_size
    require(facts["reserved_bytes"] > 5 << 30, f"only {facts['reserved_bytes']} bytes are reserved")
    module = describe(case, capsule)["module"]["bytes"]
    case.notes.append(f"{size / 1e6:.1f} MB, with a module of {module / 1e6:.1f} MB")
    with case.step("size"):
        require(size < 40e6, f"the capsule has {size} bytes")
    with case.step("snapshot"):
        saved = trace.lines("buffer")
        same("sizes", [buffer["bytes"] for buffer in saved], [8 << 20] * 4)
        (result,) = [buffer for buffer in saved if buffer["changed"]]
        same("the result's address", int(result["address"], 16), facts["address"])
    expect_in_place(case, capsule)
