"""Plants a fault or a hang in a PyTorch program: CULPRIT DEED LAYOUT SEED HANG_SECONDS.

The culprit is a kernel of `triton` or of `torch`. The layout holds any of `streams`, `graph` and
`compiled`, which is `reduce-overhead`. The output is as `plantings.cu`'s.
"""

import ctypes
import json
import os
import random
import sys

import torch
import triton
import triton.language as tl

culprit, deed, layout, seed, seconds = sys.argv[1:]
deed, seconds = int(deed), int(seconds)
ILLEGAL, ASSERT, HANG = 1, 2, 3
LAYERS = 4 if "compiled" in layout else 24
place = random.Random(seed).randrange(LAYERS)


@triton.jit(debug=True, do_not_specialize=["layer", "seconds"])
def planted(values, deeds, layer, seconds):
    deed = tl.load(deeds + layer)
    tl.device_assert(deed != 2, "planted")
    start = tl.extra.cuda.globaltimer()
    while tl.extra.cuda.globaltimer() - start < (deed == 3).to(tl.int64) * seconds * 1000000000:
        pass
    tl.store(values + ((deed == 1).to(tl.int64) << 44), 1.0)


@torch.library.custom_op("plantings::plant", mutates_args=["values"])
def plant(values: torch.Tensor, deeds: torch.Tensor, layer: int) -> None:
    planted[(1,)](values, deeds, layer, seconds)


def wild_tensor():
    storage = torch._C._construct_storage_from_data_pointer(1 << 20, values.device, 1024)
    return torch.empty(0, device="cuda").set_(storage)


def commit_with_torch(values, is_armed):
    """Only the guilty launch has this kernel. Each is first loaded by a harmless one."""
    if deed == ILLEGAL:
        (wild if is_armed else values).cos_()
    elif deed == ASSERT:
        torch._assert_async(values[0, 0] < (-9 if is_armed else 9))
    else:
        # Cycles of about 2 GHz.
        torch.cuda._sleep(seconds * 2 * 10**9 * is_armed)


def step(values, is_armed=False):
    for layer in range(LAYERS):
        if side:
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                aside.exp_().sigmoid_()
        values = (values @ weights).tanh() + 1
        if culprit == "triton":
            plant(values, deeds, layer)
        elif layer == place:
            commit_with_torch(values, is_armed)
    if side:
        torch.cuda.current_stream().wait_stream(side)
    return values


values, weights, aside = (torch.rand(64, 64, device="cuda") for _ in range(3))
deeds = torch.zeros(LAYERS, dtype=torch.int32, device="cuda")
wild = wild_tensor() if culprit == "torch" and deed == ILLEGAL else None
side = torch.cuda.Stream() if "streams" in layout else None
run = torch.compile(step, mode="reduce-overhead") if "compiled" in layout else step
# An eager run first uses up the marks that a process starts with.
healthy_steps = 3 if "graph" in layout or "compiled" in layout else 30
for _ in range(healthy_steps):
    run(values)
graph = torch.cuda.CUDAGraph() if "graph" in layout else None
if graph:
    with torch.cuda.graph(graph):
        step(values, True)
torch.cuda.synchronize()

names = {ILLEGAL: "cos_kernel", ASSERT: "_assert_async", HANG: "spin_kernel"}
if culprit == "triton":
    guilty = {"kernel": "^planted$", "launch": healthy_steps * LAYERS + place + 1}
else:
    guilty = {"kernel": names[deed], "launch": healthy_steps + 1}
print(json.dumps(guilty), flush=True)
try:
    deeds[place] = deed
    if graph:
        graph.replay()
    elif culprit == "torch":
        step(values, True)
    else:
        run(values)
    torch.cuda.synchronize()
    print("cudaSuccess", flush=True)
except Exception:
    # The library that met the fault first differs from run to run. This is the fault itself.
    print(ctypes.CDLL("libcuda.so.1").cuCtxSynchronize(), flush=True)
    os._exit(1)
os._exit(0)
