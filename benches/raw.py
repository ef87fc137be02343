"""Ours beside bare UCT: ucx_perftest's 8-byte active messages on posix."""

from functools import partial

from benches.contenders import SOURCES, UCX, Contender
from benches.options import Options
from benches.output import Report
from benches.samples import Launch, Samples
from rig import Btl, Fabric

_BARE = Contender("raw UCT", Btl.DEFAULT, Fabric.POSIX)


def _perftest(test: str, iterations: int) -> list[float]:
    """Iterations; latency (median, mean, overall); MB/s (mean, overall); messages/s (likewise)."""
    arguments = f"-t {test} -x posix -d memory -s 8 -n {iterations} -f -v".split()
    output = _BARE.run([SOURCES / "perftest-pair", *arguments]).stdout
    final = [line for line in output.splitlines() if line.split(",")[0].strip().isdigit()][-1]
    return [float(value) for value in final.split(",")]


def _bare() -> dict[str, float]:
    return {
        "lat:8": _perftest("am_lat", 200_000)[3],
        "rate:8": _perftest("am_bw", 1_000_000)[7] / 1e6,
    }


def run(options: Options, report: Report) -> object:
    cases = ["lat:8", "rate:8"]
    contenders = (options.ours("node"), UCX["node"])
    launches: dict[str, Launch] = {c.name: partial(c.measure, "probe.c", cases) for c in contenders}
    samples = Samples().collect(launches | {_BARE.name: _bare}, options.pairs)
    report.table(
        f"Beside raw UCT and pml/ucx, medians of {options.pairs} pairs",
        ["Case", "Ours", "Peer", "Its value", "Speed-up"],
        (
            [f"`{c}`", samples.shown(c), p, samples.shown(c, p), f"{samples.speedup(c, p):.2f}x"]
            for c in cases
            for p in (_BARE.name, "ucx")
        ),
    )
    return samples
