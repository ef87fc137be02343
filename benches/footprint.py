"""Memory per rank and start-up time beside btl/sm, at 2 and 64 ranks."""

from collections.abc import Iterator
from functools import partial

from benches.contenders import OWN_BTL
from benches.options import Options
from benches.output import Report, verdict
from benches.samples import Samples

EXTRA_MIB = 16
EXTRA_START = 0.10

_SM = OWN_BTL["node"]
_MEMORY = {
    "idle": "memory after start-up",
    "resident": "memory after all pairs have talked",
    "shared": "of which shared",
}


def _measure(ranks: int, options: Options) -> Samples:
    launches = {
        c.name: partial(c.measure, "footprint.c", [], ranks, "core" if ranks == 2 else "none")
        for c in (options.ours("node"), _SM)
    }
    return Samples().collect(launches, options.pairs if ranks == 2 else 1 + options.pairs // 3)


def _rows(samples: Samples) -> Iterator[list[str]]:
    extra = 1 / samples.speedup("start", _SM.name) - 1
    times = [f"{samples.median('start', name):.0f} ms" for name in ("ours", _SM.name)]
    yield [
        "start-up",
        *times,
        f"{extra:+.0%}",
        f"{EXTRA_START:+.0%}",
        verdict(extra <= EXTRA_START),
    ]
    for case, label in _MEMORY.items():
        ours, peer = samples.median(case), samples.median(case, _SM.name)
        sizes = [f"{ours:.1f} MiB", f"{peer:.1f} MiB", f"{ours - peer:+.1f} MiB"]
        yield [label, *sizes, f"+{EXTRA_MIB} MiB", verdict(ours - peer <= EXTRA_MIB)]


def run(options: Options, report: Report) -> object:
    by_ranks = {ranks: _measure(int(ranks), options) for ranks in options.choose(["2", "64"])}
    report.table(
        "Start-up time, and proportional set size per rank",
        ["Ranks", "Measure", "Ours", _SM.name, "Difference", "At most", ""],
        ([ranks, *row] for ranks, samples in by_ranks.items() for row in _rows(samples)),
    )
    return by_ranks
