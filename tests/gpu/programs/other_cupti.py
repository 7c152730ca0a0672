"""Between two kernels, subscribes to the copy of CUPTI that its argument names."""

import ctypes
import sys

import cupy

values = cupy.arange(1000)
print(int(values.sum()))
cupti = ctypes.CDLL(sys.argv[1])
print(cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), cupti.cuptiGetLastError, None))
print(int(values.sum()))
