"""Trains a small GPT-2 with random weights for three steps."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(1)
model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=128, n_head=4, vocab_size=1000)).cuda()
tokens = torch.randint(0, 1000, (4, 64)).cuda()
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3)
for _ in range(3):
    loss = model(tokens, labels=tokens).loss
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(loss.item())
