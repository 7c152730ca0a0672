"""Turns samples into printed rows: a median, its spread, and whether the target is met."""

import dataclasses
import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path

# Student's t for a two-sided 95% interval, by the number of samples.
STUDENT_T = {5: 2.776, 6: 2.571, 8: 2.365}


@dataclasses.dataclass
class Row:
    name: str
    unit: str
    median: float
    samples: list[float]
    target: str
    met: bool | None
    baseline_samples: list[float] | None = None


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


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """The 95% confidence interval of the median, whatever the samples' distribution."""
    ordered = sorted(samples)
    outside = max(0, math.floor(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered))))
    return ordered[outside], ordered[-1 - outside]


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
        aim = f", target {target}" if target else ""
        row = Row(name, unit, median, list(samples), target, met)
        self.keep(row, f"{number(median)} {unit}{spread(samples)}{aim}")
        return median

    def add_typical(self, name: str, samples: Sequence[float]) -> None:
        """Ratios of single turns. Their median ignores disturbed turns, but also rare costs."""
        median, (low, high) = statistics.median(samples), median_interval(samples)
        row = Row(f"{name}, in a typical turn", "x", median, list(samples), "", None)
        self.keep(row, f"{median:.4f} x (95% interval {low:.4f} to {high:.4f}, n={len(samples)})")

    def compare(
        self, name: str, ours: Sequence[float], baseline: Sequence[float], unit: str
    ) -> None:
        """Costs that were measured in pairs. The noise is half the ratio's 95% interval."""
        mine, theirs, pairs = statistics.mean(ours), statistics.mean(baseline), len(ours)
        error = statistics.stdev(differences(ours, baseline)) / math.sqrt(pairs)
        ratio, noise = mine / theirs, STUDENT_T[pairs] * error / abs(theirs)
        met = mine - theirs <= noise * abs(theirs)
        target = "no slower than the baseline, beyond the noise"
        row = Row(name, unit, statistics.median(ours), list(ours), target, met, list(baseline))
        both = f"{number(mine)} {unit}, baseline {number(theirs)} {unit}"
        self.keep(row, f"{both}, ratio {ratio:.3f}, noise {noise:.3f} (n={pairs})")

    def keep(self, row: Row, text: str) -> None:
        self.rows.append(row)
        verdict = {None: "", True: "met", False: "MISSED"}[row.met]
        print(f"{verdict:7}{row.name}: {text}")
        if self.path:
            with self.path.open("a") as file:
                print(json.dumps(dataclasses.asdict(row)), file=file)

    def remark(self, text: str) -> None:
        print(f"{'':7}{text}")
