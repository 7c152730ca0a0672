"""Leaks at one line, over the stand-in for PyTorch's allocator, and then asks for too much.

Its arguments are the size of that request and, to load the recorder by itself, the recorder.
"""

import ctypes
import sys

cuda = ctypes.CDLL((sys.argv[2:] or ["libcuda.so.1"])[0], ctypes.RTLD_GLOBAL)
torch = ctypes.CDLL("./libc10_cuda.so")
torch.c10_allocate.restype = size = ctypes.c_uint64
context = ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0

weights = torch.c10_allocate(size(4 << 20))  # weights
assert cuda.cuMemAlloc_v2(ctypes.byref(size()), size(1 << 20)) == 0  # foreign
for _ in range(10):
    passing = torch.c10_allocate(size(3 << 20))  # passing
    torch.c10_allocate(size(1 << 20))  # leak
    torch.c10_free(size(passing))
assert cuda.cuMemsetD8_v2(size(weights + 8), 0, size(8)) == 0
assert cuda.cuMemsetD8_v2(size(passing), 0, size(8)) == 0
sys.exit(not torch.c10_allocate(size(int(sys.argv[1]))))  # request
