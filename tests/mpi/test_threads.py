"""MPI_THREAD_MULTIPLE, with one device context or several."""

import re

import pytest

from rig import Fabric
from tests.mpi.harness import (
    ACCUMULATES_BY_ATOMICS,
    MAIN_FABRICS,
    ONE_HOST,
    PLUGIN_UNDER_TEST,
    Site,
    on,
)

EVERYTHING = "threads first_contact:4 messages:4 transfers:4 foreign_flush:6 counter:4"
COUNTERS = "sends puts gets atomics"

# The threads outnumber the cores.
YIELDING = {"mpi_yield_when_idle": 1}


@on(ONE_HOST)
@pytest.mark.parametrize(("contexts", "bound"), [(1, 1), (4, 1), (4, 0), (0, 1), (0, 0)])
def test_messages_and_one_sided(site: Site, contexts: int, bound: int) -> None:
    mca = {"btl_uct_num_contexts_per_module": contexts, "btl_uct_bind_threads_to_contexts": bound}
    result = site.passes(EVERYTHING, COUNTERS, mca={**YIELDING, **ACCUMULATES_BY_ATOMICS, **mca})
    if contexts and PLUGIN_UNDER_TEST:
        for counts in result.counts.values():
            assert min(contexts, 2) <= counts["contexts"] <= contexts, str(result)


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize("contexts", [1, 4])
def test_between_hosts(site: Site, contexts: int) -> None:
    line = EVERYTHING.replace("threads", "threads scale=30")
    site.passes(line, COUNTERS, mca={"btl_uct_num_contexts_per_module": contexts})


@on(MAIN_FABRICS)
def test_first_contact_from_all_threads(site: Site) -> None:
    mca = {"btl_uct_num_contexts_per_module": 4}
    for _ in range(3):
        site.passes("threads first_contact:8", "connections", ranks=4, mca=mca)


@on(ONE_HOST)
def test_put_rate_does_not_collapse_as_threads_rise(site: Site) -> None:
    mca = YIELDING | {"btl_uct_num_contexts_per_module": 2}
    result = site.passes("threads rate:1 rate:4 rate:16", "puts", mca=mca)
    alone, *crowded = map(int, re.findall(r"(\d+) puts/s", result.stdout))
    assert min(crowded) > alone / 20, str(result)


@on([Fabric.TWO_HOSTS])
def test_beside_the_progress_thread_of_btl_tcp(site: Site) -> None:
    mca = {"btl": "self,uct,tcp", "btl_uct_memory_domains": "posix", "btl_tcp_progress_thread": "1"}
    site.passes("messages everyone scale=10 sizes", mca=mca)
