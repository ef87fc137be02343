"""The results of one suite in one setting, and the Markdown that sums them up."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tests.conformance.runner import Outcome, Setting
from tests.conformance.suites import BY_CHANCE, WHOLE

Comparison = tuple[str, Outcome, Outcome]
"""A test's name, its outcome on ours, and its outcome on the control."""


@dataclass
class Tally:
    setting: Setting
    suite: str
    passed: int = 0
    ours_only: list[Comparison] = field(default_factory=list)
    both: list[Comparison] = field(default_factory=list)
    control_only: list[Comparison] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    idle: list[str] = field(default_factory=list)
    """The counters that the suite should have raised and did not."""
    seconds: float = 0

    @property
    def ok(self) -> bool:
        return not self.ours_only and not self.idle

    def add(self, name: str, ours: Outcome, control: Outcome | None) -> None:
        self.counts.update(ours.counts)
        self.passed += not ours.failed
        by_chance = not ours.timed_out and BY_CHANCE.search(f"{name} {ours.ending}")
        if control and ours.failed and by_chance:
            self.both.append((name, ours, control))
        elif control and ours.beyond(control):
            self.ours_only.append((name, ours, control))
        elif control and control.failed:
            (self.both if ours.failed else self.control_only).append((name, ours, control))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    if len(lines) == 2:
        return "None.\n"
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def summary(tallies: Sequence[Tally]) -> str:
    counters = ("sends", "puts", "gets", "atomics", "collectives")
    return _table(
        ["Setting", "Suite", "Pass", "Fail on both", "Fail on ours only", *counters, "Seconds"],
        (
            [t.setting, t.suite, t.passed, len(t.both), len(t.ours_only)]
            + ["**none**" if name in t.idle else t.counts[name] for name in counters]
            + [round(t.seconds)]
            for t in tallies
        ),
    )


def listing(groups: Iterable[tuple[Tally, Sequence[Comparison]]]) -> str:
    def rows() -> Iterator[list[object]]:
        for tally, comparisons in groups:
            for name, ours, control in comparisons:
                parts = ours.beyond(control) or ours.failed
                named = "".join(f"<br>`{part}`" for part in parts if part != WHOLE)
                yield [tally.setting, tally.suite, f"`{name}`{named}", ours, control]

    return _table(["Setting", "Suite", "Test", "Ours", "Control"], rows())
