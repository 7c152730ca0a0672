"""The kernels of real frameworks replay bit for bit, from capsules with only what they need."""

import collections
import concurrent.futures
import json
import time

from capsules import brief, capture, describe, expect_in_place, replay
from case import case_named, require, same
from toolchain import python_program
from traces import Trace, kernel_name, record

CENSUS = {
    "torch_training": ["torch"],
    "torch_operations": ["torch"],
    "torch_graph": ["torch"],
    "torch_captured": ["torch"],
    "triton_softmax": ["torch", "triton"],
    "jax_gradient": ["jax"],
    "cupy_arrays": ["cupy"],
    "numba_histogram": ["numba"],
}
REPLAYS_AT_ONCE = 8
IN_GRAPH = "in a graph: "
GOOD = ("identical", "non-deterministic")


def launched_kernels(trace):
    """The remarks on the call that first ran each kernel, and those that a graph ran first."""
    first, in_graphs = {}, set()
    for call in trace.launches_and_graphs:
        if call["status"] != "CUDA_SUCCESS" or call.get("captured"):
            continue
        in_graphs.update(set(call.get("kernels") or []) - first.keys())
        for kernel in call.get("kernels") or filter(None, [kernel_name(call)]):
            first.setdefault(kernel, " ".join(call.get("remarks") or []))
    return first, in_graphs


@case_named("replay-census")
def every_kernel(case):
    commands = {name: python_program(case, name, *needs) for name, needs in CENSUS.items()}
    launched, replays = {}, {}

    def capture_and_queue(name):
        with case.step(name):
            trace = Trace(case, name)
            # What a program captured before it failed still counts.
            with case.step(name):
                trace.start(commands[name], "--capture", ".").wait()
            first, graphed = launched_kernels(trace)

            def key(kernel):
                return f"{IN_GRAPH}{kernel}" if kernel in graphed else kernel

            launched.update({key(kernel): remarks for kernel, remarks in first.items()})
            for capsule in sorted(trace.folder.rglob("*.capsule")):
                kernel = describe(case, capsule)["kernel"]
                with case.machine.lock("census"):
                    if key(kernel) not in replays:
                        replays[key(kernel)] = replayers.submit(replay, case, capsule)

    with (
        concurrent.futures.ThreadPoolExecutor(REPLAYS_AT_ONCE) as replayers,
        concurrent.futures.ThreadPoolExecutor(len(commands)) as recorders,
    ):
        list(recorders.map(capture_and_queue, commands))

    outcomes = {kernel: ("not captured", remarks) for kernel, remarks in launched.items()}
    reports = {}
    for kernel, future in replays.items():
        if future.exception():
            outcomes[kernel] = ("error", str(future.exception()))
        else:
            report = reports[kernel] = future.result()
            outcomes[kernel] = (report["result"], brief(report))
    in_graphs = [kernel for kernel in outcomes if kernel.startswith(IN_GRAPH)]
    counts = collections.Counter(result for result, _ in outcomes.values())
    writing = sum(any(b["changed"] for b in report["buffers"]) for report in reports.values())
    relocated = sum(bool(report.get("relocated")) for report in reports.values())
    case.notes.append(f"{len(outcomes)} kernels: {dict(counts)}")
    case.notes.append(f"{writing} write, {relocated} relocated, {len(in_graphs)} from graphs")
    # In place of the output of some hundred commands.
    case.log[:] = [entry for entry in case.log if " run --out " in entry]
    case.log += [f"{result}: {kernel}: {why}" for kernel, (result, why) in outcomes.items()]

    bad = [f"{str(k)[:70]}: {why[:250]}" for k, (r, why) in outcomes.items() if r not in GOOD]
    if len(bad) > len(outcomes) / 100:
        case.failures += bad[:12]
    else:
        case.notes += bad
    require(len(outcomes) > 100, f"only {len(outcomes)} kernels")
    require(len(in_graphs) > 15, f"only {len(in_graphs)} kernels from graphs")


@case_named("replay-large-model")
def largest_product(case):
    command = python_program(case, "large_model", "torch", "transformers")
    capsules, _, process = capture(case, command, "--capture", "nvjet|gemm|cutlass")
    figures = json.loads(process.stdout.split("\n")[-2])
    require(figures["model_bytes"] > 4 << 30, f"the model has {figures['model_bytes']} bytes")

    def holds_weight(about):
        pointed_at = {p["buffer"] for param in about["params"] for p in param["pointers"]}
        return any(
            0 <= figures["weight_address"] - int(buffer["address"], 16) < buffer["bytes"]
            for buffer in about["buffers"]
            if buffer["number"] in pointed_at
        )

    described = [(capsule, describe(case, capsule)) for capsule in capsules]
    found = [(capsule, about) for capsule, about in described if holds_weight(about)]
    require(found, f"none points at the weight: {[about['kernel'] for _, about in described]}")
    capsule, about = found[0]
    held = sum(buffer["bytes"] for buffer in about["buffers"])
    changed = sum(buffer["changed_block_bytes"] for buffer in about["buffers"])
    size, allowed = capsule.stat().st_size, held + changed + about["module"]["bytes"]
    capture_speed = held / figures["product_seconds"] / 2**20
    copy_speed = figures["weight_bytes"] / figures["copy_seconds"] / 2**20
    case.notes.append(f"{about['kernel'][:40]}: {size >> 20} MiB of {allowed >> 20} MiB allowed")
    case.notes.append(f"captured at {capture_speed:.0f} MiB/s, copied at {copy_speed:.0f} MiB/s")
    with case.step("size"):
        require(size <= allowed, f"{size} bytes is over {allowed}")
        require(held < 2 * figures["weight_bytes"], f"it holds {held} bytes of buffers")
    start = time.monotonic()
    expect_in_place(case, capsule)
    case.notes.append(f"replayed in {time.monotonic() - start:.1f} s")


@case_named("replay-jax-pool")
def pool_over_budget(case):
    # A small share of the card, since other cases are using it too.
    pool = {"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.05"}
    flags = ["--capture", ".", "--capture-budget", "256M"]
    trace, _ = record(case, python_program(case, "jax_gradient", "jax"), *flags, environment=pool)
    remarks = [remark for call in trace.launches for remark in call.get("remarks") or []]
    remedy = "XLA_PYTHON_CLIENT_PREALLOCATE=false"
    require(any(remedy in remark for remark in remarks), f"no remedy in {remarks[:2]}")
    large = [path.name for path in trace.folder.rglob("*.capsule") if path.stat().st_size > 1 << 28]
    same("capsules over the budget", large, [])
