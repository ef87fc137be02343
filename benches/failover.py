"""What being ready to fail over costs TCP, between two simulated hosts with two interfaces."""

from dataclasses import replace
from functools import partial

from benches.messages import PML
from benches.options import Options
from benches.output import Report
from benches.samples import Samples
from benches.table import against
from rig import Fabric

CASES = ("lat:8", "lat:16384", "lat:262144", "lat:1048576", "rate:8", "bw:65536", "bw:1048576")
LEAST = 0.97
WITHOUT = "no failover"


def run(options: Options, report: Report) -> object:
    cases = options.choose(CASES)
    ours = replace(
        options.ours("tcp").tuned(PML),
        fabric=Fabric.TWO_HOSTS,
        launcher_env={"LINKS": "2"},
        core_of_each_rank=True,
    )
    contenders = [ours, replace(ours.tuned({"btl_uct_failover": 0}), name=WITHOUT)]
    launches = {c.name: partial(c.measure, "probe.c", cases, bind="none") for c in contenders}
    samples = Samples().collect(launches, options.pairs)
    report.table(
        f"pml/uct with failover and without, medians of {options.pairs} pairs",
        ["Case", "With", "Without", "Speed-up", "95% interval", "Target", ""],
        (against(samples, case, [WITHOUT], LEAST) for case in samples.values),
    )
    return samples
