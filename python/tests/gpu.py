"""Starts CUDA, and launches the kernels of kernels.ptx."""

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

driver = ctypes.CDLL("libcuda.so.1")
context, module = c_void_p(), c_void_p()


def call(function, *arguments):
    if status := driver[function](*arguments):
        raise RuntimeError(f"{function} failed with {status}")


def upload(data):
    address = c_uint64()
    call("cuMemAlloc_v2", byref(address), c_size_t(len(data)))
    call("cuMemcpyHtoD_v2", address, data, c_size_t(len(data)))
    return address.value


def launch(name, *values, threads=1, stream=None):
    """A value is an integer of 8 bytes, or bytes."""
    kernel = c_void_p()
    call("cuModuleGetFunction", byref(kernel), module, name.encode())
    held = [value.to_bytes(8, "little") if isinstance(value, int) else value for value in values]
    arguments = (ctypes.c_char_p * len(held))(*held)
    call("cuLaunchKernel", kernel, 2, 1, 1, threads, 1, 1, 0, stream, arguments, None)


def graph_of(*numbers):
    """Gives a function that launches a graph of `number` kernels."""
    stream, graph, executable = c_void_p(), c_void_p(), c_void_p()
    call("cuStreamCreate", byref(stream), 1)
    call("cuStreamBeginCapture_v2", stream, 0)
    for number in numbers:
        launch("number", number, stream=stream)
    call("cuStreamEndCapture", stream, byref(graph))
    call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
    call("cuGraphDestroy", graph)
    return lambda: call("cuGraphLaunch", executable, stream)


def wait():
    call("cuCtxSynchronize")


def numbers(trace):
    """The arguments of the recorded launches of `number`."""
    kernels = (launch["kernel"] for launch in trace.launches())
    words = (kernel["params"][0]["bytes"] for kernel in kernels if kernel["name"] == "number")
    return [int.from_bytes(bytes.fromhex(word), "little") for word in words]


call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", byref(context), 0)
call("cuCtxSetCurrent", context)
call("cuModuleLoadData", byref(module), Path("kernels.ptx").read_bytes())
