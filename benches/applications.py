"""NWChem's CCSD on Debian 12's Open MPI, against pml+osc ucx, on one node and on two hosts."""

import re
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from benches.contenders import SOURCES, UCX, Contender
from benches.options import Options
from benches.output import FOLDER, Report
from benches.patterns import OSC
from benches.samples import Samples
from benches.table import against
from rig import DEBIAN12, Btl, Fabric, RigError

TARGETS = {"node": (Fabric.SHM, 1), "tcp": (Fabric.TWO_HOSTS, 1.3)}
CASE = "ccsd"
_PROGRAM = Path("/usr/bin/nwchem.openmpi")
_ENERGY = re.compile(r"CCSD total energy / hartree\s+=\s+(\S+)")
# In hartree. Sums in another order differ in the last digits.
_TOLERANCE = 1e-9


def _launch(contender: Contender, energies: list[float]) -> dict[str, float]:
    """The job's whole time, its start included, in microseconds."""
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        job = contender.job([_PROGRAM, SOURCES / "ccsd.nw"])
        result = replace(job, cwd=Path(scratch), timeout=300).run()
    energy = _ENERGY.search(result.stdout)
    if result.status or not energy:
        raise RigError(f"{contender.name} failed:\n{result}")
    if contender.btl is Btl.OURS and not result.total["window_operations"]:
        raise RigError(f"the plugin counted no window_operations:\n{result}")
    energies.append(float(energy[1]))
    if max(energies) - min(energies) > _TOLERANCE:
        raise RigError(f"{contender.name} gave {energies[-1]} hartree, and another {energies[0]}")
    return {CASE: result.seconds * 1e6}


def _measure(path: str, options: Options, energies: list[float]) -> Samples:
    one_thread = {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
    contenders = [
        replace(
            c.tuned({}, one_thread), host=DEBIAN12, fabric=TARGETS[path][0], core_of_each_rank=True
        )
        for c in (options.ours(path).tuned(OSC), UCX[path])
    ]
    return Samples().collect(
        {c.name: partial(_launch, c, energies) for c in contenders}, options.pairs
    )


def run(options: Options, report: Report) -> object:
    if not _PROGRAM.exists():
        raise RigError(f"{_PROGRAM} is missing: run scripts/install-host nwchem")
    energies: list[float] = []
    by_path = {path: _measure(path, options, energies) for path in options.paths}
    report.table(
        f"NWChem, medians of {options.pairs} pairs",
        ["Path", "Case", "Ours", "Peer", "Speed-up", "95% interval", "Target", ""],
        ([path, *against(s, CASE, ["ucx"], TARGETS[path][1])] for path, s in by_path.items()),
    )
    report.say(f"Every run gave {energies[0]:.9f} hartree.")
    return by_path
