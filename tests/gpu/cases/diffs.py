"""Two runs of a seeded program diff as equal, and one planted change is the first difference."""

from case import case_named, require, same
from toolchain import python_program
from traces import Trace


def expect_equal(case, a, other):
    process = a.read("diff", other, status=None)
    verdict = process.stdout[:1500] + process.stderr[:300]
    require(process.child.returncode == 0, f"against {other.name}: {verdict}")
    case.notes.append(f"equal to {other.name}")


@case_named("diff-pytorch", "torch_training", "torch")
@case_named("diff-cupy", "cupy_arrays", "cupy")
def equal(case, program, package):
    command = python_program(case, program, package)
    a, b = Trace(case, "a"), Trace(case, "b")
    for process in [a.start(command), b.start(command)]:
        process.wait()
    require(a.launches, "no launch was recorded")
    with case.step("traces"):
        expect_equal(case, a, b.folder)
    with case.step("redacted bundle"):
        bundle = case.folder / "b.tar.zst"
        b.read("bundle", "--out", bundle, "--redact")
        expect_equal(case, a, bundle)


@case_named("diff-scalar", "scalar", [], "argument", "cuLaunchKernel")
@case_named("diff-status", "status", [], "status", "cuMemsetD8")
@case_named(
    "diff-attribute", "none", ["--compute-capability", "7.5"], "device-attribute", "cuDevice"
)
def changed(case, change, flags, kind, function):
    command = python_program(case, "one_change", "cupy")
    traces = Trace(case, "a"), Trace(case, "b")
    runs = traces[0].start([*command, "none"]), traces[1].start([*command, change], *flags)
    runs[0].wait()
    # Code that is compiled for the wrong device may not load.
    runs[1].wait(None if flags else 0)
    first = traces[0].lines("diff", traces[1].folder, status=1)[0]
    same(f"the kind of {first['fields']} in {first['subject']}", first["kind"], kind)
    require(first["subject"].startswith(function), f"the first difference is in {first['subject']}")
    field = first["fields"][0]
    case.notes.append(f"{field['name']}: {field['a']} and {field['b']}")
    if change == "scalar":
        require("argument 2" in field["name"], f"the field is {field}")


def record_training(case, changes, *flags):
    command = python_program(case, "torch_one_change", "torch")
    traces = [Trace(case, f"run-{number}") for number in range(len(changes))]
    runs = [t.start([*command, change], *flags) for t, change in zip(traces, changes, strict=True)]
    for process in runs:
        process.wait()
    return traces


@case_named("diff-pytorch-scalar")
def python_scalar(case):
    values = {
        "factor": ("(0.5", "(0.25"),
        "strided": ("(1.5", "(3.0"),
        # PyTorch multiplies by the reciprocal.
        "computed": ("(1.29", "(1.19"),
    }
    original, again, *others = record_training(case, ["none", "none", *values])
    with case.step("unchanged"):
        expect_equal(case, original, again.folder)
    for other, (change, (old, new)) in zip(others, values.items(), strict=True):
        with case.step(change):
            first = original.lines("diff", other.folder, status=1)[0]
            same(f"the kind of {first['fields']}", first["kind"], "argument")
            field = first["fields"][0]
            require(old in field["a"] and new in field["b"], f"the first difference is {field}")
            case.notes.append(f"{field['name']}: {field['a']} and {field['b']}")


@case_named("diff-pytorch-snapshots")
def snapshots(case):
    a, b = record_training(case, ["none", "none"], "--snapshot", ".")
    expect_equal(case, a, b.folder)
    compared = a.lines("diff", b.folder)[-1]["buffers"]
    require(compared >= len(a.launches), f"{compared} buffers for {len(a.launches)} launches")
    case.notes.append(f"{compared} pairs of buffers")
