"""The results of one suite in one setting, and the Markdown that sums them up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tests.conformance.runner import Outcome, Setting


@dataclass
class Tally:
    setting: Setting
    suite: str
    passed: int = 0
    expected: int = 0
    """How many tests failed as the list says."""
    unexpected: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    idle: list[str] = field(default_factory=list)
    """The counters that the suite should have raised and did not."""
    seconds: float = 0

    @property
    def ok(self) -> bool:
        return not self.unexpected and not self.idle

    def add(self, outcome: Outcome, objection: str | None) -> None:
        self.counts.update(outcome.counts)
        if objection:
            self.unexpected += 1
        elif outcome.failed:
            self.expected += 1
        else:
            self.passed += 1


def summary(tallies: Sequence[Tally]) -> str:
    counters = ("sends", "puts", "gets", "atomics", "collectives")
    header = ["Setting", "Suite", "Pass", "Fail as listed", "Unexpected", *counters, "Seconds"]
    rows = [
        [t.setting, t.suite, t.passed, t.expected, t.unexpected]
        + ["**none**" if name in t.idle else t.counts[name] for name in counters]
        + [round(t.seconds)]
        for t in tallies
    ]
    lines: list[Sequence[object]] = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
