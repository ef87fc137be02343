"""A fault ends the job with one message; a peer that is only slow does not."""

import pytest

from rig import CONDA, DEBIAN12, Fabric
from tests.mpi.harness import (
    NO_REPORT,
    ONE_HOST,
    WITH_5_0,
    Site,
    assert_lane,
    assert_passed_but_for,
    assert_said_once,
    assert_stopped,
    known_fault,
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
    result = site.run("faults no_descriptors", mca=IMPATIENT, timeout=20)
    assert_stopped(result, "rank 1", site.lane, "(?i)open files|descriptor")


@on([Fabric.POSIX])
def test_full_dev_shm_at_start(site: Site) -> None:
    result = site.run("hello messages", mca=NO_REPORT, launcher_env={"SHM_SIZE": "8k"}, timeout=20)
    assert_stopped(result, site.lane, NO_SPACE)


@on(hosts=[DEBIAN12])
def test_full_dev_shm_with_the_default_domains(site: Site) -> None:
    result = site.run("hello messages", launcher_env={"SHM_SIZE": "8k"}, timeout=20)
    assert_stopped(result, "posix/memory", NO_SPACE)


@on(hosts=[CONDA])
def test_full_dev_shm_where_ucx_then_hides_posix(site: Site) -> None:
    assert_lane(site.passes("hello messages", launcher_env={"SHM_SIZE": "8k"}), "messages sysv")


@on([Fabric.POSIX])
def test_dev_shm_fills_up_later(site: Site) -> None:
    site.passes("faults no_shared_memory", launcher_env={"SHM_SIZE": "200m"})


@known_fault("UCT's tcp gives a connection up before btl_uct_peer_timeout")
@on([Fabric.TWO_HOSTS])
def test_outage_shorter_than_the_timeout(site: Site) -> None:
    """It covers an idle connection's keepalive probes, at 7, 10, 13 and 16 s, with a margin."""
    line = "faults outage:4.5"
    env = {"OUTAGE": "ip link set eth0 down && sleep 15 && ip link set eth0 up"}
    result = site.run(line, ranks=2, env=env, mca={"btl_uct_peer_timeout": 30})
    assert_passed_but_for("Cannot reach rank . over tcp/eth0", result, line)


@on(ONE_HOST, WITH_5_0)
@pytest.mark.parametrize("operation", ["receive", "send"])
def test_fault_tolerant_job_survives_a_rank(site: Site, operation: str) -> None:
    """It skips the launcher's fence in MPI_Finalize, which can hang after a death on any BTL."""
    line = f"5.0/recovery shrink:{operation}"
    result = site.run(line, ranks=3, options=["--with-ft", "ulfm"], mca={"async_mpi_finalize": 1})
    assert f"ok shrink:{operation}" in result.stdout, str(result)
    assert sorted(result.counts) == [0, 1], str(result)
    assert "WRONG" not in result.stderr, str(result)
