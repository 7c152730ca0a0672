"""Trains a small GPT-2 with mixed precision, and prints a hash of its weights. The arguments add:

atomics  an `index_add` whose sum depends on the order of the threads
flip     a test kernel that flips one bit, although its arguments are as in other runs
litter   other stale bytes in the allocator's memory, and other places for the tensors
"""

import hashlib
import os
import sys

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
import triton
import triton.language as tl
from transformers import GPT2Config, GPT2LMHeadModel


@triton.jit
def flip_a_bit(words, switch_address):
    # The switch is behind a second pointer, so it is no input that the launch was given.
    switch = tl.load(tl.load(switch_address).to(tl.pointer_type(tl.int32)))
    tl.store(words + 1234, tl.load(words + 1234) ^ switch)


def add_with_atomics(_module, _inputs, hidden):
    rows = hidden.float().flatten(0, 1).repeat(16, 1)
    torch.use_deterministic_algorithms(False)
    total = rows.new_zeros(1, rows.shape[1]).index_add(0, slots, rows)
    torch.use_deterministic_algorithms(True)
    return hidden + total.to(hidden.dtype) / len(rows)


torch.use_deterministic_algorithms(True)
torch.utils.deterministic.fill_uninitialized_memory = False
switch = torch.tensor([int("flip" in sys.argv)], dtype=torch.int32).pin_memory()
switch_address = torch.tensor([switch.data_ptr()]).cuda()
# Only some runs fill these, with calls that are left out of the trace.
litter = [torch.empty(size, device="cuda") for size in [1 << 17] * 40 + [1 << 23] * 4]
if "litter" in sys.argv:
    import ctypes

    for tensor in litter:
        address, count = ctypes.c_uint64(tensor.data_ptr()), ctypes.c_size_t(tensor.numel())
        assert ctypes.CDLL("libcuda.so.1").cuMemsetD32_v2(address, 0x7FFFFFFF, count) == 0
    kept = litter[::3]
    del tensor
del litter

torch.manual_seed(1)
model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=120, n_head=5, vocab_size=1001)).cuda()
tokens = torch.randint(0, 1001, (3, 63)).cuda()
slots = torch.zeros(16 * tokens.numel(), dtype=torch.long).cuda()
if "atomics" in sys.argv:
    model.transformer.ln_f.register_forward_hook(add_with_atomics)
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3)
scaler = torch.amp.GradScaler(init_scale=2.0**28, backoff_factor=2.0**-8)
for step in range(4):
    with torch.autocast("cuda", torch.float16):
        loss = model(tokens, labels=tokens).loss
    optimiser.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimiser)
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    scaler.step(optimiser)
    scaler.update()
    if step == 2:
        flip_a_bit[(1,)](model.lm_head.weight.detach().view(torch.int32), switch_address)
    print(loss.item(), norm.item())
weights = torch.cat([one.detach().flatten() for one in model.parameters()])
print(hashlib.sha256(weights.cpu().numpy()).hexdigest())
