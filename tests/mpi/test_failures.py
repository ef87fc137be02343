"""A fault ends the job with one message; a peer that is only slow does not."""

import pytest

from rig import CONDA, DEBIAN12, Fabric
from rig.job import Settings
from tests.mpi.harness import (
    NO_REPORT,
    ONE_HOST,
    WITH_5_0,
    Site,
    assert_lane,
    assert_said,
    assert_said_once,
    assert_stopped,
    on,
)

IMPATIENT = {**NO_REPORT, "btl_uct_peer_timeout": 2}

# The shell outlives a killed rank, so the launcher leaves it to the BTL to notice.
HIDE_DEATH = ["sh", "-c", '"$0" "$@"; status=$?; [ $status = 137 ] && sleep 600; exit $status']

# Only the plugin's ports are cut, so that the launcher can still end the job.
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
    env, mca = {"CUT_LINK": CUT_LINK}, {**IMPATIENT, "btl_uct_tcp_ports": PORTS}
    result = site.run(f"faults cut:{operation}", ranks=2, mca=mca, env=env, timeout=20)
    assert_stopped(result, f"rank [01] over {site.lane}", "btl_uct_peer_timeout")


@on([Fabric.SHM, Fabric.TWO_HOSTS])
def test_stopped_peer_is_not_declared_dead(site: Site) -> None:
    mca = {"btl_uct_peer_timeout": 1}
    site.passes("faults stopped_at_first:2 stopped:3", "sends gets queued", ranks=2, mca=mca)


@on([Fabric.TCP])
def test_peer_that_is_stopped_with_a_full_window_for_three_timeouts(site: Site) -> None:
    site.passes("faults stopped:9", "sends gets queued", mca={"btl_uct_peer_timeout": 3})


@on([Fabric.POSIX, Fabric.TCP])
def test_full_descriptor_table(site: Site) -> None:
    result = site.run("faults no_descriptors", mca=IMPATIENT, timeout=20)
    assert_stopped(result, "rank 1", site.lane, "(?i)open files|descriptor")


@on([Fabric.TCP])
def test_full_descriptor_table_of_the_listener(site: Site) -> None:
    result = site.run("faults no_descriptors:listener", mca=IMPATIENT, timeout=20)
    assert_stopped(result, f"rank 0 over {site.lane}", "open files", "ulimit -n")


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
    assert_lane(site.passes("hello messages", launcher_env={"SHM_SIZE": "8k"}), "messages tcp/lo")


@on([Fabric.POSIX])
def test_dev_shm_fills_up_later(site: Site) -> None:
    site.passes("faults no_shared_memory", launcher_env={"SHM_SIZE": "200m"})


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize("traffic", ["outage", "idle_outage"])
def test_outage_of_nine_tenths_of_the_timeout(site: Site, traffic: str) -> None:
    env = {"OUTAGE": "ip link set eth0 down && sleep 7.2 && ip link set eth0 up"}
    site.passes(f"faults {traffic}:0.5", ranks=2, env=env, mca={"btl_uct_peer_timeout": 8})


@on([Fabric.TWO_HOSTS], WITH_5_0)
def test_cut_link_fails_only_the_peer_of_a_fault_tolerant_job(site: Site) -> None:
    mca: Settings = {"btl_uct_peer_timeout": 2, "btl_uct_tcp_ports": PORTS, "async_mpi_finalize": 1}
    env, options = {"CUT_LINK": CUT_LINK}, ["--with-ft", "ulfm"]
    result = site.run("5.0/recovery cut", ranks=2, options=options, mca=mca, env=env, timeout=30)
    assert "rank 0 goes on" in result.stdout, str(result)
    assert_said(result, "Warning: Cannot reach rank . over tcp/eth0")


@on(ONE_HOST, WITH_5_0)
@pytest.mark.parametrize("operation", ["receive", "send"])
def test_fault_tolerant_job_survives_a_rank(site: Site, operation: str) -> None:
    """It skips the launcher's fence in MPI_Finalize, which can hang after a death on any BTL."""
    line = f"5.0/recovery shrink:{operation}"
    result = site.run(line, ranks=3, options=["--with-ft", "ulfm"], mca={"async_mpi_finalize": 1})
    assert f"ok shrink:{operation}" in result.stdout, str(result)
    assert sorted(result.counts) == [0, 1], str(result)
    assert "WRONG" not in result.stderr, str(result)
