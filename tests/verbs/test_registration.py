"""The registration cache, while memory is unmapped and mapped again."""

from rig import DEBIAN12, Host
from rig.guest import Guest
from tests.verbs.harness import Cluster, both_hosts, both_hosts_and_in_ci

CHURN = "registration reused remapped partly_remapped freed trimmed"
REGISTERED = "native_gets registrations"


@both_hosts_and_in_ci(DEBIAN12)
def test_no_registration_goes_stale(guest: Guest, host: Host) -> None:
    line = f"{CHURN} scale=20 attached"
    mca = {"osc_rdma_max_attach": 512}
    Cluster(guest, host).passes(line, f"{REGISTERED} registration_hits", mca=mca)


@both_hosts
def test_without_the_patcher(guest: Guest, host: Host) -> None:
    Cluster(guest, host).passes(CHURN, REGISTERED, mca={"memory": "^patcher"})


@both_hosts
def test_with_the_hooks_of_ucx(guest: Guest, host: Host) -> None:
    Cluster(guest, host).passes(CHURN, REGISTERED, mca={"btl_uct_disable_ucx_memory_hooks": 0})
