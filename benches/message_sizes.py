"""Looks for cliffs of pml/uct from 1 B to 64 MiB, warm and cold, against the best peer."""

from benches.messages import launches, peers
from benches.options import Options
from benches.output import Report
from benches.samples import Samples
from benches.sweep import HEATS, SIZES
from benches.table import against

FLOOR = 0.95


def run(options: Options, report: Report) -> object:
    argv = ["--brief", *options.choose([f"lat:{size}{heat}" for heat in HEATS for size in SIZES])]
    by_path = {
        path: Samples().collect(launches(path, options, "probe.c", argv), options.pairs)
        for path in options.paths
    }
    report.table(
        f"pml/uct at every size, medians of {options.pairs} pairs",
        ["Path", "Case", "Ours", "Best peer", "Speed-up", "95% interval", "Target", ""],
        (
            [path, *against(samples, case, peers(samples, case), FLOOR)]
            for path, samples in by_path.items()
            for case in samples.values
        ),
    )
    return by_path
