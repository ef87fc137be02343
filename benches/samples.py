"""Launches in shuffled rounds, and the medians of their paired ratios.

Shared-memory times double when two virtual CPUs move apart, so a value is only ever divided by one
from the same round.
"""

import random
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import comb
from statistics import median

from benches.contenders import kind

Launch = Callable[[], Mapping[str, float]]

_UNITS = {"rate": "M/s", "putrate": "M/s", "updaterate": "M/s", "bw": "GB/s", "putbw": "GB/s"}


def unit(case: str) -> str:
    return _UNITS.get(kind(case), "µs")


def median_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Two of `values` that enclose the true median with 95% confidence, whatever the distribution.

    Fewer than six values have no such pair.
    """
    n = len(values)
    # The median lies below the value at index k if at most k of n fair coins show heads.
    tails = accumulate(comb(n, heads) for heads in range(n))
    k = sum(tail / 2**n <= 0.025 for tail in tails) - 1
    ordered = sorted(values)
    return (ordered[k], ordered[-1 - k]) if k >= 0 else None


@dataclass
class Samples:
    values: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By case, then by contender, one value for each round."""

    def collect(self, launches: Mapping[str, Launch], rounds: int) -> "Samples":
        for done in range(rounds):
            if sys.stderr.isatty():
                print(f"round {done + 1} of {rounds} ", end="\r", file=sys.stderr)
            for name in random.sample(list(launches), len(launches)):
                for case, value in launches[name]().items():
                    self.values.setdefault(case, {}).setdefault(name, []).append(value)
        return self

    def median(self, case: str, name: str = "ours") -> float:
        return median(self.values[case][name])

    def shown(self, case: str, name: str = "ours") -> str:
        value = self.median(case, name)
        if value >= 1e6:
            return f"{value / 1e6:.3g} s"
        return f"{value:.3g} {unit(case)}" if value < 1000 else f"{value:.0f} {unit(case)}"

    def speedups(self, case: str, peer: str) -> list[float]:
        """How many times faster ours was than `peer` in each round."""
        pairs = zip(self.values[case]["ours"], self.values[case][peer], strict=True)
        return [a / b if kind(case) in _UNITS else b / a for a, b in pairs]

    def speedup(self, case: str, peer: str) -> float:
        return median(self.speedups(case, peer))

    def best(self, case: str, peers: Iterable[str]) -> str:
        """The peer that leaves ours the smallest speed-up."""
        return min(peers, key=lambda peer: self.speedup(case, peer))
