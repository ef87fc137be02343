"""pml/uct, osc/uct, OpenSHMEM and the collectives over rc_verbs."""

import pytest

from rig import CONDA, DEBIAN12, Host
from rig.guest import Guest
from tests.mpi.harness import each_flavour
from tests.mpi.test_collectives import EVERYTHING, ON
from tests.mpi.test_openshmem import SPML, beyond_ucx, compared, everywhere, output_on_ucx
from tests.mpi.test_osc import OSC
from tests.mpi.test_pml import CALLS, MESSAGES, PML
from tests.verbs.harness import NATIVE, Cluster, both_hosts, both_hosts_and_in_ci, netem

ALL_NATIVE = f"{NATIVE} native_atomics"


@both_hosts_and_in_ci(CONDA)
def test_a_sample_of_both(guest: Guest, host: Host) -> None:
    cluster = Cluster(guest, host)
    cluster.passes(
        "shmem scale=5 put:heap get:static atomics:heap fence:static", ALL_NATIVE, mca=SPML
    )
    cluster.passes(
        "collectives scale=5 broadcast same_bits:i alltoall", "collective_frames", mca=ON
    )


@both_hosts
def test_openshmem_equals_that_on_ucx(guest: Guest, host: Host) -> None:
    """spml/ucx runs outside the guest. On Soft-RoCE, UCX 1.22 breaks its connection over atomics
    that fetch nothing."""
    ours = Cluster(guest, host).passes(f"shmem scale=5 {compared(host)}", ALL_NATIVE, mca=SPML)
    assert ours.stdout == output_on_ucx(host, len(ours.counts), scale=5)


@both_hosts
def test_openshmem_ordering_and_contexts(guest: Guest, host: Host) -> None:
    Cluster(guest, host).passes(f"shmem scale=5 {beyond_ucx(host)}", ALL_NATIVE, mca=SPML)


@both_hosts
def test_openshmem_atomics_from_a_mapped_heap_and_a_nic(guest: Guest, host: Host) -> None:
    line = f"shmem scale=10 {everywhere('counters', 'locks', 'fence')}"
    cluster = Cluster(guest, host, devices="rxe0,posix")
    cluster.passes(line, "native_atomics mapped_operations", ranks=4, mca=SPML)


@both_hosts
@pytest.mark.parametrize("transports", ["any", "ud"])
def test_collectives(guest: Guest, host: Host, transports: str) -> None:
    line = f"collectives scale=10 {EVERYTHING} computing"
    mca = {**ON, "btl_uct_transports": transports, "coll_uct_radix": 2}
    Cluster(guest, host).passes(line, "collective_frames helper_collective_tasks", ranks=4, mca=mca)


@both_hosts_and_in_ci(DEBIAN12)
def test_a_sample_of_windows(guest: Guest, host: Host) -> None:
    line = "model scale=6 rounds:1 info=acc_single_intrinsic scale=1 words:2"
    Cluster(guest, host).passes(line, "window_operations served native_atomics", mca=OSC)


@both_hosts
def test_windows(guest: Guest, host: Host) -> None:
    cluster = Cluster(guest, host)
    cluster.passes(f"rma scale=5 sizes {each_flavour('epochs', 'strided')}", NATIVE, mca=OSC)
    cluster.passes("model scale=30 rounds:3", "window_operations served", mca=OSC)
    line = f"atomics info=acc_single_intrinsic scale=3 {each_flavour('counters', 'swap_counters')}"
    cluster.passes(line, "window_operations native_atomics", ranks=4, mca=OSC)


@both_hosts_and_in_ci(CONDA)
def test_a_sample_of_messages(guest: Guest, host: Host) -> None:
    line = "messages scale=2 sizes ordering bursts"
    Cluster(guest, host).passes(line, "matches rendezvous native_gets", mca=PML)


@both_hosts
def test_messages(guest: Guest, host: Host) -> None:
    cluster = Cluster(guest, host)
    cluster.passes(f"messages scale=5 {MESSAGES}", "matches native_gets", mca=PML)
    cluster.passes(f"calls scale=50 {CALLS} intercommunicator", "matches unexpected", mca=PML)
    with netem(guest, "loss 1%"):
        cluster.passes("mix scale=10 mix:1,0", "matches window_operations", mca={**PML, **OSC})
