"""Captures launches, replays them, and says in a few words what went wrong."""

import json
import re

from case import require, same
from traces import record


def capture(case, command, *flags, **options):
    """Records a program. Returns its capsules in the order written, its trace and its process."""
    trace, process = record(case, command, *flags, **options)
    found = sorted(trace.folder.rglob("*.capsule"))
    require(found, f"no capsule was written: {process.stderr[-600:]}")
    return found, trace, process


def describe(case, capsule):
    return json.loads(case.execute(case.machine.cutape, "capsule", capsule, "--json").stdout)


def replay(case, capsule, *flags, tool=()):
    """The report, with the exit status and all output. An error is the result "error"."""
    command = [*tool, case.machine.cutape, "replay", capsule, "--json", *flags]
    process = case.execute(*command, status=None)
    # A debugger may have begun a line of its own just before.
    lines = re.findall(r'^\[?(\{".*)', process.stdout, re.MULTILINE)
    output = process.stdout + process.stderr
    failure = {"result": "error", "message": output[-400:], "buffers": [], "remarks": []}
    report = json.loads(lines[0]) if lines else failure
    return report | {"exit": process.child.returncode, "output": output}


def brief(report):
    wrong = [
        f"{b['name'] or b['kind']} #{b['number']} {b['differing_bytes']}B at {b['first_offset']}"
        for b in report["buffers"]
        if b["differing_bytes"]
    ]
    return "; ".join([report["message"], *wrong[:3], *report["remarks"][:3]])


def expect(case, capsule, result, *flags, tool=()):
    report = replay(case, capsule, *flags, tool=tool)
    require(report["result"] == result, f"expected {result}, got {brief(report)}")
    if not tool:
        same("exit status", report["exit"], int(result in ("differs", "failed", "hung")))
    return report


def expect_in_place(case, capsule):
    """The launch writes something, and replays bit for bit at its recorded addresses."""
    report = expect(case, capsule, "identical")
    require(any(buffer["changed"] for buffer in report["buffers"]), "the kernel changed nothing")
    same(f"relocated buffers ({report['remarks']})", report["relocated"], 0)
    return report


def export(case, capsule):
    """Exports a capsule and builds its program. Returns the folder."""
    folder = case.folder / f"export-{next(case.numbers)}"
    case.execute(case.machine.cutape, "capsule", capsule, "--export", folder)
    case.execute(case.tool("make"), folder=folder)
    return folder


def expect_export_agrees(case, capsule):
    folder = export(case, capsule)
    output = case.execute(folder / "replay", folder=folder).stdout
    require("identical" in output and "relocated" not in output, f"it printed {output[:400]}")
