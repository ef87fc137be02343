"""The registration cache, while memory is unmapped and mapped again."""

import pytest

from rig import CONDA, Btl, Host
from rig.guest import Guest
from tests.verbs.harness import Cluster, both_hosts

CHURN = "registration reused remapped partly_remapped freed trimmed"
REGISTERED = "native_gets registrations"


@pytest.mark.short
@both_hosts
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


def test_pml_ucx_is_not_disturbed(guest: Guest) -> None:
    """The plugin opens the device and its hooks unasked, while UCX's own cache serves the job."""
    # The BTLs open only if ob1 is a candidate.
    mca = {"pml": "ucx,ob1", "pml_ucx_priority": "100", "osc": "ucx", "btl_uct_report": "1"}
    mca |= {"pml_ucx_tls": "any", "pml_ucx_devices": "any"}
    env = {"UCX_TLS": "rc_v,ud_v,self", "UCX_NET_DEVICES": "rxe0:1"}
    cluster = Cluster(guest, CONDA)
    result = cluster.passes(CHURN, "", btl=Btl.INSTALLED, mca=mca, env=env)
    assert "btl/uct: lane rc_verbs/rxe0:1" in result.stderr, str(result)
    assert result.total["sends"] == 0, str(result)
