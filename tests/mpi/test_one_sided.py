"""Put and get through osc/rdma.

On one node osc/rdma reaches allocated windows without a BTL, so there only the created and dynamic
ones raise the counters.
"""

from rig import Fabric
from tests.mpi.harness import (
    LOST_HELP,
    MAIN_FABRICS,
    ONE_HOST,
    Site,
    assert_lane,
    assert_stopped,
    each_flavour,
    on,
    on_both_ring_paths,
)
from tests.mpi.test_messages import small_segments

TRANSFERS = "puts put_bytes gets get_bytes served"


@on([Fabric.SHM, Fabric.POSIX, Fabric.SYSV, Fabric.TCP])
def test_every_size(site: Site) -> None:
    result = site.passes("rma sizes:created", TRANSFERS)
    assert_lane(result, f"messages {site.lane}; put and get software")


@on([Fabric.POSIX_CMA])
def test_large_copies_use_cma(site: Site) -> None:
    result = site.passes("rma sizes:created epochs:dynamic", f"{TRANSFERS} cma_copies")
    assert_lane(result, r"put and get software \(large: cma/memory\)")


@on([Fabric.TWO_HOSTS])
def test_sizes_between_hosts(site: Site) -> None:
    site.passes("rma scale=25 sizes:created scale=10 sizes:allocated sizes:dynamic", TRANSFERS)


@on([Fabric.POSIX, Fabric.TCP])
def test_small_segments(site: Site) -> None:
    site.passes("rma scale=25 sizes epochs strided many", TRANSFERS, **small_segments(site))


@on_both_ring_paths([*MAIN_FABRICS, Fabric.SYSV])
def test_every_epoch_on_every_flavour(site: Site) -> None:
    site.passes(f"rma {each_flavour('epochs', 'strided', 'many')}", TRANSFERS)


@on(MAIN_FABRICS)
def test_flush_means_visible(site: Site) -> None:
    site.passes(f"rma {each_flavour('third_party')}", "puts", ranks=4)


@on([Fabric.SHM, Fabric.POSIX_CMA])
def test_cma_forbidden(site: Site) -> None:
    result = site.passes("rma scale=25 sizes epochs", TRANSFERS, [site.program("no_cma")])
    assert result.total["cma_copies"] == 0, str(result)


@on(MAIN_FABRICS)
def test_attach_and_detach_at_random(site: Site) -> None:
    site.passes("registration attached", "gets")


@on(MAIN_FABRICS)
def test_a_thousand_buffers_are_attached(site: Site) -> None:
    site.passes("registration many_attached:1000", "gets")


@on()
def test_the_users_limit_on_attached_buffers_stands(site: Site) -> None:
    result = site.run("registration many_attached:9", mca={"osc_rdma_max_attach": 8})
    assert_stopped(result, f"MPI_ERR_RMA_ATTACH|{LOST_HELP}")
    site.passes("registration many_attached:8", "gets", mca={"osc_rdma_max_attach": 8})


@on(MAIN_FABRICS)
def test_get_outlives_the_buffer_that_shares_its_page(site: Site) -> None:
    site.passes("registration page_mate_detached", "gets", ranks=2)


@on(MAIN_FABRICS)
def test_nothing_fits_an_empty_window(site: Site) -> None:
    site.passes("rma empty")


@on(ONE_HOST)
def test_memory_is_remapped(site: Site) -> None:
    line = "registration remapped partly_remapped freed"
    site.passes(line, "sends gets")
    site.passes(line, "sends gets", mca={"memory": "^patcher"})
