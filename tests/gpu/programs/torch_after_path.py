"""Opens the driver by its full path before PyTorch asks for it by name, and uses both."""

import ctypes
import importlib
import sys

driver = ctypes.CDLL(sys.argv[1])
torch = importlib.import_module("torch")
total = (torch.arange(1000, device="cuda") * 3).sum().item()
context = ctypes.c_void_p()
status = driver.cuCtxGetCurrent(ctypes.byref(context))
print(total, status, bool(context.value))
