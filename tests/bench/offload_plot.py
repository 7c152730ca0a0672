"""Draws the `gemm` part's figures. Usage: offload_plot.py bench.jsonl docs/offload.png"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

from offload import SIZES

rows = map(json.loads, Path(sys.argv[1]).read_text().splitlines())
microseconds = {row["name"]: row["median"] for row in rows}
figure, plots = pyplot.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for plot, routine in zip(plots, ["sgemm", "dgemm"], strict=True):
    for who, style in [("offload", "C0o-"), ("OpenBLAS", "C1x--"), ("NVBLAS", "C7s:")]:
        rates = [2e-3 * n**3 / microseconds[f"{routine} {n}, {who}"] for n in SIZES]
        plot.loglog(SIZES, rates, style, label=who, markersize=5)
    plot.set(title=routine, xlabel="n")
    plot.set_xticks(SIZES, [str(n) for n in SIZES], fontsize=8)
    plot.minorticks_off()
    plot.grid(alpha=0.3)
plots[0].set_ylabel("GFLOP/s, transfers included")
plots[0].legend()
figure.savefig(sys.argv[2], dpi=100)
