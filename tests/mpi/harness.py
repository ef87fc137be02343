"""Launches the programs of tests/mpi/programs, and judges their results.

`TEST_BTL=control pytest ...` runs the same jobs on Open MPI's own BTLs, which shows whether a
failure is the host's. `assert_counted` and `assert_lane` then check nothing.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict, Unpack

import pytest

from rig import CONDA, HOSTS, OWN, Btl, Fabric, Host, Job, Result
from rig.hosts import GIVEN
from rig.job import Settings

PROGRAMS = Path(__file__).parent / "programs"
UNDER_TEST = Btl(os.environ.get("TEST_BTL", Btl.OURS))
PLUGIN_UNDER_TEST = UNDER_TEST in (Btl.OURS, Btl.UCTRS)

MAIN_HOSTS = (GIVEN,) if GIVEN else (OWN, CONDA)
ALL_HOSTS = (GIVEN,) if GIVEN else tuple(HOSTS.values())
WITH_5_0 = tuple(host for host in MAIN_HOSTS if host.series != "4.1")
"""And later."""
MAIN_FABRICS = (Fabric.SHM, Fabric.TCP, Fabric.TWO_HOSTS)
ONE_HOST = (Fabric.SHM, Fabric.TCP)
NICS = (Fabric.DC, Fabric.RC)
RING_PATHS = ("store", "hint")
FLAVOURS = ("created", "allocated", "dynamic")

NO_REPORT: Settings = {"btl_uct_report": None}

ACCUMULATES_BY_ATOMICS: Settings = {"osc_rdma_network_max_amo": 32}
"""The host's own default. Before 4.1.5 the plugin's makes accumulates gets and puts."""

SMALL_SOCKETS = [
    "sh",
    "-c",
    'echo 4096 16384 262144 >/proc/sys/net/ipv4/tcp_wmem && exec "$0" "$@"',
]
"""A wrapper under which TCP's send buffers soon fill up."""

LOST_HELP = r"ORTE_ERROR_LOG: .*show_help\.c"
"""What Debian 12's mpirun often prints in place of a message of the host's own."""


class Options(TypedDict, total=False):
    """The fields of `Job` that tests set."""

    ranks: int
    btl: Btl
    mca: Settings
    env: Settings
    launcher_env: Mapping[str, str]
    options: Sequence[str]
    timeout: float


@dataclass(frozen=True)
class Site:
    """A host and a fabric."""

    host: Host
    fabric: Fabric = Fabric.SHM
    rings: str | None = None
    """One of `RING_PATHS`. Otherwise each series has its own, so that both run on any processor."""

    def __str__(self) -> str:
        return "-".join(str(part) for part in (self.host, self.fabric, self.rings) if part)

    @property
    def ring_path(self) -> str:
        return self.rings or RING_PATHS[self.host.series != "4.1"]

    @property
    def lane(self) -> str:
        """A pattern for the lane that carries messages between the first and the last rank."""
        return {
            Fabric.SHM: "posix/memory",
            Fabric.POSIX: "posix/memory",
            Fabric.POSIX_CMA: "posix/memory",
            Fabric.SYSV: "sysv/memory",
            Fabric.TCP: "tcp/lo",
            Fabric.TWO_HOSTS: "tcp/eth0",
            Fabric.DC: "dc_mlx5/mlx5_0:1",
            Fabric.RC: "rc_mlx5/mlx5_0:1",
            Fabric.SRD: "srd/mlx5_0:1",
        }[self.fabric]

    def program(self, name: str) -> Path:
        return self.host.compile(PROGRAMS / f"{name}.c")

    def job(self, line: str, wrapper: Sequence[str | Path] = (), **options: Unpack[Options]) -> Job:
        """The job for a line such as "rma sizes:created epochs:dynamic"."""
        name, *cases = line.split()
        ranks = 4 if self.fabric is Fabric.TWO_HOSTS else 2
        argv = [*wrapper, self.program(name), *cases]
        job = replace(Job(self.host, argv, self.fabric, ranks, UNDER_TEST), **options)
        return replace(job, mca={"btl_uct_ring_prefetch": self.ring_path, **job.mca})

    def run(
        self, line: str, wrapper: Sequence[str | Path] = (), **options: Unpack[Options]
    ) -> Result:
        return self.job(line, wrapper, **options).run()

    def passes(
        self,
        line: str,
        counting: str = "sends receives",
        wrapper: Sequence[str | Path] = (),
        **options: Unpack[Options],
    ) -> Result:
        """Runs cases that must all pass, and must raise each of the counters in `counting`."""
        result = self.run(line, wrapper, **options)
        assert_passed(result, line)
        assert_counted(result, counting)
        return result

    def passes_with_log(
        self, line: str, counting: str, log: Path, **options: Unpack[Options]
    ) -> Result:
        """Like `passes`, for ranks that print many errors at once, which here bypass the launcher.

        It would cut them in mid-line, and 5.0's may then move a half to stdout.
        """
        options["env"] = {**options.get("env", {}), "STDERR_FILE": str(log)}
        result = self.run(line, **options)
        result = replace(result, stderr=result.stderr + log.read_text())
        assert_passed(result, line)
        assert_counted(result, counting)
        return result


def on(
    fabrics: Sequence[Fabric] = (Fabric.SHM,), hosts: Sequence[Host] = MAIN_HOSTS
) -> pytest.MarkDecorator:
    """Runs a test once for each `site`."""
    sites = [Site(host, fabric) for host in hosts for fabric in fabrics]
    return pytest.mark.parametrize("site", sites, ids=str)


def on_both_ring_paths(fabrics: Sequence[Fabric] = (Fabric.SHM,)) -> pytest.MarkDecorator:
    """Like `on`, and twice where the fabric has rings."""
    sites = [
        Site(host, fabric, rings)
        for host in MAIN_HOSTS
        for fabric in fabrics
        for rings in ([None] if fabric is Fabric.TCP else RING_PATHS)
    ]
    return pytest.mark.parametrize("site", sites, ids=str)


def each_flavour(*cases: str) -> str:
    return " ".join(f"{case}:{flavour}" for case in cases for flavour in FLAVOURS)


def unfinished_cases(result: Result, line: str) -> list[str]:
    printed = result.stdout.splitlines()
    cases = [word for word in line.split()[1:] if not word.startswith(("scale=", "info="))]
    return [case for case in cases if f"ok {case}" not in printed]


def assert_passed(result: Result, line: str) -> None:
    assert result.status == 0, str(result)
    assert not unfinished_cases(result, line), str(result)
    assert not result.leftovers, str(result)


def assert_counted(result: Result, counters: str) -> None:
    if not PLUGIN_UNDER_TEST:
        return
    for name in counters.split():
        assert result.total[name] > 0, f"no rank counted any {name}\n{result}"


def assert_lane(result: Result, pattern: str) -> None:
    """The report says that some group of peers is reached as `pattern` describes."""
    if PLUGIN_UNDER_TEST:
        assert any(re.search(pattern, line) for line in result.lanes), str(result)


def assert_stopped(result: Result, *patterns: str) -> None:
    """The job failed in good order, and said something that matches each of `patterns`."""
    assert not result.timed_out, str(result)
    assert not result.crashed, str(result)
    assert "WRONG" not in result.stderr, str(result)
    assert result.status != 0, str(result)
    assert_said(result, *patterns)


def assert_said(result: Result, *patterns: str) -> None:
    text = " ".join(result.stderr.split())
    for pattern in patterns:
        assert re.search(pattern, text), f"nothing matches {pattern!r}\n{result}"


def assert_said_once(result: Result, pattern: str) -> None:
    """No line that matches `pattern` is repeated, other than in its numbers."""
    lines = [line for line in result.stderr.splitlines() if re.search(pattern, line)]
    assert lines, f"no line matches {pattern!r}\n{result}"
    assert len({re.sub(r"\d+", "", line) for line in lines}) == len(lines), str(result)
