"""coll/uct beside Open MPI's own collectives: latency, and overlap with computation."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

from benches import intel
from benches.contenders import OWN_BTL, UCX, Contender, kind
from benches.messages import PML, peers
from benches.options import Options
from benches.output import Report
from benches.samples import Launch, Samples
from benches.table import against

ON_A_NODE = {
    "barrier": 1.3,
    "allreduce": 1.3,
    "allreduce:8192": 1.2,
    "allreduce:1048576": 1.2,
    "bcast:1048576": 1.2,
    "allgather:65536": 1.1,
    "alltoall:65536": 1.1,
}
"""The least speed-ups. Any other case needs 0.95x on a node, and every case 1x over TCP."""

_SIZES = (64, 1024, 8192, 16384, 65536, 262144, 1048576, 4194304)
_KINDS = ("allreduce", "bcast", "allgather", "alltoall")
_CASES = ["barrier", "allreduce", *(f"{name}:{size}" for name in _KINDS for size in _SIZES)]
_OVERLAP_SIZES = ("8", "8192")
_OVERLAP_PAIRS = 3
# More ranks than cores can only pretend to compute, by sleeping.
_CROWD = 8


def _ours(path: str, options: Options) -> Contender:
    return options.ours(path).tuned({**PML, "coll_uct_priority": 100})


def _latency(path: str, options: Options) -> Samples:
    chosen, samples = options.choose(_CASES), Samples()
    probed = [case for case in chosen if kind(case) == case]
    patterns = [case for case in chosen if case not in probed]
    for source, cases in (("probe.c", probed), ("patterns.c", patterns)):
        contenders = [_ours(path, options), OWN_BTL[path], UCX[path]]
        group: dict[str, Launch] = {c.name: partial(c.measure, source, cases) for c in contenders}
        if path == "node":
            group[intel.NAME] = partial(intel.measure, source, cases)
        if cases:
            samples.collect(group, options.pairs)
    return samples


def _latency_rows(path: str, samples: Samples) -> Iterator[list[str]]:
    for case in samples.values:
        least = ON_A_NODE.get(case, 0.95) if path == "node" else 1
        yield [path, *against(samples, case, peers(samples, case), least)]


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
        ["Path", "Case", "coll/uct", "Best peer", "Speed-up", "95% interval", "Target", ""],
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
