"""Trains a tiny model. The argument names the Python scalar that its second step changes."""

import sys

import torch
from torch import nn

torch.manual_seed(1)
model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8)).cuda()
inputs, wanted = torch.randn(16, 16).cuda(), torch.randn(16, 8).cuda()
optimiser = torch.optim.AdamW(model.parameters())
for step in range(3):
    change = sys.argv[1] if step == 1 else "none"
    outputs = model(inputs) * (0.25 if change == "factor" else 0.5)
    # A slice with gaps takes the kernel whose closure is mostly unused tables.
    strided = outputs[:, ::2] * (3.0 if change == "strided" else 1.5)
    # A number that nobody typed has bits like those of an address.
    strided = strided + outputs[:, 1::2] / (0.7**0.5 if change == "computed" else 0.6**0.5)
    loss = nn.functional.mse_loss(outputs, wanted) + strided.mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(loss.item().hex())
