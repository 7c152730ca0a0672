"""Stores far outside a tensor, in the third launch of a Triton kernel."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["shift"])
def stray(data, shift, width: tl.constexpr):
    places = tl.arange(0, width)
    tl.store(data + places + (shift.to(tl.int64) << 40), tl.load(data + places))  # store


data = torch.ones(128, device="cuda")
for turn in range(1, 5):
    stray[(2,)](data, int(turn == 3), width=128)
    data += 1
torch.cuda.synchronize()
