"""Messages and one-sided operations over rc_verbs, on a clean network and on a bad one."""

import pytest

from rig import CONDA, DEBIAN12, Fabric, Host
from rig.guest import Guest
from tests.mpi.harness import assert_lane, each_flavour
from tests.verbs.harness import (
    NATIVE,
    Cluster,
    both_hosts,
    both_hosts_and_in_ci,
    dropping_ud,
    netem,
)

CONNECTED = "sends connections connection_requests"
ATOMICS = "native_atomics"


def sample_of_everything(cluster: Cluster, **mca: str) -> None:
    cluster.passes("messages scale=2 sizes ordering bursts", CONNECTED, mca=mca)
    cluster.passes("mix scale=10 mix:1,0", f"{CONNECTED} {NATIVE} {ATOMICS}", mca=mca)


@both_hosts_and_in_ci(CONDA)
def test_messages(guest: Guest, host: Host) -> None:
    line = "messages scale=5 sizes strided synchronous ordering back_pressure bursts"
    result = Cluster(guest, host).passes(line, CONNECTED)
    assert_lane(result, "messages rc_verbs/rxe0:1")


@both_hosts_and_in_ci(DEBIAN12)
def test_put_and_get(guest: Guest, host: Host) -> None:
    line = f"rma scale=5 sizes strided many {each_flavour('epochs')}"
    result = Cluster(guest, host).passes(line, f"{NATIVE} registrations")
    assert_lane(result, r"put and get native \(rc_verbs/rxe0:1\)")


@both_hosts_and_in_ci(CONDA)
def test_atomics(guest: Guest, host: Host) -> None:
    line = "atomics scale=5 operations swaps locks polling counters"
    result = Cluster(guest, host).passes(line, ATOMICS)
    assert_lane(result, "atomics native")


@both_hosts
def test_get_accumulate_on_arrays(guest: Guest, host: Host) -> None:
    Cluster(guest, host).passes("atomics scale=5 arrays", NATIVE)


@both_hosts
def test_flush_means_visible(guest: Guest, host: Host) -> None:
    Cluster(guest, host).passes("rma scale=20 third_party", "native_puts", ranks=3)


@both_hosts
def test_large_transfers_use_both_devices(guest: Guest, host: Host) -> None:
    sample_of_everything(Cluster(guest, host, "rxe0,rxe1"))


@both_hosts
def test_one_percent_loss(guest: Guest, host: Host) -> None:
    with netem(guest, "loss 1%"):
        sample_of_everything(Cluster(guest, host))


@both_hosts
def test_connection_requests_are_lost(guest: Guest, host: Host) -> None:
    with dropping_ud(guest, 30):
        sample_of_everything(Cluster(guest, host))


@both_hosts
def test_connections_over_tcp(guest: Guest, host: Host) -> None:
    """On one node, because the guest's two share their IP addresses, which real ones do not."""
    with dropping_ud(guest, 100):
        sample_of_everything(
            Cluster(guest, host, fabric=Fabric.SHM),
            btl_uct_transports="rc_verbs,tcp",
            btl_uct_connection_domains="tcp",
        )


@both_hosts
def test_ud_alone_carries_everything_in_software(guest: Guest, host: Host) -> None:
    mca = {"btl_uct_transports": "ud_verbs"}
    result = Cluster(guest, host).passes("hello messages window", "sends served", mca=mca)
    assert_lane(result, "messages ud_verbs/rxe0:1; put and get software")


@both_hosts
def test_naming_only_the_device_keeps_a_node_on_it(guest: Guest, host: Host) -> None:
    cluster = Cluster(guest, host, " RXE0:1,", Fabric.SHM)
    result = cluster.passes("hello messages window", f"{CONNECTED} {NATIVE}")
    assert_lane(result, "messages rc_verbs/rxe0:1")


@both_hosts
def test_default_is_shared_memory_on_a_node_and_verbs_between(guest: Guest, host: Host) -> None:
    cluster = Cluster(guest, host, "rxe0,rxe1")
    mca = {"btl_uct_memory_domains": None}
    result = cluster.passes("mix scale=6 mix:2,0", f"{NATIVE} {ATOMICS}", ranks=4, mca=mca)
    assert_lane(result, "rank 0 to 1: messages (posix|sysv)/memory")
    assert_lane(result, "rank 0 to 2-3: messages rc_verbs/rxe")


@both_hosts
def test_contended_counters(guest: Guest, host: Host) -> None:
    line = f"atomics scale=5 {each_flavour('counters', 'swap_counters', 'swap_race')}"
    Cluster(guest, host).passes(line, ATOMICS)


@both_hosts
@pytest.mark.parametrize("fabric", [Fabric.SHM, Fabric.TWO_HOSTS], ids=["one-node", "two-nodes"])
def test_contended_counters_with_delay(guest: Guest, host: Host, fabric: Fabric) -> None:
    with netem(guest, "delay 1ms"):
        line = f"atomics scale=1 {each_flavour('counters', 'swap_counters')}"
        Cluster(guest, host, fabric=fabric).passes(line, ATOMICS)


@both_hosts
def test_contended_counters_on_one_node(guest: Guest, host: Host) -> None:
    """Here the lock is released by the CPU, so it overtakes a put that completed too early."""
    line = f"atomics scale=5 {each_flavour('counters', 'swaps')}"
    Cluster(guest, host, fabric=Fabric.SHM).passes(line, ATOMICS)


@both_hosts
def test_owner_neighbour_and_remote_ranks_contend(guest: Guest, host: Host) -> None:
    mca = {"btl_uct_memory_domains": "rxe0,posix,cma"}
    line = "atomics scale=2 counters:created counters:allocated locks"
    Cluster(guest, host).passes(line, ATOMICS, ranks=4, mca=mca)


@both_hosts
@pytest.mark.parametrize("contexts", [1, 4])
def test_first_contact_with_threads(guest: Guest, host: Host, contexts: int) -> None:
    line = "threads scale=10 first_contact:4 messages:2 foreign_flush:3 counter:2"
    mca = {"btl_uct_num_contexts_per_module": contexts}
    Cluster(guest, host).passes(line, f"{CONNECTED} {NATIVE}", ranks=4, mca=mca)
