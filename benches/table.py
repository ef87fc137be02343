"""The speed targets: ours against the best named peer on each case."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from benches.contenders import OWN_BTL, STOCK, UCX, one_sided
from benches.options import Options
from benches.output import Report, verdict
from benches.plots import plot
from benches.samples import Samples, median_interval

_BTLS = ("stock uct", "btl/sm")
_NODE_RMA = ("btl/sm", "ucx")
_TCP = ("btl/tcp", "ucx")

TARGETS: Mapping[str, Mapping[str, tuple[Sequence[str], float]]] = {
    "node": {
        "lat:8": (_BTLS, 1.15),
        "lat:1024": (_BTLS, 1.15),
        "rate:8": (_BTLS, 1.3),
        "lat:8192": ((*_BTLS, "ucx"), 0.9),
        "lat:65536": ((*_BTLS, "ucx"), 1.0),
        "lat:1048576": ((*_BTLS, "ucx"), 1.1),
        "bw:1048576": ((*_BTLS, "ucx"), 1.1),
        "idle:8": (("btl/sm",), 0.95),
        "put:8": (_NODE_RMA, 1.2),
        "get:8": (_NODE_RMA, 1.2),
        "fadd": (_NODE_RMA, 1.2),
        "putrate:8": (_NODE_RMA, 3),
        "putbw:1048576": (_NODE_RMA, 1.5),
    },
    "tcp": {
        "lat:8": (_TCP, 1.03),
        "lat:1048576": (_TCP, 1.0),
        "bw:1048576": (_TCP, 1.3),
        "rate:8": (_TCP, 8),
        "put:8": (_TCP, 1.2),
        "get:8": (_TCP, 1.2),
        "fadd": (_TCP, 1.2),
        "putrate:8": (_TCP, 15),
    },
}
"""By path and case: the peers, and the least speed-up over the best of them."""

STOCK_CASES = ("lat:8", "lat:1024", "lat:65536", "rate:8", "bw:1048576")
"""Where ours must at least equal the BTL that it replaces."""

BUSY_LIMIT_US = 5000

# Cases without a target: collectives, and more points for the plots.
EXTRA = {
    "node": ("barrier", "allreduce", "bw:1024", "bw:65536"),
    "tcp": ("barrier", "allreduce", "bw:1024", "bw:65536", "lat:65536"),
}
_FEW_PAIRS = 5


def _collect(
    samples: Samples, path: str, cases: Sequence[str], options: Options, pairs: int
) -> None:
    contenders = [options.ours(path), OWN_BTL[path], UCX[path]]
    launches = {c.name: partial(c.measure, "probe.c", cases) for c in contenders}
    # The stock BTL aborts on one-sided calls over shared memory.
    messages = [case for case in cases if not one_sided(case)]
    if path == "node" and messages:
        launches[STOCK.name] = partial(STOCK.measure, "probe.c", messages)
    if cases:
        samples.collect(launches, pairs)


def _measure(path: str, options: Options) -> Samples:
    cases = options.choose([*TARGETS[path], *EXTRA[path], "busy"])
    # `busy` takes as long as seven other cases, and a full run has no time for every extra.
    few = [c for c in cases if c == "busy" or (not options.cases and c in EXTRA[path][2:])]
    samples = Samples()
    _collect(samples, path, [case for case in cases if case not in few], options, options.pairs)
    _collect(samples, path, few, options, min(options.pairs, _FEW_PAIRS))
    return samples


def compared(samples: Samples, case: str, peer: str) -> list[str]:
    values = [samples.shown(case), f"{peer} {samples.shown(case, peer)}"]
    interval = median_interval(samples.speedups(case, peer))
    ratio = f"{samples.speedup(case, peer):.2f}x"
    return [f"`{case}`", *values, ratio, "{:.2f} to {:.2f}".format(*interval) if interval else ""]


def against(samples: Samples, case: str, peers: Sequence[str], least: float) -> list[str]:
    peer = samples.best(case, peers)
    is_met = samples.speedup(case, peer) >= least
    return [*compared(samples, case, peer), f"{least:g}x", verdict(is_met)]


def _beside_all(path: str, samples: Samples) -> Iterator[list[str]]:
    for case, measured in samples.values.items():
        yield [path, f"`{case}`", samples.shown(case)] + [
            f"{samples.shown(case, peer)} ({samples.speedup(case, peer):.2f}x)"
            if peer in measured
            else ""
            for peer in (STOCK.name, OWN_BTL[path].name, UCX[path].name)
        ]


def run(options: Options, report: Report) -> object:
    by_path = {path: _measure(path, options) for path in options.paths}
    header = ["Path", "Case", "Ours", "Best peer", "Speed-up", "95% interval", "Target", ""]
    report.table(
        f"Targets, medians of {options.pairs} pairs",
        header,
        (
            [path, *against(samples, case, *target)]
            for path, samples in by_path.items()
            for case, target in TARGETS[path].items()
            if case in samples.values
        ),
    )
    node = by_path.get("node", Samples())
    report.table(
        "Against the stock btl/uct on posix",
        ["Case", "Ours", "Peer", *header[4:]],
        (against(node, case, [STOCK.name], 1) for case in STOCK_CASES if case in node.values),
    )
    report.table(
        "An atomic on a target that computes for 280 ms",
        ["Path", "Ours", "At most", ""],
        (
            [
                path,
                s.shown("busy"),
                f"{BUSY_LIMIT_US} µs",
                verdict(s.median("busy") <= BUSY_LIMIT_US),
            ]
            for path, s in by_path.items()
            if "busy" in s.values
        ),
    )
    report.table(
        "Every peer, with our speed-up over it",
        ["Path", "Case", "Ours", "Stock uct", "btl/sm or btl/tcp", "pml+osc ucx"],
        (row for path, samples in by_path.items() for row in _beside_all(path, samples)),
    )
    if not options.cases:
        plot("latency.svg", by_path, ["lat"], rate=False)
        plot("bandwidth.svg", by_path, ["bw"], rate=True)
    return by_path
