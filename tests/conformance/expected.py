"""The committed list of expected failures, and the verdict that it gives on an outcome."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rig import RigError
from tests.conformance.runner import HANG, HOSTS, PATHS, Outcome, Setting
from tests.conformance.suites import SUITES, WHOLE

LIST = Path(__file__).with_name("expected.toml")
_ENDING = re.compile(rf"{HANG}|signal \d+|status \d+")


@dataclass(frozen=True, kw_only=True)
class Failure:
    """One entry of the list. Its file explains the fields."""

    suite: str
    also: Sequence[str] = ()
    tests: Sequence[str]
    hosts: Sequence[str]
    paths: Sequence[str] = tuple(PATHS)
    ending: str
    says: str = ""
    parts: Sequence[str] = (WHOLE,)
    intermittent: bool = False
    cause: str

    def __post_init__(self) -> None:
        for field, named, valid in [
            ("suite", [self.suite, *self.also], list(SUITES)),
            ("hosts", self.hosts, list(HOSTS)),
            ("paths", self.paths, list(PATHS)),
        ]:
            if not named or not set(named) <= set(valid):
                raise ValueError(f"{field} is {named}; valid values: {', '.join(valid)}")
        if not _ENDING.fullmatch(self.ending):
            raise ValueError(f'ending is "{self.ending}"; valid values: hang, signal N, status N')
        if self.ending != HANG and re.search(self.says, ""):
            raise ValueError("says must match something that only this failure prints")
        if not self.cause.strip():
            raise ValueError("the cause is empty")

    def covers(self, setting: Setting, suite: str, test: str) -> bool:
        here = setting.host.name in self.hosts and setting.fabric in self.paths
        return here and suite in (self.suite, *self.also) and test in self.tests

    def describes(self, outcome: Outcome) -> bool:
        alike = outcome.ending == self.ending and outcome.failed == sorted(self.parts)
        return alike and re.search(self.says, outcome.output) is not None


def load(path: Path) -> list[Failure]:
    failures = []
    for entry in tomllib.loads(path.read_text()).get("failure", []):
        try:
            failures.append(Failure(**entry))
        except (TypeError, ValueError, re.error) as error:
            raise RigError(f"{path}: the entry for {entry.get('tests')}: {error}") from None
    return failures


def objection(outcome: Outcome, listed: Sequence[Failure]) -> str | None:
    """Why `outcome` fails the run, given the entries that cover its test."""
    if not outcome.failed:
        is_stale = any(not failure.intermittent for failure in listed)
        return "passes, but is listed as a failure" if is_stale else None
    if outcome.blames_plugin:
        return f"{outcome.ending}, and the plugin reported a fault or is where it crashed"
    if any(failure.describes(outcome) for failure in listed):
        return None
    return f"{outcome.ending}, which is {'not the listed failure' if listed else 'not listed'}"
