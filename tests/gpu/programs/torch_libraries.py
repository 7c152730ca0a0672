"""Calls each library through PyTorch, and prints exact results.

With a file name, it writes there the shapes that torch.profiler saw in matrix products.
"""

import contextlib
import json
import sys
from pathlib import Path

import torch
import torch.distributed as distributed
from torch.nn import functional

torch.manual_seed(5)
torch.backends.cudnn.deterministic = True


def numbers(*shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(-2, 3, shape, device="cuda").to(dtype)


def results():
    half = {"dtype": torch.bfloat16}
    yield numbers(96, 160) @ numbers(160, 224)
    yield functional.linear(*(numbers(*s, **half) for s in [(512, 64), (4096, 64), (4096,)]))
    yield torch.bmm(numbers(6, 32, 48, **half), numbers(6, 48, 80, **half))
    yield functional.conv2d(numbers(8, 16, 32, 32), numbers(24, 16, 3, 3), stride=2, padding=1)
    yield torch.fft.fft2(numbers(4, 256, 128, dtype=torch.complex64)).real
    yield torch.mv(torch.eye(50, 40, device="cuda").to_sparse_csr(), numbers(40))
    total = numbers(1000)
    distributed.all_reduce(total)
    yield total


distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
profiler = torch.profiler.profile(
    activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
)
with profiler if sys.argv[1:] else contextlib.nullcontext():
    for result in results():
        print(result.double().abs().sum().item().hex())
if sys.argv[1:]:
    products = [e for e in profiler.events() if e.name in ("aten::mm", "aten::addmm", "aten::bmm")]
    shapes = [[shape for shape in e.input_shapes if len(shape) > 1][-2:] for e in products]
    Path(sys.argv[1]).write_text(json.dumps(shapes))
distributed.destroy_process_group()
