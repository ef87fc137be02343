"""Runs one test on the plugin or on the control, and remembers what the control did."""

import hashlib
import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rig import ROOT, Btl, Fabric, Host, Job
from tests.conformance import fetch
from tests.conformance.suites import SUITES, WHOLE, Test

FOLDER = ROOT / "target" / "conformance"
_CONTROLS = fetch.SUITES / "controls"


@dataclass(frozen=True)
class Outcome:
    failed: list[str]
    """The parts of the test that failed."""
    ending: str
    counts: Mapping[str, int]

    def __str__(self) -> str:
        return f"{'fails' if self.failed else 'passes'}, {self.ending}"

    @property
    def timed_out(self) -> bool:
        return self.ending.startswith("timed out")

    def beyond(self, control: "Outcome") -> list[str]:
        """The parts that failed here and passed on `control`."""
        return [] if WHOLE in control.failed else sorted({*self.failed} - {*control.failed})


@dataclass(frozen=True)
class Setting:
    """A host and a path."""

    host: Host
    fabric: Fabric
    mca: Mapping[str, str] = field(default_factory=dict)
    """Further parameters of the plugin's jobs; the control never gets them."""

    def __str__(self) -> str:
        return f"{self.host} {self.fabric}"

    def with_the_same_osc(self) -> "Setting | None":
        """A second control, where the first cannot run osc/rdma and so lacks its defects."""
        lacks_it = self.host.series == "4.1" and self.fabric is Fabric.TCP
        return Setting(self.host, Fabric.SHM) if lacks_it else None

    def log(self, suite: str, test: Test, btl: Btl) -> Path:
        name = re.sub(r"[^\w=.-]+", "_", test.name)
        return FOLDER / f"{self.host}-{self.fabric}" / suite / f"{name}.{btl}.log"

    def run(self, suite: str, test: Test, btl: Btl, timeout: float) -> Outcome:
        # Shared windows need osc/sm; the priority keeps every other window on osc/rdma.
        mca = {"mpi_yield_when_idle": "1", "osc_rdma_priority": "101"}
        # Some tests attach more buffers than the 64 that osc/rdma allows by default.
        mca["osc_rdma_max_attach"] = "1024"
        ours = {"osc": "rdma,sm", **SUITES[suite].mca, **self.mca}
        mca |= ours if btl is Btl.OURS else {"osc": "^ucx"}
        # Debian's programs find conda's libmpi through the library path.
        env = {"LD_LIBRARY_PATH": str(self.host.prefix / "lib"), **test.env}
        log = self.log(suite, test, btl)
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
                btl,
                mca,
                env,
                cwd=cwd,
                timeout=timeout,
            ).run()
            failed = sorted(test.judge(result, cwd))
        log.write_text(f"{result.command}\n{result.output}")
        ending = "timed out" if result.timed_out else f"status {result.status}"
        return Outcome(failed, f"{ending} after {result.seconds:.1f} s", result.total)

    def _memo(self, test: Test, timeout: float) -> Path:
        key = repr((self.host, self.fabric, test.argv, test.ranks, float(timeout)))
        return _CONTROLS / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.json"

    def known_control(self, test: Test, timeout: float) -> Outcome | None:
        memo = self._memo(test, timeout)
        return Outcome(**json.loads(memo.read_text())) if memo.exists() else None

    def control(self, suite: str, test: Test, timeout: float) -> Outcome:
        outcome = self.run(suite, test, Btl.CONTROL, timeout)
        _CONTROLS.mkdir(parents=True, exist_ok=True)
        self._memo(test, timeout).write_text(json.dumps({**asdict(outcome), "counts": {}}))
        return outcome
