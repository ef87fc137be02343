"""Put and get through osc/rdma.

On one node osc/rdma reaches allocated windows without a BTL, so there only the created and dynamic
ones raise the counters.
"""

from rig import Fabric
from tests.mpi.harness import MAIN_FABRICS, ONE_HOST, Site, assert_lane, each_flavour, on
from tests.mpi.test_messages import SMALL_SEGMENTS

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
    site.passes("rma scale=25 sizes epochs strided many", TRANSFERS, env=SMALL_SEGMENTS)


@on([*MAIN_FABRICS, Fabric.SYSV])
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
    site.passes("registration attached", "gets", mca={"osc_rdma_max_attach": 512})


@on(ONE_HOST)
def test_memory_is_remapped(site: Site) -> None:
    line = "registration remapped partly_remapped freed"
    site.passes(line, "sends gets")
    site.passes(line, "sends gets", mca={"memory": "^patcher"})
