"""A decoding loop: each token is one launch of a small transformer's graph, and a read-back.

It prints its pid, and then answers each line `tokens COUNT 1` with the mean nanoseconds of a token.
"""

import os
import sys
import time

import torch
from torch import nn

LAYERS, WIDTH, HEADS, CONTEXT, VOCABULARY = 12, 1024, 16, 512, 32000

torch.manual_seed(0)
torch.set_grad_enabled(False)
torch.set_default_device("cuda")
torch.set_default_dtype(torch.bfloat16)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.cache = torch.randn(2, 1, HEADS, CONTEXT, WIDTH // HEADS)

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        parts = self.project(self.norms[0](state)).view(3, 1, HEADS, 1, -1)
        self.cache[:, :, :, -1:] = parts[1:]
        attended = nn.functional.scaled_dot_product_attention(parts[0], *self.cache)
        state = state + self.merge(attended.reshape(1, WIDTH))
        return state + self.narrow(nn.functional.gelu(self.widen(self.norms[1](state))))


layers = (Layer() for _ in range(LAYERS))
model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY))
token = torch.zeros(1, dtype=torch.long)
model(token)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    token.copy_(model(token).argmax(-1))


def decode(count: int) -> float:
    start = time.perf_counter_ns()
    for _ in range(count):
        graph.replay()
        token.item()
    return (time.perf_counter_ns() - start) / count


print(os.getpid(), flush=True)
for line in sys.stdin:
    # The GPU has just served another process.
    decode(2)
    print(decode(int(line.split()[1])), flush=True)
os._exit(0)
