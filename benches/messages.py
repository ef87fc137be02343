"""Messages as applications use them: pml/uct against the best peer."""

from collections.abc import Sequence
from functools import partial

from benches import intel
from benches.contenders import OWN_BTL, STOCK, UCX, kind
from benches.options import Options
from benches.output import Report
from benches.samples import Launch, Samples
from benches.table import against

PML = {"pml": "uct"}

TARGETS = {
    "lat:8": (1.1, 1.07),
    "rate:8": (1.3, 8),
    "lat:1024": (1.1, 1),
    "lat:8192": (1.1, 1),
    "lat:65536": (1.1, 1),
    "lat:1048576": (1.3, 1),
    "bw:1048576": (1.5, 1.3),
    "idle:8": (1, 1),
    "halo:8": (1.15, 1.4),
    "halo:8192": (1.1, 1.05),
    "halo:131072": (1.1, 1.05),
    "sendrecv:1048576": (1.1, 1.05),
    "strided:8": (1.1, 1),
    "strided:2048": (1.1, 1),
    "deep:8192": (1.1, 1.5),
}
"""By case: the least speed-up over the best peer, on a node and over TCP."""

_PROBED = ("lat", "rate", "bw", "idle")
_HANGS_THE_STOCK_BTL = "strided:2048"


def launches(path: str, options: Options, source: str, argv: Sequence[str]) -> dict[str, Launch]:
    """One program of this folder on pml/uct, and on each of its peers."""
    contenders = [options.ours(path).tuned(PML), OWN_BTL[path], UCX[path]]
    group: dict[str, Launch] = {c.name: partial(c.measure, source, argv) for c in contenders}
    if path == "node":
        group[intel.NAME] = partial(intel.measure, source, argv)
        if survivable := [case for case in argv if case != _HANGS_THE_STOCK_BTL]:
            group[STOCK.name] = partial(STOCK.measure, source, survivable)
    return group


def peers(samples: Samples, case: str) -> list[str]:
    return [name for name in samples.values[case] if name != "ours"]


def _measure(path: str, options: Options) -> Samples:
    chosen, samples = options.choose(list(TARGETS)), Samples()
    probed = [case for case in chosen if kind(case) in _PROBED]
    patterns = [case for case in chosen if case not in probed]
    for source, cases in (("probe.c", probed), ("patterns.c", patterns)):
        if cases:
            samples.collect(launches(path, options, source, cases), options.pairs)
    return samples


def run(options: Options, report: Report) -> object:
    by_path = {path: _measure(path, options) for path in options.paths}
    report.table(
        f"pml/uct, medians of {options.pairs} pairs",
        ["Path", "Case", "Ours", "Best peer", "Speed-up", "95% interval", "Target", ""],
        (
            [path, *against(s, case, peers(s, case), TARGETS.get(case, (1, 1))[path == "tcp"])]
            for path, s in by_path.items()
            for case in s.values
        ),
    )
    return by_path
