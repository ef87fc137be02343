"""The transports that are compared, and one launch of a benchmark on each."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rig import CONDA, Btl, Fabric, Host, Job, Result, RigError
from rig.job import Settings

SOURCES = Path(__file__).resolve().parent
PATHS = ("node", "tcp")

_READING = re.compile(r"^(\S+) ([\d.e+-]+) (?:us|ms|M/s|GB/s|MiB)$", re.MULTILINE)
_OF_MESSAGES = ("lat", "rate", "bw", "idle", "halo", "sendrecv", "strided", "deep")
_WITHOUT_WINDOWS = (*_OF_MESSAGES, "barrier", "allreduce")
_COUNTER_OF_KIND = {
    "put": "puts",
    "putrate": "puts",
    "putbw": "puts",
    "get": "gets",
    "fadd": "atomics",
    "busy": "atomics",
    "updaterate": "atomics",
}


def kind(case: str) -> str:
    """`lat` of `lat:8:cold`."""
    return case.split(":")[0]


def readings(output: str) -> dict[str, float]:
    return {case: float(value) for case, value in _READING.findall(output)}


def one_sided(case: str) -> bool:
    return kind(case) in (*_COUNTER_OF_KIND, "cas")


@dataclass(frozen=True)
class Contender:
    """One way to carry a job on conda's Open MPI."""

    name: str
    btl: Btl
    fabric: Fabric
    mca: Settings = field(default_factory=dict)
    env: Settings = field(default_factory=dict)
    host: Host = CONDA
    launcher_env: Mapping[str, str] = field(default_factory=dict)
    core_of_each_rank: bool = False
    """mpirun would bind the first rank of each simulated host to the same core."""

    def tuned(self, mca: Settings, env: Settings | None = None) -> "Contender":
        return replace(self, mca={**self.mca, **mca}, env={**self.env, **(env or {})})

    def job(self, argv: Sequence[str | Path]) -> Job:
        bind = ["sh", "-c", 'exec taskset -c "$OMPI_COMM_WORLD_RANK" "$0" "$@"']
        argv = [*bind, *argv] if self.core_of_each_rank else argv
        job = Job(self.host, argv, self.fabric, btl=self.btl, mca=self.mca, env=self.env)
        return replace(job, launcher_env=self.launcher_env)

    def run(self, argv: Sequence[str | Path], ranks: int = 2, bind: str = "core") -> Result:
        """Runs a job that must succeed. mpirun's own default for two ranks is to bind to cores."""
        job = replace(self.job(argv), ranks=ranks, bind=bind, timeout=60)
        result = job.run()
        # Open MPI's emulation of one-sided calls over btl/sm and btl/tcp crashes now and then.
        for _ in range(0 if self.btl is Btl.OURS else 10):
            if result.crashed:
                print(f"{self.name} crashed, and is launched again", file=sys.stderr)
                result = job.run()
        if result.status:
            raise RigError(f"{self.name} failed:\n{result}")
        return result

    def _proof(self, case: str) -> str:
        """The counter that shows that the plugin did a case."""
        if self.mca.get("pml") == "uct" and kind(case) in _OF_MESSAGES:
            return "matches"
        if "uct" in str(self.mca.get("osc")) and kind(case) not in _WITHOUT_WINDOWS:
            return "windows" if kind(case) == "window" else "window_operations"
        if "coll_uct_priority" in self.mca and kind(case) not in ("lat", "rate", "bw"):
            return _COUNTER_OF_KIND.get(kind(case), "collectives")
        if "spml" in self.mca and self.fabric is Fabric.SHM and not case.endswith(":static"):
            return "mapped_operations"
        return _COUNTER_OF_KIND.get(kind(case), "sends")

    def measure(
        self, source: str, cases: Sequence[str], ranks: int = 2, bind: str = "core"
    ) -> dict[str, float]:
        """The values that one launch of a program in this folder prints, by case."""
        result = self.run([self.host.compile(SOURCES / source), *cases], ranks, bind)
        if self.btl is Btl.OURS:
            for counter in {self._proof(case) for case in cases}:
                if not result.total[counter]:
                    raise RigError(f"the plugin counted no {counter}:\n{result}")
        return readings(result.stdout)


# Without `any`, Open MPI declines UCX on a machine that has no Mellanox device.
_UCX: Settings = {
    "pml": "ucx",
    "osc": "ucx",
    "btl": "self",
    "opal_common_ucx_tls": "any",
    "opal_common_ucx_devices": "any",
}

OURS = {
    "node": Contender("ours", Btl.OURS, Fabric.SHM),
    "tcp": Contender("ours", Btl.OURS, Fabric.TCP),
}
STOCK = Contender("stock uct", Btl.STOCK, Fabric.POSIX)
OWN_BTL = {
    "node": Contender("btl/sm", Btl.CONTROL, Fabric.SHM),
    "tcp": Contender("btl/tcp", Btl.CONTROL, Fabric.TCP),
}
UCX = {
    "node": Contender("ucx", Btl.DEFAULT, Fabric.SHM, _UCX),
    "tcp": Contender("ucx", Btl.DEFAULT, Fabric.TCP, _UCX, {"UCX_TLS": "tcp,self"}),
}
