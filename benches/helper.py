"""What btl_uct_async_progress costs when the target is responsive."""

from functools import partial

from benches.options import Options
from benches.output import Report, verdict
from benches.samples import Samples

LIMIT = 0.05


def _measure(path: str, options: Options) -> Samples:
    cases = options.choose(["put:8", "fadd"])
    launches = {
        name: partial(
            options.ours(path).tuned({"btl_uct_async_progress": on}).measure, "probe.c", cases
        )
        for name, on in (("ours", 1), ("off", 0))
    }
    return Samples().collect(launches, options.pairs)


def run(options: Options, report: Report) -> object:
    by_path = {path: _measure(path, options) for path in options.paths}
    rows = []
    for path, samples in by_path.items():
        for case in samples.values:
            cost = 1 / samples.speedup(case, "off") - 1
            values = [samples.shown(case), samples.shown(case, "off"), f"{cost:+.1%}"]
            rows.append([path, f"`{case}`", *values, f"{LIMIT:.0%}", verdict(cost < LIMIT)])
    title = f"Cost of the helper thread, medians of {options.pairs} pairs"
    report.table(title, ["Path", "Case", "On", "Off", "Cost", "Under", ""], rows)
    return by_path
