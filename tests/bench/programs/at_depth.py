"""Runs the calls program, built as a library, under so many Python frames.

As in a PyTorch model, the interpreter is entered anew for one frame in three.
"""

import ctypes
import sys

serve = ctypes.CDLL(sys.argv[1]).serve


class Layer:
    def __call__(self, depth: int) -> int:
        return int(descend(depth - 1) if depth > 1 else serve())


def descend(depth: int) -> int:
    inner = descend if depth % 3 else Layer()
    return int(inner(depth - 1) if depth > 1 else serve())


sys.exit(descend(int(sys.argv[2]) - 1))
