"""Linear algebra in NumPy and SciPy. Saves the results in a file, or compares them with it."""

import os
import sys

import numpy as np
import scipy.linalg
from scipy.linalg import blas

path, n = sys.argv[1], int(sys.argv[2])
random = np.random.default_rng(1)
results = {}
for kind in (np.float32, np.float64, np.complex64, np.complex128):

    def matrix(rows, columns, kind=kind):
        real, imaginary = random.standard_normal((2, rows, columns))
        return (real + 1j * imaginary if np.iscomplexobj(kind()) else real).astype(kind)

    a, b, x = matrix(n, n + 7), matrix(n + 7, n - 5), matrix(1, 2 * n)[0]
    square = a[:, :n] + kind(n) * np.eye(n, dtype=kind)
    positive = square @ square.conj().T
    symm, syr2k, trmm, dot = blas.get_blas_funcs(["symm", "syr2k", "trmm", "dot"], [a])
    found = {
        "product": a @ b,
        "transposed": b.T @ np.asfortranarray(a).T,
        "slices": a[3:, 2:-9] @ b[2:-9, 1:],
        "gram": a @ a.T,
        "matrix-vector": x[:n] @ a,
        "dots": np.array([x[::2] @ x[1::2], np.vdot(x, x), dot(x, x)], kind) / n,
        "solve": np.linalg.solve(square, a),
        "cholesky": scipy.linalg.cholesky(positive),
        "triangular": scipy.linalg.solve_triangular(square, a, trans="C"),
        "qr": abs(scipy.linalg.qr(square, mode="r")[0]),
        "symm": symm(0.5, square, a, lower=1),
        "syr2k": syr2k(2, a, a[::-1], 0.25, square),
        "trmm": trmm(1.5, square, b.T[:, :n], side=1),
    }
    results |= {f"{name} {kind.__name__}": value for name, value in found.items()}

if not os.path.exists(path):
    np.savez(path, **results)
    sys.exit()
for name, expected in np.load(path).items():
    error = np.linalg.norm(results[name] - expected) / np.linalg.norm(expected)
    # TF32 would be off by about 3000 times the epsilon.
    assert error < 100 * np.finfo(expected.dtype).eps, f"{name} is off by {error}"
print(len(results), "results agree")
