"""coll/uct beside Open MPI's own collectives: latency, and overlap with computation."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

from benches.contenders import OWN_BTL, STOCK, UCX, Contender
from benches.options import Options
from benches.output import Report, verdict
from benches.samples import Samples

NODE_TARGET = 1.2
_OVERLAP_SIZES = ("8", "8192")
_OVERLAP_PAIRS = 3
# More ranks than cores can only pretend to compute, by sleeping.
_CROWD = 8


def _ours(path: str, options: Options) -> Contender:
    return options.ours(path).tuned({"coll_uct_priority": 100})


def _latency(path: str, options: Options) -> Samples:
    contenders = [_ours(path, options), OWN_BTL[path], UCX[path], *([STOCK] * (path == "node"))]
    cases = options.choose(["barrier", "allreduce"])
    launches = {c.name: partial(c.measure, "probe.c", cases) for c in contenders}
    return Samples().collect(launches, options.pairs)


def _latency_rows(path: str, samples: Samples) -> Iterator[list[str]]:
    for case, measured in samples.values.items():
        peer = samples.best(case, set(measured) - {"ours"})
        ratio = samples.speedup(case, peer)
        target = [f"{NODE_TARGET}x", verdict(ratio >= NODE_TARGET)] if path == "node" else ["", ""]
        values = [samples.shown(case), f"{peer} {samples.shown(case, peer)}"]
        yield [path, f"`{case}`", *values, f"{ratio:.2f}x", *target]


def _overlap(path: str, ranks: int, options: Options) -> Samples:
    words, bind = (_OVERLAP_SIZES, "core") if ranks == 2 else (("--sleep", *_OVERLAP_SIZES), "none")
    launches = {
        c.name: partial(c.measure, "overlap.c", words, ranks, bind)
        for c in (_ours(path, options), OWN_BTL[path])
    }
    return Samples().collect(launches, min(options.pairs, _OVERLAP_PAIRS))


def _hidden(samples: Samples, size: str, name: str) -> Sequence[str]:
    alone, exposed = (samples.values[f"{part}:{size}"][name] for part in ("alone", "exposed"))
    share = median(max(0, 1 - late / early) for early, late in zip(alone, exposed, strict=True))
    times = [samples.shown(f"{part}:{size}", name) for part in ("alone", "exposed")]
    return [*times, f"{share:.0%}"]


def run(options: Options, report: Report) -> object:
    latency = {path: _latency(path, options) for path in options.paths}
    report.table(
        f"Collectives of two ranks, medians of {options.pairs} pairs",
        ["Path", "Case", "coll/uct", "Best peer", "Speed-up", "Target", ""],
        (row for path, samples in latency.items() for row in _latency_rows(path, samples)),
    )
    jobs = [(path, ranks) for path in options.paths for ranks in (2, _CROWD) if not options.cases]
    overlap = {job: _overlap(*job, options) for job in jobs}
    parts = ("alone", "beside work", "overlap")
    report.table(
        "Time in MPI_Iallreduce and MPI_Wait, alone and with work between them",
        [
            "Path",
            "Ranks",
            "Bytes",
            *(f"{who} {part}" for who in ("Ours", "libnbc") for part in parts),
        ],
        (
            [
                path,
                str(ranks),
                size,
                *_hidden(s, size, "ours"),
                *_hidden(s, size, OWN_BTL[path].name),
            ]
            for (path, ranks), s in overlap.items()
            for size in _OVERLAP_SIZES
        ),
    )
    return {"latency": latency, "overlap": {f"{p}:{n}": s for (p, n), s in overlap.items()}}
