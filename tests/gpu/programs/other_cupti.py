"""Between two kernels, starts Triton's profiler, which has a copy of CUPTI of its own."""

import torch
from triton import profiler

values = torch.arange(1000, device="cuda")
print(int(values.sum()))
profiler.start("profile", backend="cupti")
print(int(values.sum()))
profiler.finalize()
