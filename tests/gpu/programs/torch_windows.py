"""Trains for eight steps, two of them in a window, and prints what torch.profiler saw of those.

`python` opens the window with the package, and `profiler` with cudaProfilerStart. A graph is
captured before the window, and replayed in a second one. With `fault`, a kernel then crashes.
"""

import json
import sys

if sys.argv[1] == "python":
    import cutape

    cutape.install(out=sys.argv[2], paused=True)

import torch
from torch import nn

window = cutape.record if sys.argv[1] == "python" else torch.cuda.profiler.profile
torch.manual_seed(1)
encoder = nn.TransformerEncoderLayer(128, 2, 256, batch_first=True).cuda()
optimiser = torch.optim.AdamW(encoder.parameters())
tokens = torch.randn(8, 64, 128).cuda()


def train(steps):
    for _ in range(steps):
        optimiser.zero_grad()
        encoder(tokens).square().mean().backward()
        optimiser.step()
    torch.cuda.synchronize()


train(3)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    tokens.cos_()
graph.replay()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile, window():
    train(2)
train(3)
with window():
    graph.replay()
graph.replay()

profile.export_chrome_trace("profile.json")
with open("profile.json") as file:
    events = json.load(file)["traceEvents"]
print(json.dumps([event["name"] for event in events if event.get("cat") == "kernel"]))
if "fault" in sys.argv:
    tokens[torch.tensor([1 << 20], device="cuda")].sum().item()
