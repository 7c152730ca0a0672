"""`why` gives the cause of each planted failure, and no verdict for one that was recovered from."""

from case import SkipError, case_named, require, same
from toolchain import axpy, driver_program, nvcc, python_program, with_kernels
from traces import record, untraced_output

GAVE_UP = 3
SMALL = (1, 1, 0, 0)
# Keeps 100 values alive at once, so that 1,024 threads need more registers than a block has.
HUNGRY = "\n".join(
    [".reg .b32 %r<100>; .shared .align 4 .b8 s[400];"]
    + [f"ld.volatile.shared.u32 %r{i}, [s+{4 * i}];" for i in range(100)]
    + [f"st.volatile.shared.u32 [s+{4 * i}], %r{99 - i};" for i in range(100)]
)


def ptx(case, name, directives="", body="", above="", version="8.0", target=None, kernel="k"):
    path = case.folder / f"{name}.ptx"
    header = f".version {version}\n.target {target or 'sm_75'}\n.address_size 64\n"
    text = f"{header}{above}\n.visible .entry {kernel}() {directives} {{\n{body}\nret;\n}}\n"
    path.write_text(text, encoding="utf-8")
    return path


def expect_cause(case, name, command, *phrases, status=GAVE_UP, environment=None):
    with case.step(name):
        trace, process = record(case, command, name=name, status=status, environment=environment)
        verdict = trace.verdict("failed-call")
        case.log.append(f"{name}: {verdict['title']}: {verdict['cause']}")
        missing = [phrase for phrase in phrases if phrase not in verdict["cause"]]
        require(not missing, f"{missing} not in: {verdict['title']}: {verdict['cause']}")
        require(verdict["title"] in process.stderr, f"closing lines: {process.stderr}")


def planted(case, *arguments):
    return [driver_program(case, "planted_failures"), *arguments]


@case_named("why-modules")
def modules(case):
    capability = f"{case.machine.device['major']}.{case.machine.device['minor']}"
    other = "80" if case.machine.device["major"] == 7 else "75"
    fatbin = case.folder / "other.fatbin"
    code = f"-gencode=arch=compute_{other},code=sm_{other}"
    case.execute(case.tool("nvcc"), "-fatbin", code, "-o", fatbin, ptx(case, "other"))
    for how in ("eager", "lazy"):
        command = planted(case, how, fatbin, *SMALL)
        expect_cause(case, f"no-image-{how}", command, f"sm_{other}, and no PTX", capability)

    table = {
        "typo": ({"body": "mull.f32 %f, %f, %f;"}, "`mull`"),
        "target": ({"version": "8.8", "target": "sm_121"}, "sm_121", capability),
        "version": ({"version": "9.5"}, "9.5", "driver"),
        "extern": ({"above": ".extern .func absent();", "body": "call absent;"}, "`absent`"),
        "non-ascii": ({"above": "// naïve"}, "ASCII"),
        "not-found": ({"kernel": "kk"}, "no kernel or variable `k`", "`kk`"),
    }
    for name, (parts, *phrases) in table.items():
        expect_cause(case, name, planted(case, "eager", ptx(case, name, **parts), *SMALL), *phrases)
    expect_cause(case, "nul", planted(case, "unterminated", ptx(case, "nul"), *SMALL), "NUL")


@case_named("why-launches")
def launches(case):
    table = {
        "block": ({}, (1, 2048, 0, 0), "2048 threads", "at most 1024"),
        "grid": ({}, (70000, 1, 0, 0), "1x70000", "at most 65535"),
        "maxntid": ({"directives": ".maxntid 128"}, (1, 256, 0, 0), ".maxntid", "at most 128"),
        "reqntid": ({"directives": ".reqntid 128"}, (1, 64, 0, 0), ".reqntid", "exactly 128"),
        "registers": ({"body": HUNGRY}, (1, 1024, 0, 0), "registers a thread"),
        "shared": ({}, (1, 1, 60000, 0), "60000 bytes", "limit is 49152"),
        "static": ({"body": HUNGRY}, (1, 1, 49000, 0), "its 400 static"),
    }
    if case.machine.device["major"] >= 9:
        table["cluster"] = ({}, (32, 1, 0, 32), "cluster of 1x32", "at most 8")
    for name, (parts, shape, *phrases) in table.items():
        source = ptx(case, name, **parts)
        cubin = nvcc(case, f"refused-{name}.cubin", "-cubin", source)
        expect_cause(case, name, planted(case, "eager", cubin, *shape), *phrases)


@case_named("why-driver-log")
def driver_log(case):
    command = planted(case, "log", ptx(case, "plain"))
    logged = untraced_output(case, command)
    if not logged:
        raise SkipError("the toolkit is older than the driver's log")
    trace, process = record(case, command)
    same("the log as the program reads it", process.stdout, logged)
    sentence = logged.splitlines()[0].rpartition("] ")[2]
    cause = trace.verdict("failed-call")["cause"]
    require(sentence in cause, f"{sentence!r} not in: {cause}")


@case_named("why-start-and-memory")
def start_and_memory(case):
    hoard = planted(case, "hoard")
    expect_cause(case, "memory", hoard, "asked for 1.0 TiB", "held 192.0 MiB")
    for name, value, phrase in (("hidden", "", "hides every device"), ("absent", "99", '"99"')):
        environment = {"CUDA_VISIBLE_DEVICES": value}
        expect_cause(case, name, hoard, phrase, environment=environment)
    toolkit = case.tool("nvcc").resolve().parent.parent
    stub = next(toolkit.glob("lib*/stubs/libcuda.so"), None)
    if stub:
        expect_cause(case, "stub", hoard, "stub library", environment={"CUTAPE_DRIVER": str(stub)})
    else:
        case.notes.append("the toolkit has no stub library")


@case_named("why-fault")
def fault(case):
    trace, _ = record(case, with_kernels(case, "planted_bugs", "fault"), "--sync")
    suspects = trace.verdict("gpu-fault")["suspects"]
    same("suspects", [(one["kernel"], one["launch"]) for one in suspects], [("stray_write", 1)])


@case_named("why-ignored-refusal")
def ignored_refusal(case):
    flags = ["--inject", "cuLaunchKernel:LAUNCH_OUT_OF_RESOURCES@3"]
    trace, _ = record(case, [axpy(case)], *flags, status=1)
    same("function", trace.verdict("failed-call")["function"], "cuLaunchKernel")


@case_named("why-recovered")
def recovered(case):
    trace, process = record(case, python_program(case, "torch_recovers", "torch"))
    same("output", process.stdout, "out of memory\n1000\n")
    same("survived", trace.verdict("ok")["survived"]["status"], "CUDA_ERROR_OUT_OF_MEMORY")
