"""Launches that are captured from a program replay alone, and the comparison can fail."""

import re

from capsules import brief, capture, describe, expect, expect_export_agrees, expect_in_place, replay
from case import SkipError, case_named, require, same
from machine import PROGRAMS
from toolchain import c_program, nvcc, python_program
from traces import Trace, record, untraced_output

SOURCE = PROGRAMS / "captured.cu"


def scenario(case, name):
    return [nvcc(case, "captured", "-lineinfo", SOURCE), name]


def capture_one(case, name, choice=".", **options):
    capsules, _, process = capture(case, scenario(case, name), "--capture", choice, **options)
    same("capsules", len(capsules), 1)
    return capsules[0], process


def kinds(about):
    return [buffer["kind"] for buffer in about["buffers"] if buffer["kind"] != "global"]


def globals_changed(about):
    return [b["name"] for b in about["buffers"] if b["name"] and b["changed_block_bytes"]]


@case_named("replay-list", "list", lambda about: len(kinds(about)), 101)
@case_named("replay-aliased", "aliased", kinds, ["device"])
@case_named("replay-globals", "globals", globals_changed, ["calls"])
@case_named("replay-cluster", "cluster", lambda about: about["cluster"], [4, 1, 1])
@case_named("replay-cooperative", "cooperative", lambda about: about["cooperative"], True)
@case_named("replay-shared", "shared", lambda about: about["shared_bytes"], 64000)
@case_named(
    "replay-kinds",
    "kinds",
    lambda about: sorted(kinds(about)),
    ["device", "managed", "pinned", "pinned", "pooled"],
)
@case_named("replay-textures", "textures", lambda about: kinds(about).count("array"), 2)
@case_named("replay-mipmap", "mipmap", lambda about: kinds(about).count("array"), 2)
def replays_identically(case, name, feature, expected):
    if name == "cluster" and case.machine.device["major"] < 9:
        raise SkipError("clusters need compute capability 9.0")
    capsule, process = capture_one(case, name, ".@2" if name == "globals" else ".")
    with case.step("program"):
        same("output", process.stdout, untraced_output(case, scenario(case, name)))
    with case.step("capsule"):
        about = describe(case, capsule)
        same(f"what it holds ({about['remarks']})", feature(about), expected)
    with case.step("replay"):
        expect_in_place(case, capsule)
    if name in ("list", "kinds", "textures"):
        with case.step("relocated"):
            expect(case, capsule, "identical", "--addresses", "fresh")
    if name in ("globals", "cluster", "cooperative", "shared", "textures"):
        with case.step("export"):
            expect_export_agrees(case, capsule)


def sanitizer_finding(output):
    found = re.search(r"Invalid __global__ (write of size \d+).*\n=+ +at .* in (\S+:\d+)", output)
    require(found, f"no invalid write with a line: {output[:500]}")
    return found[1], found[2].rpartition("/")[2]


@case_named("replay-fault", "fault", 3, "failed")
@case_named("replay-overrun", "overrun", 0, "identical")
def fails_again(case, name, status, result):
    capsule, _ = capture_one(case, name, status=status)
    with case.step("replay"):
        report = expect(case, capsule, result)
        expected = "CUDA_ERROR_ILLEGAL_ADDRESS" if status else "CUDA_SUCCESS"
        same("statuses", [report["recorded_status"], report["status"]], [expected] * 2)
    tool = [case.tool("compute-sanitizer"), "--show-backtrace", "no"]
    with case.machine.lock("compute-sanitizer"):
        original = case.execute(*tool, *scenario(case, name), status=None).stdout
        replayed = replay(case, capsule, tool=tool)["output"]
    line = SOURCE.read_text().split("\n").index("    out[index] = 2;") + 1
    planted = ("write of size 4", f"captured.cu:{line}")
    same("findings", [sanitizer_finding(original), sanitizer_finding(replayed)], [planted] * 2)


@case_named("replay-hang")
def hangs_again(case):
    trace = Trace(case)
    program = trace.start(scenario(case, "hang"), "--capture", ".")

    def complete():
        for capsule in trace.folder.rglob("*.capsule"):
            process = case.execute(case.machine.cutape, "capsule", capsule, status=None)
            if process.child.returncode == 0:
                return capsule
        return None

    case.wait_until("a capsule", complete, program)
    program.kill()
    expect(case, complete(), "hung", "--time-limit", "0.5")


@case_named("replay-non-deterministic")
def varies(case):
    expect(case, capture_one(case, "clock")[0], "non-deterministic")


@case_named("replay-swapped")
def swapped(case):
    capsule, _ = capture_one(case, "steps", "add_constant@3")
    ptx = nvcc(case, "captured.ptx", "-ptx", SOURCE)
    with case.step("the same code"):
        report = expect(case, capsule, "identical", "--module", ptx, "--repeat", "10")
        case.notes.append(f"median {report['timing']['median_ns']} ns")
    edited = case.folder / "edited.ptx"
    edited.write_text(ptx.read_text().replace("1000003", "1000005"))
    flags = ["--module", edited, "--type", "i32"]
    with case.step("a changed constant"):
        buffers = expect(case, capsule, "differs", *flags)["buffers"]
        wrong = [
            (b["largest_error"], b["outside_tolerance"]) for b in buffers if b["largest_error"]
        ]
        same("errors", wrong, [(2, 256)])
        expect(case, capsule, "within-tolerance", *flags, "--atol", "2")
    with case.step("another architecture"):
        other = "sm_80" if case.machine.device["major"] != 8 else "sm_90"
        cubin = case.folder / "other.cubin"
        case.execute(case.tool("ptxas"), f"-arch={other}", "-o", cubin, portable_ptx(case))
        report = replay(case, capsule, "--module", cubin)
        require("another GPU architecture" in report["message"], brief(report))


@case_named("replay-more-warps")
def more_warps(case):
    command = python_program(case, "triton_warps", "torch", "triton")
    capsules, _, process = capture(case, command, "--capture", "shift")
    cubin, shared = process.stdout.split()
    flags = ["--module", case.folder / cubin]
    refused = expect(case, capsules[0], "failed", *flags)
    require(any("--block" in remark for remark in refused["remarks"]), brief(refused))
    flags += ["--block", "256", "--shared", shared]
    report = expect(case, capsules[0], "identical", *flags)
    require(any(buffer["changed"] for buffer in report["buffers"]), "the kernel changed nothing")
    expect(case, capsules[0], "differs", *flags, "--grid", "4")


def portable_ptx(case):
    path = case.folder / "portable.ptx"
    header = ".version 8.0\n.target sm_80\n.address_size 64\n"
    path.write_text(header + ".visible .entry add_constant(.param .u64 out) { ret; }\n")
    return path


def side_by_side_remarks(trace):
    """The remarks of the second driver, by the number of their launch."""
    remarks = {
        number: [remark for remark in call.get("remarks") or [] if "side by side" in remark]
        for number, call in enumerate(trace.launches, 1)
    }
    return {number: found for number, found in remarks.items() if found}


@case_named("side-by-side", False)
@case_named("side-by-side-drop-in", True)
def second_driver_alters_a_launch(case, drop_in):
    linking = ["-Xlinker", "--no-as-needed", "-Xlinker", case.machine.device["driver"]]
    driver = c_program(case, "altering_driver", "-shared", "-Xcompiler", "-fPIC", *linking)
    command, trace = scenario(case, "steps"), Trace(case)
    if drop_in:
        process = trace.start_drop_in(command, {"ZLUDA_SIDE_BY_SIDE_LIB": str(driver)})
    else:
        process = trace.start(command, "--side-by-side", driver)
    same("output", process.wait().stdout, untraced_output(case, command))
    remarks = side_by_side_remarks(trace)
    same(f"launches with remarks {remarks}", list(remarks), [3])
    require("differs in 1 byte, first at offset 43" in remarks[3][0], str(remarks))


@case_named("side-by-side-cupy")
def same_driver_agrees(case):
    command = python_program(case, "cupy_arrays", "cupy")
    trace, _ = record(case, command, "--side-by-side", case.machine.device["driver"])
    case.notes.append(f"{len(trace.launches)} launches")
    same("remarks", side_by_side_remarks(trace), {})
