"""Makes PyTorch fault, and prints what the driver's most frequent queries return afterwards."""

import contextlib
import ctypes

import torch

values = torch.zeros(4, device="cuda")
for _ in range(100):
    values += 1
with contextlib.suppress(RuntimeError):
    values[torch.tensor([9], device="cuda")].cpu()
driver, first, second = ctypes.CDLL("libcuda.so.1"), (ctypes.c_long * 1)(), (ctypes.c_long * 1)()
statuses = [driver.cuCtxSynchronize(), driver.cuCtxGetCurrent(first), driver.cuCtxGetDevice(first)]
statuses.append(driver.cuDevicePrimaryCtxGetState(0, first, second))
if hasattr(driver, "cuCtxGetDevice_v2"):
    statuses.append(driver.cuCtxGetDevice_v2(first, None))
print(*statuses)
