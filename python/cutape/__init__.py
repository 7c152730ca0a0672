"""A flight recorder for CUDA: records this process's driver calls, and reads traces and capsules.

Importing it loads no driver and no other package.
"""

from cutape._capsule import Capsule
from cutape._command import Error
from cutape._recording import capture, install, record
from cutape._trace import DamagedTraceError, Trace, Verdict, open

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
