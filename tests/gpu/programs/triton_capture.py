"""Captures the second of a block's Triton launches, and compares its capsule with the tensors.

Then it does the same for a launch in a graph.
"""

import cutape

cutape.install(out="trace")

import torch  # noqa: E402
import triton  # noqa: E402
import triton.language as tl  # noqa: E402


@triton.jit
def shift(source, target, amount, COUNT: tl.constexpr):
    places = tl.arange(0, COUNT)
    tl.store(target + places, tl.load(source + places) + amount)


x = torch.randn(16, 64, device="cuda", dtype=torch.bfloat16)
y = torch.zeros(16, 64, device="cuda")
shift[(1,)](x, y, 0.5, 1024)
with cutape.capture("shift@2") as paths:
    shift[(1,)](x, y, 1.5, 1024)
    earlier = y.cpu().numpy()
    shift[(1,)](x, y, 2.5, 1024)
later = y.cpu().numpy()
shift[(1,)](x, y, 3.5, 1024)

[capsule] = map(cutape.Capsule, paths)
assert capsule.value(2, "float32") == 2.5
assert (capsule.before(0, x.dtype, x.shape) == x.float().cpu().numpy()).all()
assert (capsule.before(1, y.dtype, y.shape) == earlier).all()
assert (capsule.after(1, y.dtype, y.shape) == later).all() and (earlier != later).all()

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    shift[(1,)](y, y, 4.5, 1024)
graph.replay()
with cutape.capture("shift") as paths:
    graph.replay()
[in_graph] = map(cutape.Capsule, paths)
assert (in_graph.after(1, y.dtype).reshape(y.shape) == y.cpu().numpy()).all()
print(capsule.replay()["result"])
