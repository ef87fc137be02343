"""PyPI's Intel MPI, a peer on one node."""

import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from benches.contenders import SOURCES, readings
from rig import RigError
from rig.hosts import CACHE, RIG, WORK

NAME = "Intel MPI"
_PREFIX = CACHE / "intel-mpi"
_ENV = {
    "PATH": f"{_PREFIX}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "I_MPI_ROOT": str(_PREFIX),
    "I_MPI_FABRICS": "shm",
    "LD_LIBRARY_PATH": str(_PREFIX / "lib"),
}


def _run(command: Sequence[str | Path]) -> str:
    done = subprocess.run(command, env=_ENV, capture_output=True, text=True)
    if done.returncode:
        raise RigError(f"{NAME} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@cache
def _compile(source: str) -> Path:
    if not (_PREFIX / "include/mpi.h").exists():
        raise RigError(f"{NAME} is missing: run scripts/install-host intel-mpi")
    program = WORK / "intel-mpi" / Path(source).stem
    program.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-O2", f"-I{_PREFIX}/include", f"-L{_PREFIX}/lib", "-lmpi"]
    _run(["gcc", SOURCES / source, "-o", program, *flags])
    return program


def measure(source: str, cases: Sequence[str]) -> dict[str, float]:
    """Like `Contender.measure`. It binds each rank to a core by itself."""
    launch = ["mpiexec.hydra", "-launcher", "fork", "-localhost", "127.0.0.1", "-n", "2"]
    return readings(_run([RIG / "one-host", *launch, _compile(source), *cases]))
