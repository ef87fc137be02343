"""NWChem, LAMMPS and HPC Challenge on Debian 12's Open MPI, against pml+osc ucx."""

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from benches.contenders import SOURCES, UCX, Contender
from benches.messages import PML
from benches.options import Options
from benches.output import FOLDER, Report
from benches.patterns import OSC
from benches.samples import Samples
from benches.table import compared
from rig import DEBIAN12, Btl, Fabric, RigError
from tests.conformance.suites import hpcc_input

FABRICS = {"node": Fabric.SHM, "tcp": Fabric.TWO_HOSTS}
_ONE_THREAD = {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
_SECOND = 1e6


@dataclass(frozen=True)
class Application:
    """Its expressions are matched against its output, followed by the files that it wrote."""

    argv: Sequence[str | Path]
    counter: str
    result: str
    """Finds a number that every run must give."""
    tolerance: float
    """Sums in another order differ in the last digits."""
    times: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    """By name: what finds one of the program's own timers, and its unit in microseconds."""
    files: Callable[[], Mapping[str, str]] = dict


APPLICATIONS = {
    "nwchem": Application(
        ["/usr/bin/nwchem.openmpi", SOURCES / "ccsd.nw"],
        "window_operations",
        r"CCSD total energy / hartree\s+=\s+(\S+)",
        1e-9,
    ),
    "lammps": Application(
        ["/usr/bin/lmp", "-log", "none", "-in", SOURCES / "melt.lmp"],
        "matches",
        r"^ +2000 +(\S+)",
        1e-9,
        {
            "steps": (r"^Loop time of (\S+)", _SECOND),
            # The rank that waits least for the other's arithmetic.
            "communication": (r"^Comm +\| (\S+)", _SECOND),
        },
    ),
    "hpcc": Application(
        ["/usr/bin/hpcc"],
        "matches",
        r"^Success=(1)$",
        0,
        {
            "ping-pong": (r"^AvgPingPongLatency_usec=(\S+)", 1),
            "ring": (r"^RandomlyOrderedRingLatency_usec=(\S+)", 1),
            "random-access": (r"^MPIRandomAccess_time=(\S+)", _SECOND),
            "transpose": (r"^PTRANS_time=(\S+)", _SECOND),
        },
        hpcc_input,
    ),
}


def _launch(name: str, contender: Contender, results: list[float]) -> dict[str, float]:
    """The job's whole time, its start included, and its own timers, in microseconds."""
    application = APPLICATIONS[name]
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        for file, text in application.files().items():
            Path(scratch, file).write_text(text)
        job = replace(contender.job(application.argv), cwd=Path(scratch), timeout=300).run()
        output = "\n".join([job.stdout, *(f.read_text() for f in Path(scratch).glob("*.txt"))])

    def find(expression: str) -> float:
        found = re.search(expression, output, re.MULTILINE)
        if job.status or not found:
            raise RigError(f"{name} failed on {contender.name}, or lacks {expression}:\n{job}")
        return float(found[1])

    results.append(find(application.result))
    if max(results) - min(results) > application.tolerance:
        raise RigError(f"{name} gave {results[-1]} on {contender.name}, and before {results[0]}")
    if contender.btl is Btl.OURS and not job.total[application.counter]:
        raise RigError(f"the plugin counted no {application.counter}:\n{job}")
    timers = {f"{name}:{t}": find(how) * unit for t, (how, unit) in application.times.items()}
    return {name: job.seconds * _SECOND, **timers}


def _measure(path: str, options: Options, results: Mapping[str, list[float]]) -> Samples:
    contenders = [
        replace(
            c.tuned({}, _ONE_THREAD), host=DEBIAN12, fabric=FABRICS[path], core_of_each_rank=True
        )
        for c in (options.ours(path).tuned({**PML, **OSC}), UCX[path])
    ]
    samples = Samples()
    for name in results:
        launches = {c.name: partial(_launch, name, c, results[name]) for c in contenders}
        samples.collect(launches, options.pairs)
    return samples


def run(options: Options, report: Report) -> object:
    results: dict[str, list[float]] = {name: [] for name in options.choose(list(APPLICATIONS))}
    for name in results:
        if name not in APPLICATIONS:
            raise RigError(f"{name} is not among {', '.join(APPLICATIONS)}")
        if not Path(APPLICATIONS[name].argv[0]).exists():
            raise RigError(f"{name} is missing: run scripts/install-host applications")
    by_path = {path: _measure(path, options, results) for path in options.paths}
    report.table(
        f"Applications, medians of {options.pairs} pairs",
        ["Path", "Case", "Ours", "Peer", "Speed-up", "95% interval"],
        ([path, *compared(s, case, "ucx")] for path, s in by_path.items() for case in s.values),
    )
    report.say(" ".join(f"Every run of {name} gave {r[0]:.10g}." for name, r in results.items()))
    return by_path
