"""This build against the one in --against, on every kind of case."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benches import instructions, table
from benches.contenders import Contender
from benches.options import Options
from benches.output import Report, verdict
from benches.samples import Samples, median_interval

LEAST = 0.97
OTHER = "baseline"

_OF_THE_TABLE = [
    case for by_path in (table.TARGETS, table.EXTRA) for of in by_path.values() for case in of
]
CASES = [*dict.fromkeys(_OF_THE_TABLE), "cas", "busy"]


def _builds(ours: Contender, options: Options) -> list[Contender]:
    assert options.against
    host = replace(ours.host, plugins=Path(options.against).resolve())
    return [ours, replace(ours, name=OTHER, host=host)]


def _measure(path: str, options: Options) -> Samples:
    cases = options.choose(CASES)
    builds = _builds(options.ours(path), options)
    launches = {build.name: partial(build.measure, "probe.c", cases) for build in builds}
    return Samples().collect(launches, options.pairs)


def _judged(samples: Samples, case: str) -> list[str]:
    cells = [
        samples.shown(case),
        samples.shown(case, OTHER),
        f"{samples.speedup(case, OTHER):.2f}x",
    ]
    if not (interval := median_interval(samples.speedups(case, OTHER))):
        return [*cells, "too few pairs", f"{LEAST}x", ""]
    low, high = interval
    return [*cells, f"{low:.3f} to {high:.3f}", f"{LEAST}x", verdict(high >= LEAST)]


def _instructions(options: Options) -> Iterator[list[str]]:
    ring = options.ours("node")
    for way, contender in (("ring", ring), ("short send", instructions.without_rings(ring))):
        costs = [instructions.count(build.job([])) for build in _builds(contender, options)]
        for side in instructions.SIDES:
            layers = [cost[side].instructions for cost in costs]
            row = [side, way]
            for ours, other in ([n["BTL"] for n in layers], [sum(n.values()) for n in layers]):
                row += [f"{ours:.0f}", f"{other:.0f}", f"{round(ours) - round(other):+}"]
            yield row


def run(options: Options, report: Report) -> object:
    by_path = {path: _measure(path, options) for path in options.paths}
    report.table(
        f"Against {options.against}, medians of {options.pairs} pairs",
        ["Path", "Case", "Ours", "Baseline", "Speed-up", "95% interval", "Target", ""],
        (
            [path, f"`{case}`", *_judged(samples, case)]
            for path, samples in by_path.items()
            for case in samples.values
        ),
    )
    if not options.cases:
        report.table(
            "Instructions per 8-byte message on a node",
            ["Call", "By", "Our BTL", "Baseline", "Change", "Our total", "Baseline", "Change"],
            _instructions(options),
        )
    return by_path
