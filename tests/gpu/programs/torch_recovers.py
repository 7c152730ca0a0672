"""Asks for more memory than any GPU has, and goes on. PyTorch frees its cache and tries twice."""

import torch

torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    print("out of memory")
print(int(torch.ones(1000, device="cuda").sum()))
