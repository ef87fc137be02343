"""Accumulates, fetch-and-op and compare-and-swap through osc/rdma."""

from collections.abc import Sequence

import pytest

from rig import CONDA, CONDA_416, DEBIAN12, Fabric, Host
from rig.job import Settings
from tests.mpi.harness import (
    ACCUMULATES_BY_ATOMICS,
    ALL_HOSTS,
    MAIN_FABRICS,
    ONE_HOST,
    Site,
    assert_lane,
    assert_said,
    each_flavour,
    on,
    on_both_ring_paths,
)

ATOMICS = "atomics served"


def passes_by_each_way(site: Site, line: str, options: Sequence[str] = ()) -> None:
    """On 4.1.4 accumulates are gets and puts, and atomics only at the user's wish."""
    if site.host is DEBIAN12:
        site.passes(line, "puts gets served", options=options)
    mca = ACCUMULATES_BY_ATOMICS if site.host is DEBIAN12 else {}
    assert_lane(site.passes(line, ATOMICS, mca=mca, options=options), "atomics software")


@on_both_ring_paths([*MAIN_FABRICS, Fabric.SYSV])
def test_every_operation_on_every_type(site: Site) -> None:
    passes_by_each_way(site, f"atomics {each_flavour('operations')}")


@on(MAIN_FABRICS)
def test_get_accumulate_on_arrays(site: Site) -> None:
    site.passes(f"atomics {each_flavour('arrays')}", "puts gets served")


@on(hosts=[DEBIAN12])
def test_the_users_choice_of_atomics_for_arrays_stands(site: Site) -> None:
    """It also shows the defect of osc/rdma that the plugin's choice avoids."""
    assert_said(site.run("atomics arrays", mca=ACCUMULATES_BY_ATOMICS), "WRONG .* in arrays")


@on(MAIN_FABRICS)
def test_compare_and_swap(site: Site) -> None:
    site.passes(f"atomics {each_flavour('swaps', 'swap_counters')}", "puts gets served")


@on(MAIN_FABRICS)
@pytest.mark.parametrize("mca", [{}, {"osc_rdma_acc_single_intrinsic": 1}], ids=["plain", "hinted"])
def test_swaps_and_additions_lose_nothing_of_each_other(site: Site, mca: Settings) -> None:
    site.passes("atomics scale=25 swaps_and_additions:created", ATOMICS, ranks=4, mca=mca)


@on([Fabric.TWO_HOSTS], ALL_HOSTS)
@pytest.mark.parametrize("ranks", [2, 4])
def test_the_owner_swaps_against_another_node(site: Site, ranks: int) -> None:
    site.passes(f"atomics {each_flavour('swap_race')}", ATOMICS, ranks=ranks)


@pytest.mark.parametrize("host", [CONDA, CONDA_416], ids=str)
def test_the_users_choice_of_the_owners_path_stands(host: Host) -> None:
    """It also shows the defect of osc/rdma that the plugin's choice avoids."""
    site, mca = Site(host, Fabric.TWO_HOSTS), {"osc_rdma_acc_single_intrinsic": 0}
    assert_said(site.run("atomics swap_race:created", ranks=2, mca=mca), "2 swaps succeeded")


@on(ONE_HOST)
def test_contended_counters(site: Site) -> None:
    passes_by_each_way(site, f"atomics {each_flavour('counters', 'locks')}")


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize("mapping", ["slot", "node"])
def test_owner_neighbour_and_remote_ranks_contend(site: Site, mapping: str) -> None:
    line = f"atomics scale=20 {each_flavour('counters', 'locks')}"
    passes_by_each_way(site, line, ["--map-by", mapping])


@on(MAIN_FABRICS)
@pytest.mark.parametrize(
    ("parameter", "value"), [("osc_rdma_acc_use_amo", 0), ("osc_rdma_acc_single_intrinsic", 1)]
)
def test_other_paths_of_osc_rdma(site: Site, parameter: str, value: int) -> None:
    line = "atomics scale=10 operations swaps counters swap_counters"
    site.passes(line, "served", mca={parameter: value})


@on(MAIN_FABRICS)
def test_rank_polls_its_own_window(site: Site) -> None:
    passes_by_each_way(site, f"atomics {each_flavour('polling')}")
