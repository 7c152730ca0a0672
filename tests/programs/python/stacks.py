"""Makes calls from the kinds of Python code that the first argument names."""

import asyncio
import atexit
import ctypes
import os
import signal
import struct
import sys
import threading
import time

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "site-packages"))

import driver  # noqa: E402
from driver import call, cuda, launch  # noqa: E402

driver.start()


def numbers():
    for number in range(2):
        launch()
        yield number


def delegating():
    yield from numbers()


async def waiting():
    await asyncio.sleep(0)
    launch()


def recurse(depth):
    return recurse(depth - 1) if depth else launch()


class Layer:
    launch()

    def __init__(self):
        launch()

    def __call__(self):
        return [launch() for _ in range(2)]

    def __del__(self):
        launch()

    @property
    def größe_名(self):
        return launch()


def in_thread():
    cuda.cuCtxSetCurrent(driver.context)
    list(delegating())
    recurse(20)


def shapes():
    # Often enough for the interpreter to specialise the calls.
    for _ in range(70):
        layer = Layer()
        layer()
        _ = layer.größe_名
        del layer
    list(delegating())
    asyncio.run(waiting())
    recurse(300)
    sorted([1, 2], key=lambda _: launch() or 0)
    try:
        raise ValueError
    except ValueError:
        launch()
    finally:
        launch()
    dict(
        end=launch(
            None,
        ),
    )
    exec(
        compile(
            "\n" * 70_000 + "launch()\nfor _ in 1, 2:\n" + "\n" * 300 + "    launch()",
            "far😀.py",
            "exec",
        )
    )
    threads = [threading.Thread(target=in_thread) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    atexit.register(launch)


def reused_code():
    """Each code object is freed before the next is made, so that many share an address."""
    addresses = set()
    for index in range(300):
        code = compile("\n" * (index % 7) + "launch()", f"made_{index % 11}.py", "exec")
        addresses.add(id(code))
        exec(code)
        del code
    assert len(addresses) < 300, "no address was used twice"


def many_stacks():
    """More than the recorder has at hand, twice over."""
    code = compile("launch()\n" * 2500, "long.py", "exec")
    for _ in range(2):
        exec(code)


def other_calls():
    memory, host, size = ctypes.c_uint64(), ctypes.create_string_buffer(64), ctypes.c_size_t(64)
    for _ in range(2):
        assert call("cuMemAlloc_v2", ctypes.byref(memory), size) == 0
        assert call("cuMemcpyHtoD_v2", memory, host, size) == 0
        assert call("cuMemsetD8_v2", memory, 0, size) == 0
        assert call("cuCtxSynchronize") == 0
        assert call("cuMemFree_v2", memory) == 0
        assert call("cuDeviceGetName", host, 64, 99) != 0
    assert call("cuDeviceGet", host, 99) != 0
    call("cuMemcpyHtoD_v2", memory, host, size)


def frameless():
    """A native thread waits for the main thread, as autograd's threads launch for it."""
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    launch()
    libc.pthread_create(ctypes.byref(thread), None, cuda.cuStreamSynchronize, None)
    libc.pthread_join(thread, None)


def native_launches():
    streams = [ctypes.c_void_p() for _ in range(3)]
    for stream in streams:
        cuda.cuStreamCreate(ctypes.byref(stream), 0)
    # The dimensions, the shared bytes and the stream of a CUlaunchConfig, and no attributes.
    config = struct.pack("7IP16x", *[1] * 6, 0, streams[1].value)
    *_, parameters, extra = driver.launch_arguments()
    for _ in range(2):
        launch(streams[0])
        assert call("cuLaunchKernelEx", config, driver.kernel, parameters, extra) == 0
    for stream in streams:
        ctypes.CDLL("./native.so").launch_natively(driver.context, driver.kernel, stream)
    hook = ctypes.CFUNCTYPE(None)(lambda: cuda.cuLaunchKernel(*driver.launch_arguments()))
    ctypes.CDLL("./native.so").set_hook(hook)
    ctypes.CDLL("./native.so").launch_natively(driver.context, driver.kernel, None)


def forked():
    launch()
    if os.fork() == 0:
        driver.start()
        reused_code()
        os._exit(0)
    assert os.wait()[1] == 0


def daemons():
    """They are still launching when the interpreter shuts down."""

    def launch_for_ever(started):
        cuda.cuCtxSetCurrent(driver.context)
        while True:
            cuda.cuLaunchKernel(*driver.launch_arguments())
            started.set()
            time.sleep(0)

    for _ in range(4):
        started = threading.Event()
        threading.Thread(target=launch_for_ever, args=[started], daemon=True).start()
        started.wait()


def take_faulting_kernel():
    call("cuCtxSynchronize")
    cuda.cuModuleGetFunction(ctypes.byref(driver.kernel), driver.module, b"faulting")


def fault():
    take_faulting_kernel()
    launch()
    call("cuCtxSynchronize")


def fault_in_graph():
    take_faulting_kernel()
    stream, made, executable = (ctypes.c_void_p() for _ in range(3))
    cuda.cuStreamCreate(ctypes.byref(stream), 0)
    cuda.cuStreamBeginCapture_v2(stream, 0)
    launch(stream)
    cuda.cuStreamEndCapture(stream, ctypes.byref(made))
    cuda.cuGraphInstantiateWithFlags(ctypes.byref(executable), made, ctypes.c_uint64())
    assert call("cuGraphLaunch", executable, stream) == 0
    call("cuCtxSynchronize")


def valued():
    launch()
    launch(value=int(os.environ["VALUE"]))
    call("cuCtxSynchronize")


def handler_while_code_is_freed():
    """The driver's function is the handler, so it runs at any instruction."""
    cuda.cuCtxSynchronize()
    ctypes.CDLL(None).signal(signal.SIGALRM, cuda.cuCtxSynchronize)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    end = time.monotonic() + 0.5
    while time.monotonic() < end:
        exec("for _ in range(50): valued.__code__.replace(co_firstlineno=1)")
    signal.setitimer(signal.ITIMER_REAL, 0)


globals()[sys.argv[1]]()
