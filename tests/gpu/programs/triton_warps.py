"""Runs a Triton kernel with 4 warps, builds it for 8, and prints that file and its shared size."""

from pathlib import Path

import torch
import triton
import triton.language as tl


@triton.jit
def shift(source, target, width: tl.constexpr):
    places = tl.program_id(0) * width + tl.arange(0, width)
    row = tl.load(source + places)
    tl.store(target + places, row - tl.max(row, axis=0))


source = torch.randn(8, 1024).cuda()
target = torch.full((8, 1024), 7.0).cuda()
shift[(8,)](source, target, width=1024, num_warps=4)
torch.cuda.synchronize()
wider = shift.warmup(source, target, width=1024, num_warps=8, grid=(8,))
Path("eight_warps.cubin").write_bytes(wider.asm["cubin"])
print("eight_warps.cubin", wider.metadata.shared)
