"""A launch-bound training step: eager PyTorch on a small convolution and transformer model.

With a number, it takes that many steps, and prints their nanoseconds.
With `turns`, `profiled-turns` or `cupti-turns LIBRARY`, it prints its pid
and then answers each line `steps COUNT 1` on stdin with the mean nanoseconds of a step.
With `switched-turns DRIVER` it must be traced. It then takes the steps of a line through the
recorder for `recorded`, and straight to the driver for `bare`. `recorded-without-blocks` bypasses
it only for the blocks of PyTorch's allocator. With `MODEL=transformers`, it trains a small GPT-2.
"""

import ctypes
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from switch import Switch
from torch import nn

torch.manual_seed(0)
torch.set_num_threads(1)


def own_model() -> tuple[nn.Module, Callable[[], torch.Tensor]]:
    stem = nn.Sequential(
        nn.Conv2d(3, 32, 3, stride=2, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 128, 3, stride=2, padding=1),
    ).cuda()
    encoder = nn.Sequential(
        *(nn.TransformerEncoderLayer(128, 4, 256, batch_first=True) for _ in range(4))
    ).cuda()
    head = nn.Linear(128, 10).cuda()
    images, labels = torch.randn(8, 3, 32, 32).cuda(), torch.randint(10, (8,)).cuda()

    def loss() -> torch.Tensor:
        tokens = stem(images).flatten(2).transpose(1, 2)
        return nn.functional.cross_entropy(head(encoder(tokens).mean(1)), labels)

    return nn.ModuleList([stem, encoder, head]), loss


def library_model() -> tuple[nn.Module, Callable[[], torch.Tensor]]:
    transformers = importlib.import_module("transformers")
    shape = transformers.GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=1000)
    model, tokens = transformers.GPT2LMHeadModel(shape).cuda(), torch.randint(1000, (4, 128)).cuda()
    return model, lambda: model(tokens, labels=tokens).loss


model, forward = library_model() if os.environ.get("MODEL") == "transformers" else own_model()
optimiser = torch.optim.AdamW(model.parameters())


def step() -> int:
    start = time.perf_counter_ns()
    with torch.autocast("cuda", torch.bfloat16):
        loss = forward()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    torch.cuda.synchronize()
    return time.perf_counter_ns() - start


def pin_busy_threads(cores: Iterable[int]) -> None:
    """The main thread and that of autograd. They never work at once."""
    for task in Path("/proc/self/task").iterdir():
        if int(task.name) == os.getpid() or "autograd" in (task / "comm").read_text():
            os.sched_setaffinity(int(task.name), cores)


def take_turns(driver: str | None = None) -> None:
    for _ in range(5):
        step()
    switch = Switch(driver) if driver else None
    allowed = os.sched_getaffinity(0)
    pin_busy_threads([max(allowed)])
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        if switch:
            switch.record(line.startswith("recorded"), blocks=line.startswith("recorded "))
        count = int(line.split()[1])
        if count > 1 or not switch:
            # A turn's first step finds other data in the caches, and marks saved up in the break.
            step()
        print(statistics.mean(step() for _ in range(count)), flush=True)
    pin_busy_threads(allowed)
    # Nobody reads a profile, and putting it together takes long. So does taking PyTorch down.
    os._exit(0)


if sys.argv[1] == "turns":
    take_turns()
elif sys.argv[1] == "switched-turns":
    take_turns(sys.argv[2])
elif sys.argv[1] == "profiled-turns":
    torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]).start()
    take_turns()
elif sys.argv[1] == "cupti-turns":
    if ctypes.CDLL(sys.argv[2]).start():
        sys.exit("CUPTI did not start")
    take_turns()
else:
    print(sum(step() for _ in range(int(sys.argv[1]))))
