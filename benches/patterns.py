"""One-sided operations as applications use them: osc/uct against the best peer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from benches import intel
from benches.contenders import OWN_BTL, UCX, Contender, one_sided
from benches.options import Options
from benches.output import Report
from benches.samples import Launch, Samples
from benches.table import against

OSC = {"osc": "sm,uct"}

TARGETS = {
    "acc:8": (1.2, 1.7),
    "acc:8192": (1.1, 1.5),
    "acc:262144": (1, 1.1),
    "accburst:8": (2.5, 20),
    "getacc:1024": (1.1, 1.7),
    "patchget:512": (1, 4),
    "patchacc:512": (1, 8),
    "patchput:8": (1, 12),
    "lockput:8": (1.3, 1.1),
    "fence:8": (1.3, 1.1),
    "pscw:8": (1.1, 1.1),
    "window:8": (1, 1),
}
"""By case: the least speed-up over the best peer, on a node and over TCP."""

ALLOCATED = ("alloc-acc:8", "alloc-lockput:8")
ALLOCATED_TARGET = 0.9
SINGLE = ("put:8", "get:8", "fadd", "cas", "putrate:8", "put:65536", "get:65536", "putbw:1048576")
"""Cases of probe.c, which osc/uct must do no slower than osc/rdma over our BTL."""


def _launches(contenders: Sequence[Contender], source: str, cases: list[str]) -> dict[str, Launch]:
    return {c.name: partial(c.measure, source, cases) for c in contenders if cases}


def _measure(path: str, options: Options) -> dict[str, Samples]:
    chosen, ours = options.choose([*TARGETS, *ALLOCATED, *SINGLE]), options.ours(path).tuned(OSC)
    single = [case for case in chosen if one_sided(case)]
    allocated = [case for case in chosen if case.startswith("alloc-")]
    created = [case for case in chosen if case not in single + allocated]
    rdma = replace(options.ours(path), name="osc/rdma over ours")
    shared = replace(OWN_BTL[path].tuned({"osc": "sm"}), name="osc/sm")
    groups = {
        "created": _launches([ours, OWN_BTL[path], UCX[path]], "patterns.c", created),
        "allocated": _launches([ours, shared], "patterns.c", allocated if path == "node" else []),
        "single": _launches([ours, rdma], "probe.c", single),
    }
    if path == "node" and created:
        groups["created"][intel.NAME] = partial(intel.measure, "patterns.c", created)
    return {name: Samples().collect(group, options.pairs) for name, group in groups.items()}


def _rows(path: str, groups: dict[str, Samples]) -> Iterator[list[str]]:
    for name, samples in groups.items():
        for case, values in samples.values.items():
            least = TARGETS.get(case, (1, 1))[path == "tcp"]
            least = ALLOCATED_TARGET if name == "allocated" else least
            yield [
                path,
                *against(samples, case, [peer for peer in values if peer != "ours"], least),
            ]


def run(options: Options, report: Report) -> object:
    by_path = {path: _measure(path, options) for path in options.paths}
    report.table(
        f"osc/uct, medians of {options.pairs} pairs",
        ["Path", "Case", "Ours", "Best peer", "Speed-up", "95% interval", "Target", ""],
        (row for path, groups in by_path.items() for row in _rows(path, groups)),
    )
    return by_path
