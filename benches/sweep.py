"""Looks for cliffs from 1 B to 64 MiB, warm and cold, against btl/sm and btl/tcp."""

from collections.abc import Iterator
from functools import partial

from benches.contenders import OWN_BTL
from benches.options import Options
from benches.output import Report
from benches.plots import plot
from benches.samples import Samples

FLOOR = {"node": 1.0, "tcp": 0.95}
KINDS = ("lat", "put", "get")
HEATS = ("", ":cold")
# Limits tend to be powers of two, so the odd sizes fall just past one or midway between two.
SIZES = sorted(
    {1 << k for k in range(27)}
    | {(1 << k) + 1 for k in range(6, 23, 2)}
    | {(3 << k) - 1 for k in range(2, 23, 2)}
)


def _measure(path: str, options: Options) -> Samples:
    cases = options.choose([f"{k}:{size}{heat}" for heat in HEATS for k in KINDS for size in SIZES])
    contenders = (options.ours(path), OWN_BTL[path])
    launches = {c.name: partial(c.measure, "probe.c", ["--brief", *cases]) for c in contenders}
    samples = Samples()
    samples.collect(launches, options.pairs if cases else 0)
    return samples


def _grid(samples: Samples, peer: str) -> Iterator[list[str]]:
    for size in sorted({int(case.split(":")[1]) for case in samples.values if ":" in case}):
        cases = [f"{kind}:{size}{heat}" for kind in KINDS for heat in HEATS]
        cells = [f"{samples.speedup(c, peer):.2f}" if c in samples.values else "" for c in cases]
        yield [str(size), *cells]


def run(options: Options, report: Report) -> object:
    by_path = {path: _measure(path, options) for path in options.paths}
    cliffs = []
    for path, samples in by_path.items():
        peer = OWN_BTL[path].name
        header = ["Bytes", *(f"`{kind}{heat}`" for kind in KINDS for heat in HEATS)]
        report.table(f"Speed-up over {peer}", header, _grid(samples, peer))
        for case in samples.values:
            if (ratio := samples.speedup(case, peer)) < FLOOR[path]:
                values = [samples.shown(case), samples.shown(case, peer)]
                cliffs.append([path, f"`{case}`", *values, f"{ratio:.2f}x", f"{FLOOR[path]:g}x"])
    report.table("Cliffs", ["Path", "Case", "Ours", "Peer", "Speed-up", "Target"], cliffs)
    report.say(f"{len(cliffs)} cliffs in {sum(len(s.values) for s in by_path.values())} cases.")
    if not options.cases:
        plot("sweep-latency.svg", by_path, KINDS, rate=False)
        plot("sweep-bandwidth.svg", by_path, KINDS, rate=True)
    return by_path
