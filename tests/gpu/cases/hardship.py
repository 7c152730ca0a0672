"""Programs that the driver lets run with little stack, no memory or calls from a signal handler."""

from case import SkipError, case_named, same
from toolchain import with_kernels
from traces import Trace


@case_named("small-stack", "small-stack", True)
@case_named("full-heap", "full-heap", False)
@case_named("full-heap-later", "full-heap-later", False)
@case_named("signal-handler", "handler", True)
def unharmed(case, hardship, loses_nothing):
    command = with_kernels(case, "hardship", hardship)
    if case.execute(*command, status=None).stdout != "20000\n":
        raise SkipError("the driver itself does not bear it")
    for name, flags in [("binary", []), ("text", ["--text"])]:
        with case.step(name):
            trace = Trace(case, name)
            same("output", trace.start(command, *flags).wait().stdout, "20000\n")
            if loses_nothing:
                same("launches", len(trace.launches), 20000)
                same("lost", trace.summary()[0]["lost"], 0)
