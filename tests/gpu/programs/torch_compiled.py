"""Runs a model that torch.compile puts in graphs, and prints its exact results."""

import torch
from torch import nn

torch.manual_seed(3)
model = nn.Sequential(*(part for _ in range(4) for part in (nn.Linear(64, 64), nn.SiLU())))
step = torch.compile(model.cuda(), mode="reduce-overhead")
with torch.no_grad():
    for _ in range(5):
        print(step(torch.randn(16, 64).cuda()).sum().item().hex())
