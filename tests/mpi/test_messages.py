"""Messages through pml/ob1."""

import pytest

from rig import Fabric
from tests.mpi.harness import (
    MAIN_FABRICS,
    ONE_HOST,
    Options,
    Site,
    assert_lane,
    assert_said,
    on,
    on_both_ring_paths,
)

SMALL_SEGMENTS = {
    "UCX_POSIX_SEG_SIZE": 1024,
    "UCX_SYSV_SEG_SIZE": 1024,
    "UCX_TCP_TX_SEG_SIZE": 1024,
    "UCX_TCP_RX_SEG_SIZE": 2048,
}


@on_both_ring_paths([Fabric.SHM, Fabric.SYSV])
@pytest.mark.parametrize("rings", [0, 16])
def test_rings_are_used_unless_turned_off(site: Site, rings: int) -> None:
    result = site.passes("messages scale=10 ordering bursts", mca={"btl_uct_node_rings": rings})
    assert (result.total["rings"] > 0) == (rings > 0), str(result)
    if rings:
        assert_said(result, f"lane rings: prefetch by {site.ring_path}")


@on_both_ring_paths([Fabric.SHM, Fabric.POSIX, Fabric.SYSV, Fabric.POSIX_CMA, Fabric.TCP])
def test_every_size(site: Site) -> None:
    result = site.passes("messages sizes strided synchronous")
    assert_lane(result, f"messages {site.lane}")


@on([Fabric.TWO_HOSTS])
def test_sizes_between_hosts(site: Site) -> None:
    result = site.passes("messages everyone scale=25 sizes strided synchronous")
    assert_lane(result, r"rank 0 to 1: messages posix/memory")
    assert_lane(result, r"rank 0 to 2-3: messages tcp/eth0")


def small_segments(site: Site) -> Options:
    """Our own TCP lane has no segments, so UCT's takes its place."""
    transports = "ucx_tcp" if site.fabric is Fabric.TCP else None
    return {"env": SMALL_SEGMENTS, "mca": {"btl_uct_transports": transports}}


@on([Fabric.POSIX, Fabric.SYSV, Fabric.TCP])
def test_small_segments(site: Site) -> None:
    sizes = " ".join(f"everyone:{size}" for size in range(900, 1100))
    site.passes(f"messages scale=25 sizes strided ordering {sizes}", **small_segments(site))


@on_both_ring_paths(MAIN_FABRICS)
def test_order_holds_under_back_pressure(site: Site) -> None:
    site.passes("messages ordering back_pressure bursts", counting="sends receives queued")


@on_both_ring_paths(MAIN_FABRICS)
def test_completed_call_needs_no_further_call(site: Site) -> None:
    site.passes("messages unattended")


@on(ONE_HOST)
@pytest.mark.parametrize("size", [8, 2000])
def test_flood_stays_within_the_memory_bound(site: Site, size: int) -> None:
    site.passes(f"messages flood:{size}", counting="sends queued")


@on([Fabric.SHM, Fabric.TWO_HOSTS])
def test_cma_forbidden(site: Site) -> None:
    result = site.passes("messages scale=10 sizes everyone", wrapper=[site.program("no_cma")])
    assert result.total["cma_copies"] == 0, str(result)
