"""The real driver follows the rules of cuda.h that readers rely on, and readers agree with it."""

from case import SkipError, case_named, same
from toolchain import with_kernels
from traces import record

MIB = 1 << 20


def play(case, rule, output=None):
    """The output is the driver's own evidence for the rule."""
    trace, process = record(case, with_kernels(case, "driver_rules", rule))
    if process.stdout.startswith("unsupported"):
        raise SkipError(process.stdout.strip())
    if output:
        with case.step("driver"):
            same("output", process.stdout, output)
    return trace


@case_named("rule-stream-context")
def launch_runs_in_its_streams_context(case):
    # NOT_READY after the wait for the current context, and then ILLEGAL_ADDRESS.
    (summary,) = play(case, "stream-context", "600 700\n").summary()
    same("suspects", [suspect["name"] for suspect in summary["fault"]["suspects"]], ["slow_fault"])


@case_named(
    "rule-host-pool",
    "host-pool",
    "7 7\n",
    {"peak_bytes": MIB, "peak_host_bytes": MIB, "to_device_bytes": MIB, "on_device_bytes": 0},
)
@case_named("rule-managed-pool", "managed-pool", "7 7\n", {"peak_bytes": 2 * MIB})
@case_named("rule-twice-mapped", "twice-mapped", "7\n", {"peak_bytes": 32 * MIB})
@case_named("rule-green-context", "green", "7 0\n", {"peak_bytes": 8})
@case_named("rule-detach", "detach", "1\n1\n", {"peak_bytes": 8 * MIB})
@case_named("rule-batches", "batches", "139999 511\n", {"to_device_bytes": 4 * 140_000 + 2048})
def memory(case, rule, output, figures):
    trace = play(case, rule, output)
    (summary,) = trace.summary()
    same("memory", {key: summary["memory"][key] for key in figures}, figures)
    trace.expect_no_findings()


@case_named("rule-programmatic-event", "programmatic-event", "2\n")
@case_named("rule-completion-event", "completion-event", "2\n")
@case_named("rule-moved-child", "moved-child", "7\n")
def graph(case, rule, output):
    (launch,) = play(case, rule, output).calls("cuGraphLaunch")
    same("kernels", launch["kernels"], ["no_parameters", "tidy_write"])


@case_named("rule-enumerated")
def leftovers_stay_in_their_module(case):
    kernels = [launch["kernel"] for launch in play(case, "enumerated").launches]
    found = [(kernel["name"], kernel["module"]) for kernel in kernels]
    same("kernels", found, [("only", 2), ("no_parameters", 1)])
