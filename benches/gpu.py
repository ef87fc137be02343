"""Messages between buffers on a real GPU (d) and in host memory (h), beside pml/ucx."""

import statistics
from dataclasses import replace

from benches.options import Options
from benches.output import Report
from rig import CONDA, ROOT, Btl, Job, RigError
from rig.hosts import GIVEN

CASES = tuple(f"{place}{size}" for place in "dh" for size in (8, 8192, 1 << 20, 16 << 20))


def _microseconds(job: Job) -> dict[str, float]:
    result = job.run()
    if result.status != 0:
        raise RigError(str(result))
    lines = (line.split() for line in result.stdout.splitlines() if line.startswith("took "))
    return {case: float(time) for _, case, time in lines}


def run(options: Options, report: Report) -> object:
    host, cases = GIVEN or CONDA, options.choose(CASES)
    program = host.compile(ROOT / "tests" / "mpi" / "programs" / "5.0" / "device.c")
    job = Job(host, [program, *(f"round_trips:{case}" for case in cases)], env={"REAL_GPU": 1})
    job = replace(job, bind="core", timeout=300)
    ucx = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
    jobs = (replace(job, mca={"pml": "uct"}), replace(job, btl=Btl.DEFAULT, mca=ucx))
    pairs = [[_microseconds(job) for job in jobs] for _ in range(options.pairs)]

    def row(case: str) -> list[str]:
        ours, theirs = (statistics.median(pair[side][case] for pair in pairs) for side in (0, 1))
        return [case, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}x"]

    report.table(
        f"Half a round trip in microseconds, medians of {options.pairs} pairs",
        ["Place and bytes", "pml/uct", "pml/ucx", "Speed-up"],
        map(row, cases),
    )
    return pairs
