"""A flight recorder for CUDA: records this process's driver calls, and reads traces and capsules.

Importing it loads no driver and no other package. Each of its modules is loaded on first use.
"""

import importlib

# It must act now, and not on first use.
from cutape import _launcher  # noqa: F401

__all__ = [
    "Capsule",
    "DamagedTraceError",
    "Error",
    "Trace",
    "Verdict",
    "capture",
    "install",
    "open",
    "record",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cutape._capsule import Capsule
    from cutape._command import Error
    from cutape._recording import capture, install, record
    from cutape._trace import DamagedTraceError, Trace, Verdict, open
else:

    def __getattr__(name):
        for part in ["_recording", "_trace", "_capsule"] if name in __all__ else []:
            found = vars(importlib.import_module(f"{__name__}.{part}")).get(name)
            if found:
                return globals().setdefault(name, found)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
