"""A rail dies in mid-job, at a seeded moment. `mix` checks all traffic against a model.

CUTS is the number of cuts on the NIC, and of those on TCP. `make test-failover` makes 200 of each.
"""

import os
import random
import re

import pytest

from rig import Fabric, Result
from rig.job import Settings
from tests.mpi.harness import (
    ACCUMULATES_BY_ATOMICS,
    MAIN_HOSTS,
    NO_REPORT,
    Site,
    assert_counted,
    assert_said,
    assert_stopped,
    on,
)

CUTS = int(os.environ.get("CUTS", 8))
STACKS: list[Settings] = [
    {"osc": "sm,uct"},
    {"pml": "uct", "osc": "sm,uct", "coll_uct_priority": 100},
]
IMPATIENT_NIC = {"NIC_RETRY": 100, "NIC_DELAY": 10}
YIELDING = {"mpi_yield_when_idle": 1}


def each_cut(*fabrics: Fabric) -> pytest.MarkDecorator:
    """Each host in turn has two seeds, one for each stack."""
    sites = [
        Site(MAIN_HOSTS[n // 2 % len(MAIN_HOSTS)], fabrics[n % len(fabrics)]) for n in range(CUTS)
    ]
    return pytest.mark.parametrize(("site", "seed"), [(s, n) for n, s in enumerate(sites)], ids=str)


def assert_failed_over(result: Result, lane: str) -> None:
    assert_counted(result, "failovers")
    assert_said(result, f"Warning: The lane {lane} to rank . has failed")
    hosts = re.findall(r"Reported by rank \d+ on (\w+)", result.stderr)
    assert len(set(hosts)) == len(hosts) == result.stderr.count("Warning"), str(result)


def cut_nic(site: Site, seed: int, mca: Settings, devices: int, cut: int, after: int) -> Result:
    env = {"NIC_SEED": seed, "NIC_DEVICES": devices, "NIC_CUT": cut, "NIC_CUT_AFTER": after}
    line = f"mix scale=30 mix:{seed},0.2"
    # On srd a cut that meets a zero-copy get is an error, which has a test of its own.
    env["NIC_COPIED_GETS"] = int(site.fabric is Fabric.SRD)
    result = site.passes(line, "puts gets", mca={**YIELDING, **mca}, env={**IMPATIENT_NIC, **env})
    assert_failed_over(result, r"\w+/mlx5_.:1")
    return result


@each_cut(Fabric.DC, Fabric.RC, Fabric.SRD)
def test_a_nic_is_cut(site: Site, seed: int) -> None:
    """Its traffic moves to the other NIC, or to TCP if there is none, or if that is cut too."""
    choose = random.Random(seed)
    devices, cut = choose.choice([(1, 0b1), (2, 0b01), (2, 0b01), (2, 0b11)])
    # Early moments are likelier, for the connections that are then being made.
    after = round(choose.uniform(2, 25) ** 2)
    cut_nic(site, seed, STACKS[seed % 2], devices, cut, after)


@each_cut(Fabric.TWO_HOSTS)
def test_a_tcp_interface_is_cut(site: Site, seed: int) -> None:
    """The launcher keeps eth0. eth1 has the main sockets, and eth2 the stripes."""
    choose = random.Random(seed)
    interface, host = choose.choice(["eth1", "eth1", "eth2"]), choose.choice([1, 2])
    cut = choose.choice(
        [
            f"ip link set {interface} down",
            # Nothing tells either end, and one direction still works.
            f"ip neigh replace 10.0.{interface[3]}.{3 - host} lladdr 2:0:0:0:0:9 dev {interface}",
        ]
    )
    sent = f"/sys/class/net/{interface}/statistics/tx_bytes"
    moment = choose.randrange(50_000, 400_000)
    wait = f"until read n <{sent}; [ $n -gt {moment} ]; do sleep 0.002; done"
    set_up = f"[ $HOST_NUMBER != {host} ] || ({wait}; {cut}) >/dev/null 2>&1 &"
    mca: Settings = {
        **YIELDING,
        **STACKS[seed % 2],
        "btl_uct_memory_domains": "eth1,eth2",
        "btl_uct_peer_timeout": 4,
    }
    launcher_env = {"LINKS": "3", "SET_UP": set_up}
    for name in ("OMPI_MCA_oob_tcp_if_include", "PRTE_MCA_prte_if_include"):
        launcher_env[name] = "eth0"
    line = f"mix scale=40 mix:{seed},0.3"
    result = site.passes(line, "striped", ranks=2, mca=mca, launcher_env=launcher_env)
    assert_failed_over(result, f"tcp/{interface}")


@on([Fabric.DC])
def test_osc_rdma_outlives_a_nic_that_does_no_atomics(site: Site) -> None:
    assert_counted(cut_nic(site, 1, {}, devices=2, cut=0b10, after=3), "native_atomics redone")


@on([Fabric.RC])
def test_threads_outlive_a_nic(site: Site) -> None:
    """Replies to a further context need addresses that no rank has published."""
    env = {**IMPATIENT_NIC, "NIC_DEVICES": 2, "NIC_CUT": 1, "NIC_CUT_AFTER": 300}
    mca: Settings = {
        **YIELDING,
        **STACKS[0],
        "btl_uct_num_contexts_per_module": 4,
        "btl_uct_memory_domains": "mlx5_0,mlx5_1",
    }
    result = site.passes("threads scale=30 messages:4 transfers:4", mca=mca, env=env)
    assert_failed_over(result, r"\w+/mlx5_0:1")


@on([Fabric.DC, Fabric.SRD])
def test_a_put_that_lingers_cannot_land(site: Site) -> None:
    env = {**IMPATIENT_NIC, "NIC_DEVICES": 2, "NIC_LINGER": 200}
    env |= {"NIC_CUT": 1, "NIC_CUT_AFTER": 2000}
    result = site.passes("faults overwritten", "redone", mca=STACKS[0], env=env)
    assert (result.nic["late_writes"], result.nic["refused_late_writes"] > 0) == (0, True)


@on([Fabric.SRD])
def test_a_get_that_srd_may_still_finish_is_an_error(site: Site) -> None:
    env: Settings = {**IMPATIENT_NIC, "CUT_LINK": "touch /run/nic/mlx5_0.down"}
    result = site.run("faults cut_long_get", mca=NO_REPORT, env=env, ranks=2, timeout=20)
    assert_stopped(result, "srd does not say when it has stopped writing to the buffer")


@on([Fabric.DC])
def test_an_atomic_on_a_lost_nic_is_an_error(site: Site) -> None:
    env = {**IMPATIENT_NIC, "NIC_DEVICES": 2, "NIC_CUT": 1, "NIC_CUT_AFTER": 500}
    mca = {**NO_REPORT, **ACCUMULATES_BY_ATOMICS}
    result = site.run("atomics counters:created", mca=mca, env=env, timeout=20)
    assert_stopped(result, "mlx5_0:1(, which has| to rank .) failed", "(?i)atomic")


@on([Fabric.DC])
def test_an_openshmem_put_in_doubt_is_an_error(site: Site) -> None:
    env = {**IMPATIENT_NIC, "NIC_DEVICES": 2, "NIC_CUT": 0b10, "NIC_CUT_AFTER": 1}
    result = site.run("shmem long_fence:static", mca={**NO_REPORT, "spml": "uct"}, env=env)
    assert_stopped(result, "mlx5_1:1 to rank . failed during a put", "Nobody can tell")


@on([Fabric.DC])
def test_failover_can_be_switched_off(site: Site) -> None:
    env = {**IMPATIENT_NIC, "NIC_DEVICES": 2, "NIC_CUT": 1, "NIC_CUT_AFTER": 500}
    mca = {**NO_REPORT, "btl_uct_failover": 0}
    result = site.run("messages ordering", mca=mca, env=env, timeout=20)
    assert_stopped(result, f"Cannot reach rank . over {site.lane}")
