"""The suites: their tests, and how each test says that it failed."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rig import DEBIAN12, Host, Result, RigError
from tests.conformance import fetch

WHOLE = "*"
"""Stands for every part of a test, among the parts that failed."""

Judge = Callable[[Result, Path], set[str]]
"""From a job and the folder that it ran in, the parts of a test that failed."""


@dataclass(frozen=True)
class Test:
    """One job."""

    name: str
    argv: Sequence[str | Path]
    judge: Judge
    ranks: int = 2
    timeout: float = 120
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Input files, by name."""
    long: bool = False
    """Whether it takes too long, on any BTL, for an ordinary run."""
    long_between_hosts: bool = False


@dataclass(frozen=True)
class Suite:
    tests: Callable[[], Iterator[Test]]
    counters: Sequence[str] = ("sends",)
    """The plugin's counters that a run of the whole suite must raise."""
    mca: Mapping[str, str] = field(default_factory=dict)
    """Parameters of the plugin's jobs."""
    counters_on: Mapping[Host, Sequence[str]] = field(default_factory=dict)
    """The counters on a host where they differ."""


def _unless(passed: object) -> set[str]:
    return set() if passed else {WHOLE}


def _installed(program: str, package: str) -> str:
    path = shutil.which(program)
    if not path:
        raise RigError(f"{program} is missing: install Debian's {package}")
    return path


def _judge_unittest(ranks: int, result: Result, _: Path) -> set[str]:
    failed = set(re.findall(r"^(?:FAIL|ERROR): \w+ \(([\w.]+)\)", result.stderr, re.MULTILINE))
    finished = len(re.findall(r"Ran [1-9]\d* tests? in", result.stderr)) == ranks
    return failed if finished and (failed or result.status == 0) else {WHOLE}


def _mpi4py_test(name: str, modules: str, ranks: int = 2) -> Test:
    folder = fetch.mpi4py()
    main = [sys.executable, str(folder / "test/main.py"), "--no-builddir", "-i", modules]
    judge = partial(_judge_unittest, ranks)
    return Test(name, main, judge, ranks, env={"PYTHONPATH": str(folder / "site")})


def _mpi4py_collectives() -> Iterator[Test]:
    return (_mpi4py_test(f"collectives n={ranks}", "test_cco", ranks) for ranks in (2, 3))


def _mpi4py() -> Iterator[Test]:
    groups = {
        "p2p": "test_p2p",
        "rma": "test_rma.py",
        "rma-requests": "test_rma_nb",
        "windows": "test_win",
        "collectives": "test_cco",
        "threads": "test_threads",
    }
    return (_mpi4py_test(name, modules) for name, modules in groups.items())


def _judge_netpipe(result: Result, _: Path) -> set[str]:
    passes = result.output.count("Integrity check passed")
    return _unless(result.status == 0 and passes > 30 and "check failed" not in result.output)


def _netpipe() -> Iterator[Test]:
    argv = [_installed("NPopenmpi", "netpipe-openmpi"), "-i", "-n", "20", "-u", "8388608"]
    yield Test("integrity", argv, _judge_netpipe)


def _judge_hpcc(result: Result, folder: Path) -> set[str]:
    output = folder / "hpccoutf.txt"
    text = output.read_text() if output.exists() else ""
    return _unless(result.status == 0 and "\nSuccess=1\n" in text and "FAILED" not in text)


def hpcc_input() -> dict[str, str]:
    """Its example, for a grid of one by two ranks."""
    example = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
    if not example.exists():
        raise RigError(f"{example} is missing: dpkg is set to leave out documentation")
    return {"hpccinf.txt": re.sub(r"^2(?= +Ps)", "1", example.read_text(), flags=re.MULTILINE)}


def _hpcc() -> Iterator[Test]:
    program = _installed("hpcc", "hpcc")
    env = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    yield Test("1x2", [program], _judge_hpcc, env=env, files=hpcc_input())


def _judge_mpich(result: Result, _: Path) -> set[str]:
    return _unless(result.status == 0 and "no errors" in result.stdout.lower())


# These run for up to minutes on two cores, on Open MPI's own BTLs too.
_MPICH_LONG = re.compile(
    r"\b(bsendpending|large_message|(derived|large)_acc_flush_local|threads n=2|multisend[24])\b"
    r"|greq_(wait|test)|-iter=10000|-iter=(8|64) -count=4194304"
)

# Between hosts, osc/rdma spends several round trips on each of their 2.4 million accumulates.
_MPICH_LONG_BETWEEN_HOSTS = re.compile(r"atomic_get_\w+")


def _mpich_test(top: Path, program: Path, ranks: int, arguments: Sequence[str]) -> Test:
    name = " ".join([str(program.relative_to(top)), f"n={ranks}", *arguments])
    long = _MPICH_LONG.search(name) is not None
    test = Test(name, [program, *arguments], _judge_mpich, ranks, long=long)
    if _MPICH_LONG_BETWEEN_HOSTS.fullmatch(program.name):
        return replace(test, long_between_hosts=True)
    # On 4.1.4 and two cores its 50,000 communicators take 150 s, on any BTL.
    return replace(test, timeout=600) if program.name == "dup_leak_test" else test


def _mpich_list(top: Path, folder: Path, file: str) -> Iterator[Test]:
    """The tests of a list and of the folders that it names, less those that were not built."""
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    for line in (folder / file).read_text().splitlines():
        words = line.partition("#")[0].split()
        program = folder / words[0] if words else None
        if program and program.is_dir():
            yield from _mpich_list(top, program, file)
        elif program and program.exists():
            settings = [word.split("=", 1) for word in words[2:] if "=" in word]
            if any(key == "mem" and float(value) > gigabytes / 2 for key, value in settings):
                continue
            arguments = [value for key, value in settings if key == "arg"]
            test = _mpich_test(top, program, int(words[1]), arguments)
            yield test
            if test.long:
                # Where a long test takes an iteration count, two iterations are an ordinary test.
                fewer = [re.sub(r"^-iter=\d+", "-iter=2", word) for word in arguments]
                yield _mpich_test(top, program, test.ranks, fewer)


def _mpich(parts: Sequence[str], file: str) -> Iterator[Test]:
    for folder in map(fetch.mpich, parts):
        # Lines that differ only in MPICH's own variables are one test here.
        yield from {test.name: test for test in _mpich_list(folder, folder, file)}.values()


def _mpi4py_windows() -> Iterator[Test]:
    return (test for test in _mpi4py() if test.name.startswith(("rma", "windows")))


def _mpich_windows() -> Iterator[Test]:
    """On osc/uct none of them is long."""
    threads = (test for test in _mpich(["threads"], "testlist") if test.name.startswith("rma/"))
    for test in [*_mpich(["rma"], "testlist"), *threads]:
        yield replace(test, long=False, long_between_hosts=False)


def _judge_status(result: Result, _: Path) -> set[str]:
    return _unless(result.status == 0)


def _armci() -> Iterator[Test]:
    """Those that its own `make check` runs and expects to pass."""
    top = fetch.armci()
    rules = "".join(file.read_text() for file in sorted(top.glob("tests/**/Makefile.mk")))
    lists = re.findall(r"^TESTS\s*\+=((?:.*\\\n)*.*)", rules, re.MULTILINE)
    for name in re.findall(r"(?<!#)tests/\S+", "".join(lists)):
        for ranks in (2, 4):
            yield Test(
                f"{name.removeprefix('tests/')} n={ranks}", [top / name], _judge_status, ranks
            )


_ALL_COUNTERS = ("sends", "puts", "gets", "atomics")
# There osc/rdma gets and puts for every accumulate, and for the swaps of an int that MPICH makes.
_NO_ATOMICS_ON_4_1_4 = {DEBIAN12: ("sends", "puts", "gets")}
_COLL_UCT = {"coll_uct_priority": "100"}
_OSC_UCT = {"osc": "sm,uct"}
_PML_UCT = {"pml": "uct"}
_MPICH_ON_PML = ("pt2pt", "threads", "coll", "comm", "datatype")
_WINDOWS = ("window_operations", "served")

SUITES = {
    "mpi4py": Suite(_mpi4py, _ALL_COUNTERS),
    "netpipe": Suite(_netpipe),
    "hpcc": Suite(_hpcc),
    "pt2pt": Suite(partial(_mpich, ["pt2pt"], "testlist")),
    "rma": Suite(partial(_mpich, ["rma"], "testlist"), _ALL_COUNTERS, {}, _NO_ATOMICS_ON_4_1_4),
    "threads": Suite(partial(_mpich, ["threads"], "testlist")),
    "coll": Suite(partial(_mpich, ["coll"], "testlist"), ["collectives"], _COLL_UCT),
    "comm": Suite(partial(_mpich, ["comm"], "testlist"), ["collectives"], _COLL_UCT),
    "mpi4py-coll": Suite(_mpi4py_collectives, ["collectives"], _COLL_UCT),
    "hpcc-coll": Suite(_hpcc, ["collectives"], _COLL_UCT),
    "datatypes": Suite(partial(_mpich, ["pt2pt", "rma"], "testlist.dtp")),
    "rma-uct": Suite(_mpich_windows, _WINDOWS, _OSC_UCT),
    "mpi4py-uct": Suite(_mpi4py_windows, _WINDOWS, _OSC_UCT),
    "armci": Suite(_armci, ["window_operations"], _OSC_UCT),
    "datatypes-uct": Suite(partial(_mpich, ["rma"], "testlist.dtp"), _WINDOWS, _OSC_UCT),
    "mpi4py-pml": Suite(_mpi4py, ["matches", "puts"], _PML_UCT),
    "netpipe-pml": Suite(_netpipe, ["matches"], _PML_UCT),
    "hpcc-pml": Suite(_hpcc, ["matches"], _PML_UCT),
    **{
        f"{part}-pml": Suite(partial(_mpich, [part], "testlist"), ["matches"], _PML_UCT)
        for part in _MPICH_ON_PML
    },
}
QUICK = ("mpi4py", "netpipe", "hpcc", "mpi4py-uct", "netpipe-pml", "hpcc-pml")
DEFAULT = (
    *(*QUICK, "pt2pt", "rma", "rma-uct", "armci", "threads", "coll", "comm", "mpi4py-coll"),
    *(f"{part}-pml" for part in ("mpi4py", *_MPICH_ON_PML)),
)
