"""The cases, one module a topic."""

import importlib

# The slow topics come first, so that the quick ones fill the cores that they leave free.
TOPICS = [
    "replay_frameworks",
    "whole_runs",
    "frameworks",
    "marks",
    "libraries",
    "python_lines",
    "graphs",
    "python_package",
    "offload",
    "bundles",
    "diffs",
    "checksums",
    "ranks",
    "hangs",
    "core_dumps",
    "gpu_time",
    "around_calls",
    "tools",
    "loading",
    "replay",
    "fences",
    "stored_capsules",
    "snapshots",
    "tensors",
    "runtimes",
    "modules",
    "arguments",
    "driver_rules",
    "faults",
    "why",
    "hardship",
    "recording",
]

for topic in TOPICS:
    importlib.import_module(f"{__name__}.{topic}")
