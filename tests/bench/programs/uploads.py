"""Copies so many random bytes to the GPU, and prints the time of day at which that began."""

import ctypes
import os
import sys
import time

PART = 64 << 20

cuda, context, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
count = int(sys.argv[1]) // PART
noise = ctypes.create_string_buffer(os.urandom(PART + count))
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(device), ctypes.c_size_t(PART)) == 0
start = time.time()
# From each offset the bytes fall into other chunks, so none is stored twice.
for offset in range(count):
    assert cuda.cuMemcpyHtoD_v2(device, ctypes.byref(noise, offset), ctypes.c_size_t(PART)) == 0
print(start)
