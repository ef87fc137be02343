"""What a finished job printed, and the plugin's report within it."""

import re
from collections import Counter
from dataclasses import dataclass

TIMED_OUT = 124

_COUNTS = re.compile(r"^btl/uct: rank (\d+) counts:(.*)$", re.MULTILINE)
_NIC_COUNTS = re.compile(r"^nic: counts:(.*)$", re.MULTILINE)
_LANES = re.compile(r"^btl/uct: rank \d+ to .*$", re.MULTILINE)
_LEFTOVER = re.compile(r"^one-host: left behind: (.*)$", re.MULTILINE)
_CRASH = re.compile(
    r"Segmentation fault|Bus error|Illegal instruction|Floating point exception|panicked"
    r"|nic: (broken rule|the simulator failed)"
)


def _counters(fields: str) -> Counter[str]:
    return Counter({name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", fields)})


@dataclass(frozen=True)
class Result:
    """The outcome of one job."""

    command: str
    status: int
    stdout: str
    stderr: str
    seconds: float

    def __str__(self) -> str:
        ending = "timed out" if self.timed_out else f"exit status {self.status}"
        return f"{self.command}\n{ending} after {self.seconds:.1f} s\n{self.output[-8000:]}"

    def __repr__(self) -> str:
        return f"<job with exit status {self.status}>"

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def timed_out(self) -> bool:
        return self.status == TIMED_OUT

    @property
    def crashed(self) -> bool:
        """Whether a rank died of a fault or a panic, rather than stopping with a message."""
        return _CRASH.search(self.output) is not None

    @property
    def report(self) -> list[str]:
        """The lines that `btl_uct_report` asked for."""
        return [line for line in self.stderr.splitlines() if line.startswith("btl/uct")]

    @property
    def lanes(self) -> list[str]:
        """The report's lines on how each group of peers was reached."""
        return _LANES.findall(self.stderr)

    @property
    def counts(self) -> dict[int, Counter[str]]:
        """Each rank's counters at exit; one that was not printed reads as zero."""
        ranks: dict[int, Counter[str]] = {}
        for rank, fields in _COUNTS.findall(self.stderr):
            ranks.setdefault(int(rank), Counter()).update(_counters(fields))
        return ranks

    @property
    def total(self) -> Counter[str]:
        """The counters, summed over all ranks."""
        return sum(self.counts.values(), Counter())

    @property
    def nic(self) -> Counter[str]:
        """The simulated NIC's own counters, summed over all ranks."""
        return sum(map(_counters, _NIC_COUNTS.findall(self.stderr)), Counter())

    @property
    def leftovers(self) -> list[str]:
        """The shared-memory files and System V segments that outlived a job on one host."""
        return _LEFTOVER.findall(self.stderr)
