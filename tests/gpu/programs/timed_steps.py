"""Trains a small GPT-2 for 30 steps, and replays a graph as often.

With `profile`, it prints how often and how long torch.profiler saw each kernel run. With `twice`,
it first does that work in a window of recording, and then again for torch.profiler. So both see
the same tensors at the same addresses.
"""

import fcntl
import json
import os
import sys
from collections import Counter

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def prepare():
    """Gives a function that does the work so many times."""
    torch.manual_seed(1)
    model = GPT2LMHeadModel(GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=1000)).cuda()
    tokens = torch.randint(0, 1000, (4, 128)).cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    values, graph = torch.rand(1 << 22, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.copy_(values.sin().clone().erf())

    def work(times=30):
        for _ in range(times):
            loss = model(tokens, labels=tokens).loss
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        for _ in range(times):
            graph.replay()
        torch.cuda.synchronize()
        # Naming it keeps the tensor alive, which the graph does not.
        return values

    return work


def profile(work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
    runs, totals, copies = Counter(), Counter(), 0
    for event in profiler.profiler.kineto_results.events():
        if event.device_type() != torch.autograd.DeviceType.CUDA:
            continue
        # In a graph that is older than the profile, copies show as kernels such as `memcpy128`.
        if event.name().lower().startswith(("memcpy", "memset")):
            copies += 1
        else:
            runs[event.name()] += 1
            totals[event.name()] += event.duration_ns()
    print(json.dumps({"runs": runs, "totals": totals, "copies": copies}))


# Several start together, and take turns on the GPU. The lock ends with the process.
fcntl.flock(os.open(__file__, os.O_RDONLY), fcntl.LOCK_EX)
if sys.argv[1:] == ["twice"]:
    work = prepare()
    work(5)
    with torch.cuda.profiler.profile():
        work()
    profile(work)
elif sys.argv[1:] == ["profile"]:
    profile(lambda: prepare()())
else:
    prepare()()
