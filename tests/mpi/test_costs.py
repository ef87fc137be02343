"""What a small message may not cost, counted by callgrind."""

import pytest

from benches.instructions import count
from rig import CONDA, Job


@pytest.mark.parametrize("rings", [0, 16])
def test_small_message_neither_allocates_nor_locks(rings: int) -> None:
    costs = count(Job(CONDA, [], mca={"btl_uct_node_rings": rings}))
    for side, cost in costs.items():
        assert sum(cost.allocations.values()) == 0, (side, cost)
        assert cost.bus_events["BTL"] == 0, (side, cost)
