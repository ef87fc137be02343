"""A fault ends the job with one message; a peer that is only slow does not."""

import pytest

from rig import Fabric
from tests.mpi.harness import (
    NO_REPORT,
    ONE_HOST,
    Site,
    assert_passed_or_explained,
    assert_said_once,
    assert_stopped,
    on,
)

IMPATIENT = {**NO_REPORT, "btl_uct_peer_timeout": 2}

# The shell outlives a killed rank, so the launcher leaves it to the BTL to notice.
HIDE_DEATH = ["sh", "-c", '"$0" "$@"; status=$?; [ $status = 137 ] && sleep 600; exit $status']

# Only UCX's ports are cut, so that the launcher can still end the job.
PORTS = "20000-20999"
CUT_LINK = (
    "nft 'add table ip cut; add chain ip cut in { type filter hook input priority 0; };"
    f" add rule ip cut in tcp sport {PORTS} drop; add rule ip cut in tcp dport {PORTS} drop'"
)

NO_SPACE = "(?i)no space|out of memory|/dev/shm"


@on([*ONE_HOST, Fabric.SYSV, Fabric.TWO_HOSTS])
@pytest.mark.parametrize("operation", ["send", "get"])
def test_killed_peer(site: Site, operation: str) -> None:
    result = site.run(f"faults killed:{operation}", HIDE_DEATH, ranks=2, mca=IMPATIENT, timeout=20)
    lane = f"{site.lane}|cma/memory"
    assert_stopped(result, "rank 1", lane)
    assert_said_once(result, lane)


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize("operation", ["send", "get"])
def test_cut_link(site: Site, operation: str) -> None:
    env = {"UCX_TCP_PORT_RANGE": PORTS, "CUT_LINK": CUT_LINK}
    result = site.run(f"faults cut:{operation}", ranks=2, mca=IMPATIENT, env=env, timeout=20)
    assert_stopped(result, "rank [01]", site.lane)


@on([Fabric.SHM, Fabric.TWO_HOSTS])
def test_stopped_peer_is_not_declared_dead(site: Site) -> None:
    mca = {"btl_uct_peer_timeout": 1}
    site.passes("faults stopped_at_first:2 stopped:3", "sends gets queued", ranks=2, mca=mca)


@on([Fabric.POSIX, Fabric.TCP])
def test_full_descriptor_table(site: Site) -> None:
    line = "faults no_descriptors"
    result = site.run(line, mca=IMPATIENT, timeout=20)
    assert_passed_or_explained(result, line, "rank 1", site.lane, "(?i)open files|descriptor")


@on([Fabric.POSIX])
def test_full_dev_shm_at_start(site: Site) -> None:
    result = site.run("hello messages", mca=NO_REPORT, launcher_env={"SHM_SIZE": "8k"}, timeout=20)
    assert_stopped(result, site.lane, NO_SPACE)


@on()
def test_full_dev_shm_with_the_default_domains(site: Site) -> None:
    """UCX 1.22 hides posix then, and the other lanes serve. UCX 1.13 fails to open it."""
    result = site.run("hello messages", launcher_env={"SHM_SIZE": "8k"}, timeout=20)
    assert_passed_or_explained(result, "hello messages", "posix/memory", NO_SPACE)


@on([Fabric.POSIX])
def test_dev_shm_fills_up_later(site: Site) -> None:
    line = "faults no_shared_memory"
    result = site.run(line, mca=IMPATIENT, launcher_env={"SHM_SIZE": "200m"}, timeout=20)
    assert_passed_or_explained(result, line, site.lane, NO_SPACE)
