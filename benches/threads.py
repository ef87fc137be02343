"""8-byte message and put rates at 1 to 16 threads a rank, beside pml+osc ucx."""

import os
from functools import partial

from benches.contenders import UCX, one_sided
from benches.options import Options
from benches.output import Report
from benches.samples import Samples

THREADS = (1, 2, 4, 8, 16)


def _measure(path: str, options: Options) -> Samples:
    cases = options.choose([f"{kind}:{n}" for kind in ("rate", "putrate") for n in THREADS])
    crowded = 2 * max(THREADS) > len(os.sched_getaffinity(0))
    # Threads that outnumber the cores stay on their rank's core, and must give way when idle.
    bind, mca = ("core", {"mpi_yield_when_idle": 1}) if crowded else ("none", {})
    # With threads osc/ucx hangs over TCP, and on a node it fails once eight of them put.
    most = 0 if path == "tcp" else 4
    safe = [c for c in cases if not one_sided(c) or int(c.split(":")[1]) <= most]
    launches = {
        c.name: partial(c.tuned(mca).measure, "threads.c", its_cases, bind=bind)
        for c, its_cases in ((options.ours(path), cases), (UCX[path], safe))
    }
    return Samples().collect(launches, options.pairs)


def _beside_ucx(samples: Samples, case: str) -> list[str]:
    if "ucx" not in samples.values[case]:
        return ["not run", ""]
    return [samples.shown(case, "ucx"), f"{samples.speedup(case, 'ucx'):.2f}x"]


def run(options: Options, report: Report) -> object:
    by_path = {path: _measure(path, options) for path in options.paths}
    report.table(
        f"Rates summed over a rank's threads, medians of {options.pairs} pairs",
        ["Path", "Case", "Threads", "Ours", "ucx", "Speed-up"],
        (
            [path, *c.split(":"), s.shown(c), *_beside_ucx(s, c)]
            for path, s in by_path.items()
            for c in s.values
        ),
    )
    return by_path
