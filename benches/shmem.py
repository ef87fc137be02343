"""OpenSHMEM on spml/uct beside spml/ucx."""

from collections.abc import Iterator
from functools import partial

from benches.contenders import UCX, kind
from benches.options import Options
from benches.output import Report, verdict
from benches.samples import Samples

_ON_HEAP = ("put", "get", "fadd", "putrate", "updaterate")
CASES = (*_ON_HEAP, *(f"{case}:static" for case in _ON_HEAP))


def _measure(path: str, options: Options) -> Samples:
    # Over TCP the two kinds of memory take the same way.
    cases = options.choose(CASES if path == "node" else _ON_HEAP)
    contenders = (options.ours(path).tuned({"spml": "uct"}), UCX[path].tuned({"spml": "ucx"}))
    launches = {c.name: partial(c.measure, "shmem.c", cases) for c in contenders}
    return Samples().collect(launches, options.pairs)


def _rows(path: str, samples: Samples) -> Iterator[list[str]]:
    for case in samples.values:
        least = 1 if path == "node" else 10 if kind(case).endswith("rate") else 1.2
        ratio = samples.speedup(case, "ucx")
        values = [samples.shown(case), samples.shown(case, "ucx")]
        yield [path, f"`{case}`", *values, f"{ratio:.2f}x", f"{least:g}x", verdict(ratio >= least)]


def run(options: Options, report: Report) -> object:
    by_path = {path: _measure(path, options) for path in options.paths}
    report.table(
        f"OpenSHMEM, medians of {options.pairs} pairs",
        ["Path", "Case", "spml/uct", "spml/ucx", "Speed-up", "Target", ""],
        (row for path, samples in by_path.items() for row in _rows(path, samples)),
    )
    return by_path
