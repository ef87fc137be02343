"""Markdown tables on stdout, and the files under target/bench."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rig import ROOT

FOLDER = ROOT / "target" / "bench"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _processor() -> str:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{os.cpu_count()} x {model[1] if model else os.uname().machine}"


class Report:
    """Prints tables as they come, and keeps them in NAME.md beside the samples in NAME.json."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._text = ""
        FOLDER.mkdir(parents=True, exist_ok=True)

    def say(self, paragraph: str) -> None:
        self._text += paragraph + "\n\n"
        print(paragraph, end="\n\n", flush=True)

    def table(self, title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        body = [" | ".join(map(str, row)) for row in rows]
        if body:
            lines = [" | ".join(header), " | ".join("---" for _ in header), *body]
            self.say(f"## {title}\n\n" + "\n".join(f"| {line} |" for line in lines))

    def save(self, options: object, samples: object) -> None:
        data = {"processor": _processor(), "options": options, "samples": samples}
        (FOLDER / f"{self.name}.json").write_text(json.dumps(data, default=vars) + "\n")
        (FOLDER / f"{self.name}.md").write_text(self._text.rstrip() + "\n")
