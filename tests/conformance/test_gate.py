"""A plugin that is broken on purpose fails the run, unless the list has that very failure."""

import subprocess
import sys
from pathlib import Path

import pytest

from rig import DEBIAN12, ROOT

ENTRY = """
[[failure]]
suite = "netpipe"
tests = ["integrity"]
hosts = ["debian12"]
cause = "The plugin is broken on purpose."
"""
WRONG_VALUE = ENTRY + 'ending = "status 255"\nsays = "Integrity check failed"'
CRASH = ENTRY + 'ending = "signal 11"\nsays = "Segmentation fault"'
HANG = ENTRY + 'ending = "hang"'


def run(fault: str, listed: str, folder: Path) -> subprocess.CompletedProcess[str]:
    (folder / "list.toml").write_text(listed)
    library = DEBIAN12.compile_library(Path(__file__).with_name("broken.c"))
    options = [
        *("--suites", "netpipe", "--tests", "integrity", "--hosts", "debian12", "--paths", "tcp"),
        *("--expected", str(folder / "list.toml"), "--timeout", "3" if fault == "hang" else "60"),
        *("-x", f"LD_PRELOAD={library}", "-x", f"BREAK={fault}"),
    ]
    command = [sys.executable, "-m", "tests.conformance", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("fault", "listed", "objection"),
    [
        ("crash", "", "signal 11, which is not listed"),
        ("hang", "", "hang, which is not listed"),
        ("corrupt", "", "status 255, which is not listed"),
        ("crash", WRONG_VALUE, "signal 11, which is not the listed failure"),
        ("hang", CRASH, "hang, which is not the listed failure"),
        ("corrupt", HANG, "status 255, which is not the listed failure"),
        ("corrupt", WRONG_VALUE.replace("failed", "fails"), "which is not the listed failure"),
        ("corrupt", WRONG_VALUE.replace("debian12", "conda"), "which is not listed"),
        ("none", WRONG_VALUE, "passes, but is listed as a failure"),
    ],
    ids=lambda value: value.split()[-1] if value else "unlisted",
)
def test_run_fails(fault: str, listed: str, objection: str, tmp_path: Path) -> None:
    done = run(fault, listed, tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    assert objection in done.stdout


@pytest.mark.parametrize(
    ("fault", "listed"), [("none", ""), ("corrupt", WRONG_VALUE)], ids=["sound", "as-listed"]
)
def test_run_passes(fault: str, listed: str, tmp_path: Path) -> None:
    done = run(fault, listed, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
