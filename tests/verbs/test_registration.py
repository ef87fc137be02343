"""The registration cache, while memory is unmapped and mapped again."""

from rig import DEBIAN12, Host
from rig.guest import Guest
from tests.verbs.harness import Cluster, both_hosts, both_hosts_and_in_ci

CHURN = "registration reused remapped partly_remapped freed trimmed"
REGISTERED = "native_gets registrations"


@both_hosts_and_in_ci(DEBIAN12)
def test_no_registration_goes_stale(guest: Guest, host: Host) -> None:
    line = f"{CHURN} scale=20 attached"
    Cluster(guest, host).passes(line, f"{REGISTERED} registration_hits")


@both_hosts
def test_without_the_patcher(guest: Guest, host: Host) -> None:
    Cluster(guest, host).passes(CHURN, REGISTERED, mca={"memory": "^patcher"})


@both_hosts
def test_with_the_hooks_of_ucx(guest: Guest, host: Host) -> None:
    Cluster(guest, host).passes(CHURN, REGISTERED, mca={"btl_uct_disable_ucx_memory_hooks": 0})


@both_hosts
def test_read_only_pages_are_copied_and_the_cache_stays(guest: Guest, host: Host) -> None:
    cluster = Cluster(guest, host)
    plain, mixed = (cluster.passes(f"registration sources:{x}", REGISTERED) for x in ("", "mixed"))
    assert mixed.total["registrations"] <= plain.total["registrations"] + 2, str(mixed)
    assert "Warning" not in mixed.stderr, str(mixed)
