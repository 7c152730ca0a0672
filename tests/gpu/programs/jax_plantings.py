"""Plants a fault or a hang in a JAX program: HANDLER_LIBRARY DEED LAYOUT SEED HANG_SECONDS.

With the layout `graph`, XLA runs each step as a command buffer. The output is as `plantings.cu`'s.
"""

import ctypes
import json
import os
import random
import re
import sys

library, deed, layout, seed, seconds = sys.argv[1:]
commands = "FUSION,CUSTOM_CALL" if layout == "graph" else ""
os.environ["XLA_FLAGS"] = f"--xla_gpu_enable_command_buffer={commands}"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax  # noqa: E402
import numpy  # noqa: E402

handler = jax.ffi.pycapsule(ctypes.CDLL(library).plant)
jax.ffi.register_ffi_target("plant", handler, platform="CUDA")
plant = jax.ffi.ffi_call("plant", jax.ShapeDtypeStruct((1,), numpy.float32))
LAYERS, HEALTHY_STEPS = 12, 3


@jax.jit
def step(values, deeds):
    for layer in range(LAYERS):
        zero = plant(deeds[layer : layer + 1] + 0 * values[:1], seconds=numpy.int32(seconds))
        values = jax.numpy.sin(values + zero)
    return values


place = random.Random(seed).randrange(LAYERS)
values, deeds = numpy.ones(256, numpy.float32), numpy.zeros(LAYERS, numpy.float32)
for _ in range(HEALTHY_STEPS):
    step(values, deeds).block_until_ready()
print(json.dumps({"kernel": "^planted$", "launch": HEALTHY_STEPS * LAYERS + place + 1}), flush=True)
deeds[place] = int(deed)
try:
    numpy.asarray(step(values, deeds))
    print("cudaSuccess", flush=True)
except Exception as error:
    print(re.findall(r"CUDA_ERROR_\w+", str(error))[:1], flush=True)
    os._exit(1)
os._exit(0)
