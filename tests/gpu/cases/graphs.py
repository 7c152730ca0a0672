"""Kernels inside graphs have marks, numbers, snapshots and capsules, unseen by the program."""

from capsules import capture, describe, expect_in_place
from case import SkipError, case_named, require, same
from machine import PROGRAMS
from toolchain import nvcc, python_program
from traces import record, untraced_output

ALL = ("--marks", "all")
SOURCES = PROGRAMS.parent.parent / "programs"


def scenario(case, *words):
    """The program that the end-to-end tests run on the simulated driver."""
    options = ["--cudart=none", "--cudadevrt=none", "--no-device-link"]
    options += ["-Xcompiler", f"-Xassembler,-I{SOURCES}", "-Xlinker", case.machine.device["driver"]]
    return [nvcc(case, "graphs", SOURCES / "graphs.c", *options, "-lpthread"), *words]


def kind(case, name):
    if int(case.machine.architecture.removeprefix("sm_")) < 90:
        raise SkipError("the GPU has neither clusters nor programmatic dependent launch")
    return [nvcc(case, "graph_kinds", PROGRAMS / "graph_kinds.cu"), name]


def unchanged(case, command, *flags):
    trace, process = record(case, command, *flags, name=f"trace-{next(case.numbers)}")
    same(f"output with {flags}", process.stdout, untraced_output(case, command))
    return trace


def remarks(trace):
    return " ".join(text for call in trace.calls("GraphLaunch") for text in call.get("remarks", []))


def suspects(trace):
    found = trace.verdict("gpu-fault")["suspects"]
    guilty = [one for one in found if one["kernel"].endswith("illegal")]
    require(guilty, f"the guilty kernel is not among {found}")
    return guilty[0], sum(one["launches"] for one in found)


@case_named("graphs-changes")
def lists_clones_and_updates(case):
    for flags in [(), ALL, ("--sync",), ("--snapshot", "own@3-9")]:
        with case.step(" ".join(flags)):
            trace = unchanged(case, scenario(case, "changes"), *flags)
            trace.verdict("ok")
            require("followed" not in remarks(trace), remarks(trace))


@case_named("graphs-fault-captured", "captured", 1, 9)
@case_named("graphs-fault-nested", "nested", 15, 21)
@case_named("graphs-fault-updated", "updated", 8, 40)
def planted_fault(case, way, *places):
    variants = [("own", (), 1), ("cublas", (), 8), ("cublas", ALL, 1), ("cublas", ("--sync",), 1)]
    for number, (owner, flags, most) in enumerate(variants):
        place = places[number % 2]
        with case.step(f"{owner} {place} {flags}"):
            command = scenario(case, "planted", way, place, f"{owner}_illegal")
            trace, process = record(case, command, *flags, name=f"trace-{number}")
            same("the wait's status", process.stdout.split()[-1], "700")
            guilty, count = suspects(trace)
            same("node and launch", (guilty["node"], guilty["launch"]), (place, 1))
            require(count <= most, f"{count} suspects")


@case_named("graphs-fault-tangled")
def fault_among_branches(case):
    for seed in range(1, 7):
        with case.step(f"seed {seed}"):
            flags = ALL if seed % 2 else ()
            trace, process = record(case, scenario(case, "tangled", seed), *flags, name=f"t{seed}")
            guilty, count = suspects(trace)
            same("node", guilty["node"], int(process.stdout.split()[0]))
            case.notes.append(f"{count} of {len(trace.calls('GraphLaunch')[0]['kernels'])}")


@case_named("graphs-counting")
def numbers_and_snapshots(case):
    trace = unchanged(case, scenario(case, "counting"), "--snapshot", "own@6-9")
    found, expected, word = [], [], 0
    for buffer in trace.lines("buffer"):
        (read,) = trace.lines("buffer", buffer["number"], "--type", "u32", "--count", 1)
        found.append((buffer["launch"], read["max"]))
    for launch in range(1, 10):
        before, word = word, 3 * word + launch
        expected += [(launch, before), (launch, word)] * (launch >= 6)
    same("launches and their words", found, expected)


@case_named("graphs-conditional")
def conditional_node(case):
    trace = unchanged(case, scenario(case, "conditional", "own_illegal"))
    guilty, count = suspects(trace)
    same("the suspect", (guilty["node"], guilty["conditional"], count), (11, True, 1))
    trace = unchanged(case, scenario(case, "conditional", "own_fold_in"), "--capture", ".")
    require("conditional node" in remarks(trace), remarks(trace))


@case_named("graphs-every-node")
def every_kind_of_node(case):
    command = kind(case, "every-node")
    for flags in [(), ALL, ("--sync",)]:
        with case.step(" ".join(flags)):
            same("remarks", remarks(unchanged(case, command, *flags)), "")
    capsules, _, process = capture(case, command, "--capture", ".@2")
    same("output with --capture", process.stdout, untraced_output(case, command))
    names = sorted(describe(case, capsule)["kernel"] for capsule in capsules)
    same("capsules", names, ["cooperating", "cublas_fold_in", "in_clusters"])
    for capsule in capsules:
        expect_in_place(case, capsule)


@case_named("graphs-side-by-side")
def second_driver(case):
    flags = ["--side-by-side", case.machine.device["driver"], "--side-by-side-kernels", "own@5-9"]
    counts = unchanged(case, scenario(case, "counting"), *flags).summary()[0]["side_by_side"]
    same("compared and differed", (counts["compared"], counts["differed"]), (5, 0))


@case_named("graphs-overlap", "overlapping", "27 overlaps")
@case_named("graphs-beside-a-waiting-kernel", "beside-a-waiting-kernel", "1 released")
def marks_add_no_wait(case, name, expected):
    command = kind(case, name)
    require(expected in untraced_output(case, command), untraced_output(case, command))
    for flags in [(), ALL]:
        unchanged(case, command, *flags)


@case_named("graphs-one-queue")
def last_kernel_holds_up_no_stream(case):
    """Streams share one hardware queue, and the last kernel waits for another stream."""
    command, one = kind(case, "ends-waiting"), {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    untraced = case.execute(*command, environment=one).stdout
    case.notes.append(untraced.partition(":")[0])
    same("output", record(case, command, environment=one)[1].stdout, untraced)


@case_named("graphs-allocating", "allocating", "allocates or frees")
@case_named("graphs-for-device", "for-device", "kernels can change or launch")
def runs_only_as_a_whole(case, name, reason):
    unchanged(case, kind(case, name))
    said = remarks(unchanged(case, kind(case, name), "--snapshot", "fold@5"))
    require(reason in said, said)


@case_named("graphs-reduce-overhead")
def compiled_model(case):
    command = python_program(case, "torch_compiled", "torch", "triton")
    untraced_output(case, command)
    trace = unchanged(case, command, "--sync", "--capture", "triton.*silu@14")
    require("capsule: " in remarks(trace), f"no capsule from a graph: {remarks(trace)[:400]}")
    for capsule in trace.folder.rglob("*.capsule"):
        expect_in_place(case, capsule)
