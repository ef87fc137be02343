"""Runs the build's own tools."""

import subprocess
from pathlib import Path

from rig import ROOT


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def exports(library: Path) -> set[str]:
    return set(output_of("nm", "--dynamic", "--defined-only", "-j", library).split())
