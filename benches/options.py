"""What the command line asks of a benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from benches.contenders import OURS, Contender
from rig.job import Settings


@dataclass(frozen=True)
class Options:
    pairs: int
    paths: Sequence[str]
    cases: Sequence[str]
    """Names or shell patterns; empty for all."""
    mca: Settings
    env: Settings
    against: str | None = None
    """The target/plugin of another build."""

    def ours(self, path: str) -> Contender:
        return OURS[path].tuned(self.mca, self.env)

    def choose(self, cases: Sequence[str]) -> list[str]:
        """Those of `cases` that a pattern matches, then the names that are not among them."""
        if not self.cases:
            return list(cases)
        matched = [c for c in cases if any(fnmatchcase(c, pattern) for pattern in self.cases)]
        return matched + [c for c in self.cases if c not in cases and not set(c) & set("*?[")]
