"""A stand-in for your own GPU code: each step doubles 1024 numbers. It needs only the driver."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

PTX = b"""
.version 8.0
.target sm_75
.address_size 64
.visible .entry scale(.param .u64 data, .param .f32 factor) {
    .reg .u32 %index;
    .reg .u64 %place;
    .reg .f32 %value, %factor;
    ld.param.u64 %place, [data];
    ld.param.f32 %factor, [factor];
    mov.u32 %index, %tid.x;
    mad.wide.u32 %place, %index, 4, %place;
    ld.f32 %value, [%place];
    mul.f32 %value, %value, %factor;
    st.f32 [%place], %value;
    ret;
}
"""
COUNT = 1024

driver = ctypes.CDLL("libcuda.so.1")
context, module, kernel, data = c_void_p(), c_void_p(), c_void_p(), c_void_p()


def call(function: str, *arguments: object) -> None:
    if status := driver[function](*arguments):
        raise RuntimeError(f"{function} failed with {status}")


def step(threads: int = COUNT) -> None:
    factor = ctypes.c_float(2)
    arguments = (c_void_p * 2)(ctypes.addressof(data), ctypes.addressof(factor))
    call("cuLaunchKernel", kernel, 1, 1, 1, threads, 1, 1, 0, None, arguments, None)
    call("cuCtxSynchronize")


call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", byref(context), 0)
call("cuCtxSetCurrent", context)
call("cuModuleLoadData", byref(module), PTX)
call("cuModuleGetFunction", byref(kernel), module, b"scale")
call("cuMemAlloc_v2", byref(data), c_size_t(4 * COUNT))
call("cuMemcpyHtoD_v2", data, (ctypes.c_float * COUNT)(*range(COUNT)), c_size_t(4 * COUNT))
