"""What a small message may not cost, counted by callgrind."""

import pytest

from benches.instructions import count
from rig import Job
from rig.job import Settings
from tests.mpi.harness import ALL_HOSTS, Site, on


@on(hosts=ALL_HOSTS)
@pytest.mark.parametrize("rings", [0, 16])
@pytest.mark.parametrize("call", ["MPI_Send", "MPI_Isend"])
def test_small_message_neither_allocates_nor_locks(site: Site, rings: int, call: str) -> None:
    mca: Settings = {"btl_uct_node_rings": rings, "btl_uct_ring_prefetch": site.ring_path}
    for side, cost in count(Job(site.host, [], mca=mca), call=call).items():
        assert sum(cost.allocations.values()) == 0, (side, cost)
        assert cost.bus_events["BTL"] == 0, (side, cost)
