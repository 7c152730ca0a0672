"""Trains a small GPT-2 for 30 steps, and replays a graph as often.

With `profile`, it prints how often and how long torch.profiler saw each kernel run.
"""

import contextlib
import fcntl
import json
import os
import sys
from collections import Counter

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def work():
    torch.manual_seed(1)
    model = GPT2LMHeadModel(GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=1000)).cuda()
    tokens = torch.randint(0, 1000, (4, 128)).cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(30):
        loss = model(tokens, labels=tokens).loss
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    values, graph = torch.rand(1 << 22, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.copy_(values.sin().clone().erf())
    for _ in range(30):
        graph.replay()
    torch.cuda.synchronize()


# Several start together, and take turns on the GPU. The lock ends with the process.
fcntl.flock(os.open(__file__, os.O_RDONLY), fcntl.LOCK_EX)
profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
with profiler if sys.argv[1:] else contextlib.nullcontext():
    work()
if sys.argv[1:]:
    runs, totals, copies = Counter(), Counter(), 0
    for event in profiler.profiler.kineto_results.events():
        if event.device_type() != torch.autograd.DeviceType.CUDA:
            continue
        if event.name().startswith(("Memcpy", "Memset")):
            copies += 1
        else:
            runs[event.name()] += 1
            totals[event.name()] += event.duration_ns()
    print(json.dumps({"runs": runs, "totals": totals, "copies": copies}))
