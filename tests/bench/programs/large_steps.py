"""GPU-bound work: training steps of a Llama with 1.1 billion parameters, and passes over 1 GiB.

It prints its pid, and then answers each line `COMMAND COUNT 1` with the mean nanoseconds of one:
`steps`, `anomaly-steps` (under `torch.autograd.detect_anomaly`), `copies` or `reads`.
Given the real driver's path, it must be traced, and takes `bare-steps` past the recorder.
"""

import os
import sys
import time
import warnings
from collections.abc import Callable

import torch
from switch import Switch
from torch import nn

LAYERS, WIDTH, INNER, HEADS, VOCABULARY = 20, 2048, 5632, 16, 32000
BATCH, LENGTH = 2, 2048

warnings.simplefilter("ignore")
torch.manual_seed(0)
torch.set_default_device("cuda")
large, other = torch.randn(1 << 28), torch.randn(1 << 28)
torch.set_default_dtype(torch.bfloat16)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2))
        self.project = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.widen = nn.ModuleList(nn.Linear(WIDTH, INNER, bias=False) for _ in range(2))
        self.narrow = nn.Linear(INNER, WIDTH, bias=False)

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        normal = self.norms[0](state)
        heads = (one(normal).view(BATCH, LENGTH, HEADS, -1) for one in self.project[:3])
        query, key, value = (one.transpose(1, 2) for one in heads)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        state = state + self.project[3](attended.transpose(1, 2).flatten(2))
        gate, up = (one(normal) for normal in [self.norms[1](state)] for one in self.widen)
        return state + self.narrow(nn.functional.silu(gate) * up)


layers = (Layer() for _ in range(LAYERS))
head = nn.Linear(WIDTH, VOCABULARY, bias=False)
model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.RMSNorm(WIDTH), head)
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
tokens = torch.randint(VOCABULARY, (BATCH, LENGTH))


def step() -> None:
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()


def anomaly_step() -> None:
    with torch.autograd.detect_anomaly():
        step()


def mean(work: Callable[[], object], count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter_ns()
    for _ in range(count):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter_ns() - start) / count


COMMANDS: dict[str, Callable[[], object]] = {
    "steps": step,
    "bare-steps": step,
    "anomaly-steps": anomaly_step,
    "copies": lambda: other.copy_(large),
    # The kernel touches one number, but is given the whole tensor.
    "reads": lambda: large[:1].neg_(),
}
mean(step, 2)
switch = Switch(sys.argv[1]) if sys.argv[1:] else None
print(os.getpid(), flush=True)
for line in sys.stdin:
    command, count, _ = line.split()
    if switch:
        switch.record(command != "bare-steps", blocks=command != "bare-steps")
    print(mean(COMMANDS[command], int(count)), flush=True)
os._exit(0)
