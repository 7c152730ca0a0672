"""Makes a NaN with JAX or CuPy, after some healthy work. The second argument says how."""

import sys

import numpy

values = numpy.linspace(1, 2, 3000, dtype=numpy.float32)
values[21] = {"logarithm": -1, "division": 0, "none": 1}[sys.argv[2]]
if sys.argv[1] == "jax":
    import jax
    import jax.numpy as arrays

    noise = jax.random.normal(jax.random.key(0), (64, 64))
else:
    import cupy as arrays

    noise = arrays.random.default_rng(0).standard_normal((64, 64), dtype=numpy.float32)
print(float(arrays.sort(noise @ noise, axis=1).max()), int(arrays.argmin(noise)))
on_device = arrays.asarray(values) * 2
result = on_device / on_device if sys.argv[2] == "division" else arrays.log(on_device)
print(float((result + 1).sum()))
