"""Turns samples into printed rows: a median, its spread, and whether the target is met."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from pathlib import Path


@dataclasses.dataclass
class Row:
    name: str
    unit: str
    median: float
    samples: list[float]
    target: str
    met: bool | None


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def spread(samples: Sequence[float]) -> str:
    """The quartiles, or the whole range when there are too few samples for them."""
    if len(samples) == 1:
        return ""
    if len(samples) < 8:
        return f" (range {number(min(samples))} to {number(max(samples))}, n={len(samples)})"
    low, _, high = statistics.quantiles(samples, n=4)
    return f" (quartiles {number(low)} to {number(high)}, n={len(samples)})"


def differences(left: Sequence[float], right: Sequence[float]) -> list[float]:
    return [a - b for a, b in zip(left, right, strict=True)]


def ratios(left: Sequence[float], right: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(left, right, strict=True)]


def scaled(samples: Sequence[float], divisor: float) -> list[float]:
    return [sample / divisor for sample in samples]


def against_the_others(samples: Sequence[float]) -> list[float]:
    """Each sample over the median of the rest. For equal processes it shows the resolution."""
    return [
        sample / statistics.median([*samples[:index], *samples[index + 1 :]])
        for index, sample in enumerate(samples)
    ]


class Figures:
    """Prints each row as it comes, and appends it with its samples to a file."""

    def __init__(self, path: Path | None) -> None:
        self.rows: list[Row] = []
        self.path = path
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("")

    def add(
        self,
        name: str,
        samples: Sequence[float],
        unit: str,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> float:
        median = statistics.median(samples)
        target, met = "", None
        if at_most is not None:
            target, met = f"<= {number(at_most)}", median <= at_most
        if at_least is not None:
            target, met = f">= {number(at_least)}", median >= at_least
        row = Row(name, unit, median, list(samples), target, met)
        self.rows.append(row)
        verdict = {None: "", True: "met", False: "MISSED"}[met]
        aim = f", target {target}" if target else ""
        print(f"{verdict:7}{name}: {number(median)} {unit}{spread(samples)}{aim}")
        if self.path:
            with self.path.open("a") as file:
                print(json.dumps(dataclasses.asdict(row)), file=file)
        return median

    def remark(self, text: str) -> None:
        print(f"{'':7}{text}")
