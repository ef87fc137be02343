"""How jobs start and end: alone, crowded, spawned, and with nothing left behind."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from rig import DEBIAN12, Btl, Fabric, Result
from rig.job import Settings
from tests.mpi.harness import (
    ACCUMULATES_BY_ATOMICS,
    MAIN_FABRICS,
    NO_REPORT,
    ONE_HOST,
    WITH_5_0,
    Site,
    assert_counted,
    assert_passed,
    on,
)


@on([*MAIN_FABRICS, Fabric.SYSV])
def test_exit_is_silent_and_leaves_nothing(site: Site) -> None:
    line = "hello remains messages window"
    result = site.passes(line, counting="", mca=NO_REPORT)
    assert result.stderr == "", str(result)
    control = site.passes(line, counting="", btl=Btl.CONTROL)
    remains = re.compile("after finalize: .*")
    assert remains.findall(result.stdout) == remains.findall(control.stdout), str(result)


@on(MAIN_FABRICS)
def test_teardown_with_a_slow_rank(site: Site) -> None:
    for seed in range(3):
        line = f"atomics teardown:{seed}"
        result = site.passes(line, "atomics", ranks=4, mca=ACCUMULATES_BY_ATOMICS)
        assert result.stderr.splitlines() == result.report, str(result)


@on(ONE_HOST)
def test_lone_rank(site: Site) -> None:
    site.passes("hello messages window window:allocated", counting="", ranks=1)


@on()
def test_lone_rank_needs_no_self(site: Site) -> None:
    site.passes("hello messages window", ranks=1, mca={"btl": "uct"})


@on()
def test_lone_rank_needs_no_domain(site: Site) -> None:
    site.passes("hello messages", counting="", ranks=1, mca={"btl_uct_memory_domains": "none"})


@on()
def test_64_ranks(site: Site) -> None:
    result = site.passes("messages everyone:5000", ranks=64, timeout=180)
    assert all(counts["receives"] >= 63 for counts in result.counts.values()), str(result)
    assert len(result.counts) == 64, str(result)
    assert len(result.report) <= 64 + 20, str(result)


def spawning(site: Site, line: str, mca: Settings | None = None) -> Result:
    # 5.0 gives spawned ranks the launcher's environment, and not what -x adds to it.
    stub = {"LD_PRELOAD": str(site.host.plugin("libbtl_uct_preload.so"))}
    inherited = stub if site.host.has_built_in_uct else {}
    mca = {"mpi_yield_when_idle": 1, **(mca or {})}
    return site.run(line, options=["--oversubscribe"], mca=mca, launcher_env=inherited)


@on(ONE_HOST)
def test_spawn(site: Site) -> None:
    result = spawning(site, "spawn parent")
    assert_passed(result, "spawn parent")
    assert_counted(result, "sends receives")
    assert "ok child" in result.stdout, str(result)


@on(ONE_HOST)
def test_ended_children_leave_nothing_in_their_parent(site: Site) -> None:
    line = "spawn generations"
    result = spawning(site, line)
    assert_passed(result, line)
    assert_counted(result, "sends receives")
    # More than the two between the parents, so the children had rings too.
    assert result.total["rings"] > 2 or site.fabric is Fabric.TCP, str(result)


@on(MAIN_FABRICS, WITH_5_0)
@pytest.mark.parametrize("sessions", [1, 3])
def test_sessions_in_turn(site: Site, sessions: int) -> None:
    site.passes(f"5.0/sessions in_turn:{sessions}", ranks=2)


@on(MAIN_FABRICS, WITH_5_0)
def test_a_later_session_turns_threads_on(site: Site) -> None:
    site.passes("5.0/sessions late_threads", ranks=2, mca={"mpi_yield_when_idle": 1})


def _first_owner(error: ElementTree.Element) -> str:
    """The innermost library of an error's stack, C runtime and Valgrind aside."""
    libraries = (Path(frame.findtext("obj", "")).name for frame in error.iterfind("stack[1]/frame"))
    return next((name for name in libraries if not re.match(r"vgpreload|libc\.|ld-", name)), "")


@on(hosts=[DEBIAN12])
def test_valgrind_finds_nothing_in_the_plugin(site: Site, tmp_path: Path) -> None:
    valgrind = [
        *("valgrind", "--leak-check=full", "--show-leak-kinds=definite", "--keep-debuginfo=yes"),
        *("--fair-sched=yes", "--xml=yes", f"--xml-file={tmp_path}/%p.xml"),
    ]
    # Valgrind does not see what another process writes by cma.
    mca = {"btl_uct_memory_domains": "posix"}
    site.passes("hello messages window", "sends puts gets atomics", valgrind, mca=mca, timeout=120)

    logs = list(tmp_path.glob("*.xml"))
    assert len(logs) == 2
    errors = [error for log in logs for error in ElementTree.parse(log).iterfind("error")]
    ours = [error for error in errors if "btl_uct" in _first_owner(error)]
    assert not ours, "\n".join(ElementTree.tostring(error, "unicode") for error in ours[:3])


@on(ONE_HOST)
@pytest.mark.parametrize("has_helper", [0, 1])
def test_a_child_sends_and_disconnects_at_once(site: Site, has_helper: int) -> None:
    line = "spawn late_parent:disconnects"
    result = spawning(site, line, {"btl_uct_async_progress": has_helper})
    assert_passed(result, line)
    assert_counted(result, "sends receives")
