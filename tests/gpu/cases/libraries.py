"""--libraries changes no result, and agrees with cuBLAS's own log and with torch.profiler."""

import json
import re
from collections import Counter

from case import case_named, require, same
from toolchain import blas_caller, find_cublas, python_program
from traces import record, untraced_output


def recorded_unchanged(case, command, *arguments, **options):
    trace, process = record(case, [*command, *arguments], "--libraries", **options)
    same("output", process.stdout, untraced_output(case, command))
    require("cannot record" not in process.stderr, process.stderr[-400:])
    trace.expect_clean()
    return trace


def library_calls(trace):
    return [
        call for call in trace.calls("^(cublas|cudnn|cufft|cusparse|nccl)") if "library" in call
    ]


def script(name, package):
    return lambda case: python_program(case, name, package)


@case_named("libraries-c", blas_caller, {"cublas"})
@case_named("libraries-training", script("torch_training", "torch"), {"cublas", "cudnn"})
@case_named("libraries-graph", script("torch_graph", "torch"), {"cublas"})
@case_named("libraries-jax", script("jax_gradient", "jax"), {"cudnn"})
@case_named("libraries-cupy", script("cupy_arrays", "cupy"), {"cublas"})
def results_are_unchanged(case, program, expected):
    calls = library_calls(recorded_unchanged(case, program(case)))
    seen = {call["library"] for call in calls}
    require(expected <= seen, f"only {sorted(seen)} were recorded")
    case.notes.append(f"{len(calls)} calls into {' '.join(sorted(seen))}")


@case_named("libraries-shapes")
def shapes_equal_the_profilers(case):
    profile = case.folder / "shapes.json"
    trace = recorded_unchanged(case, python_program(case, "torch_libraries", "torch"), profile)
    operations = [call["operation"] for call in library_calls(trace) if "operation" in call]
    with case.step("products"):
        found = [re.search(r"\[(\d+)×(\d+)\]ᵀ? × \[\d+×(\d+)\]", text) for text in operations]
        # cuBLAS computes the transposed product.
        ours = [[int(size) for size in reversed(one.groups())] for one in found if one]
        theirs = [[a[-2], a[-1], b[-1]] for a, b in json.loads(profile.read_text())]
        same("rows, inner size and columns", ours, theirs)
        same("their number", len(ours), 3)
    for part in (
        "+ bias",
        "batch 6",
        "[24×16×3×3]",
        "complex f32 [256×128], batch 4",
        "[50×40]",
        "sum of 1000 f32",
    ):
        with case.step(part):
            require(any(part in text for text in operations), f"not in {operations}")
    named = [launch for launch in trace.launches if "operation" in launch]
    require(len(named) >= 6, f"only {len(named)} launches have an operation")


@case_named("libraries-own-logs")
def calls_equal_the_libraries_logs(case):
    """Those logs hold inner calls too, and functions that no header declares."""
    blas, light = case.folder / "cublas.log", case.folder / "cublasLt.log"
    variables = {"CUBLAS_LOGINFO_DBG": "1", "CUBLAS_LOGDEST_DBG": str(blas)}
    variables |= {"CUBLASLT_LOG_LEVEL": "5", "CUBLASLT_LOG_FILE": str(light)}
    command = python_program(case, "torch_training", "torch")
    trace, _ = record(case, command, "--libraries", "--library-internals", environment=variables)
    ours = Counter(call["function"] for call in library_calls(trace))
    theirs = Counter(re.findall(r" (cublas\w+)\(.*\) called:", blas.read_text()))
    theirs += Counter(re.findall(r"\[Api\]\[(cublasLt\w+)\]", light.read_text()))
    require(theirs["cublasLtMatmul"] and theirs["cublasGemmEx"], f"the logs hold only {theirs}")
    headers = find_cublas().resolve().parent.parent.glob("include/cublas*.h")
    declared = set(re.findall(r"cublas\w+", "".join(path.read_text() for path in headers)))
    names = [name for name in theirs if name in declared]
    require("cublasLtMatmul" in names, "cuBLAS has no headers beside it")
    same("calls", {name: ours[name] for name in names}, {name: theirs[name] for name in names})
    case.notes.append(f"{sum(theirs[name] for name in names)} calls of {len(names)} functions")


@case_named("libraries-leading-dimension")
def bad_leading_dimension(case):
    trace, _ = record(case, [*blas_caller(case), "255"], "--libraries")
    verdict = trace.verdict("failed-call")
    same("the status", verdict["status"], "CUBLAS_STATUS_INVALID_VALUE")
    require("of A is 255, and must be at least 256" in verdict["cause"], verdict["cause"])
