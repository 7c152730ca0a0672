"""Launches through the framework that is named, and prints what `traceback` gives at each place."""

import json
import os
import sys
import threading
import traceback


def here(label="launch"):
    frames = reversed(traceback.extract_stack()[:-1])
    python = [{"file": one.filename, "line": one.lineno, "function": one.name} for one in frames]
    os.write(1, json.dumps({"label": label, "python": python}).encode() + b"\n")


framework = sys.argv[1]
if framework == "torch":
    import torch

    data, layer = torch.ones(64, 64).cuda(), torch.nn.Linear(64, 64).cuda()

    def operate():
        here() or layer(data)

elif framework == "triton":
    import torch
    import triton
    import triton.language as tl

    data = torch.ones(64).cuda()

    @triton.jit
    def store_at(target, offset):
        tl.store(target + offset.to(tl.int64) * 4096 + tl.arange(0, 64), 1.0)

    def operate():
        here() or store_at[(1,)](data, 0)

elif framework == "cupy":
    import cupy

    data = cupy.ones(64)

    def operate():
        here() or cupy.tanh(data)

elif framework == "numba":
    import numpy as np

    # numba-cuda still refers to this name, which NumPy has removed.
    np.row_stack = np.vstack
    from numba import cuda

    data = cuda.to_device(np.zeros(64))

    @cuda.jit
    def count(values):
        values[cuda.grid(1)] += 1

    def operate():
        here() or count[1, 64](data)

else:
    import jax

    data, function = jax.numpy.ones(64).block_until_ready(), jax.jit(jax.numpy.tanh)

    def operate():
        here() or function(data).block_until_ready()


def steps():
    for step in range(2):
        operate()
        yield step


def in_thread(depth):
    return in_thread(depth - 1) if depth else list(steps())


operate()
list(steps())
threads = [threading.Thread(target=in_thread, args=[depth]) for depth in range(3)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()

if framework == "torch":
    with torch.cuda.nvtx.range("step 1"):
        with torch.cuda.nvtx.range("forward"):
            loss = here("forward") or layer(data).square().sum()
        with torch.cuda.nvtx.range("backward"):
            here("backward") or loss.backward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        here("captured") or data.cos_()
    graph.replay()
    torch.cuda.synchronize()
elif framework == "triton" and len(sys.argv) > 2:
    torch.cuda.synchronize()
    here("fault") or store_at[(1,)](data, 1 << 30)
    (data * 2).cpu()
