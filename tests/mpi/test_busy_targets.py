"""The helper thread, which serves one-sided operations while a rank is outside MPI."""

from rig import Fabric
from tests.mpi.harness import MAIN_FABRICS, ONE_HOST, Site, each_flavour, on, on_both_ring_paths

HELPER = {"btl_uct_async_progress": 1}


@on_both_ring_paths([*MAIN_FABRICS, Fabric.POSIX])
def test_operations_finish_before_the_target_returns(site: Site) -> None:
    site.passes(f"busy {each_flavour('in_epoch')}", "helper_served", mca=HELPER)


@on(MAIN_FABRICS)
def test_lock_and_unlock_finish_while_target_and_node_leader_compute(site: Site) -> None:
    site.passes(f"busy {each_flavour('locking')}", "helper_served", mca=HELPER)


@on(ONE_HOST)
def test_idle_helper_uses_no_cpu(site: Site) -> None:
    site.passes("busy idle", "helper_served", mca=HELPER)


@on(ONE_HOST)
def test_helper_can_be_turned_off(site: Site) -> None:
    result = site.passes("hello window", "served", mca={"btl_uct_async_progress": 0})
    assert result.total["helper_served"] == 0, str(result)
