"""Runs one test, and says how it ended."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rig import CONDA, DEBIAN12, ROOT, Btl, Fabric, Host, Job, Result
from tests.conformance.suites import SUITES, Test

FOLDER = ROOT / "target" / "conformance"
HOSTS = {host.name: host for host in (DEBIAN12, CONDA)}
PATHS = {fabric.value: fabric for fabric in (Fabric.SHM, Fabric.TCP, Fabric.TWO_HOSTS)}
HANG = "hang"

_CONTROL = {"osc": "^ucx", "osc_rdma_max_attach": "1024"}
_SIGNAL = re.compile(r"Signal: [\w ]+ \((\d+)\)|Caught signal (\d+)|exited on\s+signal (\d+)")
# A message of ours, other than the report and the news that a failed rank has gone or that the host
# gave out an id twice. Or a backtrace whose innermost frame outside libc is ours.
_OUR_FAULT = re.compile(
    r"^btl/uct: (?!version |lane |not used: |rank \d+ (?:to|counts:) |collectives: |communicator "
    r"|(?:pml/uct )?carries |Two communicators of this process have the same context id"
    r"|(?:rank \d+: MPI_\w+: )?Cannot reach rank \d+ over )"
    r"|\[ 0\] \S*libc\.so.*\n(?:.*\[ ?\d+\] \S*libc\.so.*\n)*.*\[ ?\d+\] \S*btl_uct",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Outcome:
    failed: list[str]
    """The parts of the test that failed, sorted."""
    ending: str
    """`hang`, `signal N` or `status N`."""
    output: str
    counts: Mapping[str, int]

    @property
    def blames_plugin(self) -> bool:
        return _OUR_FAULT.search(self.output) is not None


def _ending(result: Result) -> str:
    """A signal goes first, because a launcher may hang after a rank has crashed."""
    if signal := _SIGNAL.search(result.output):
        return f"signal {''.join(signal.groups(''))}"
    return HANG if result.timed_out else f"status {result.status}"


@dataclass(frozen=True)
class Setting:
    """A host, a path, and whose BTL runs there."""

    host: Host
    fabric: Fabric
    btl: Btl = Btl.OURS
    mca: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.host} {self.fabric}"

    def log(self, suite: str, test: Test) -> Path:
        name = re.sub(r"[^\w=.-]+", "_", test.name)
        return FOLDER / f"{self.host}-{self.fabric}" / suite / f"{name}.{self.btl}.log"

    def run(self, suite: str, test: Test, timeout: float) -> Outcome:
        # Shared windows need osc/sm; the priority keeps every other window on osc/rdma.
        mca = {"mpi_yield_when_idle": "1", "osc_rdma_priority": "101"}
        mca |= {"osc": "rdma,sm", **SUITES[suite].mca} if self.btl is Btl.OURS else _CONTROL
        # Debian's programs find conda's libmpi through the library path.
        env = {"LD_LIBRARY_PATH": str(self.host.prefix / "lib"), **test.env, **self.env}
        log = self.log(suite, test)
        log.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            cwd = Path(scratch)
            for name, text in test.files.items():
                (cwd / name).write_text(text)
            result = Job(
                self.host,
                test.argv,
                self.fabric,
                test.ranks,
                self.btl,
                {**mca, **self.mca},
                env,
                cwd=cwd,
                timeout=timeout,
            ).run()
            failed = sorted(test.judge(result, cwd))
        ending = _ending(result)
        log.write_text(f"{result.command}\n{ending} after {result.seconds:.1f} s\n{result.output}")
        return Outcome(failed, ending, result.output, result.total)
